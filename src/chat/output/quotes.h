// Follows Markdown a byte at a time, far enough to tell whether something in it is quoted: in a code fence, a code
// span, HTML's code or comments, quotation marks, an indented block or a block quote. All but the last two count only
// if they are closed, which may be known much later.
#pragma once

#include "base/buffer.h"

enum { MAX_OPEN_SPANS = 8 };

typedef enum { UNQUOTED, PERHAPS_QUOTED, QUOTED } Quoting;

// Zeroed, the start of a text. It owns nothing, so a copy can go its own way.
typedef struct {
    Quoting watched; // what is known by now of the place given to quotes_watch
    struct {
        size_t column;  // of the first word, or as far as the line has come
        bool is_begun;  // it has more than white space
        bool has_words; // and more than the marks of lists and block quotes
        bool is_listed, is_block_quote;
        bool has_bullet;   // its latest mark could end a list's bullet or number
        bool opened_span;  // the outermost one
        bool closes_fence; // unless more follows
    } line;
    size_t margin; // the column of the text of the list item that the line is in, or 0
    bool follows_text, follows_blank_line, is_indented_block;
    char recent[8];                    // the latest bytes
    const struct Enclosure *enclosure; // the HTML element or the quotation that is open, or NULL
    struct {
        char byte, before; // a backtick or a tilde, and what came before the first
        size_t length;     // 0 outside a run
        bool starts_line;
    } run;
    struct {
        char byte; // 0 outside a fence
        size_t length, column;
        bool is_block_quote, is_on_this_line;
        bool is_markdown, has_inner; // its language, and whether a fence is open inside it
        char doubtful_end;           // the byte of one that the last line closed, unless that opened an inner one
    } fence;
    size_t spans[MAX_OPEN_SPANS]; // the lengths of the paragraph's runs of backticks that nothing has closed
    int span_count, watched_spans;
    bool is_span_a_fence; // the outermost one's run is as long as a fence's, and in the last word of its line
} Quotes;

void quotes_feed(Quotes *quotes, Slice text);

// Tells whether the last byte is quoted. While that is PERHAPS_QUOTED, further text may settle `watched`; if none does,
// it was not quoted.
Quoting quotes_watch(Quotes *quotes);
