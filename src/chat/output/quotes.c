// CommonMark's rules, but for those that models often break. A fence may be indented by any amount, and whatever looks
// like its closing line shows that what came before was quoted. One that opens at the end of a line of text is a span
// that outlasts blank lines. One of Markdown may hold others of its own length. And a stray backtick is not closed by
// one at the front of a word.
#include "chat/output/quotes.h"

#include <ctype.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/token_index.h"

enum { MIN_FENCE = 3, CODE_INDENT = 4 };

// The quotes that are not Markdown's.
typedef struct Enclosure {
    const char *open, *close;
    bool is_tight; // it stands right around a call, and counts only if the watched place is in its first word
} Enclosure;

static const Enclosure ENCLOSURES[] = {
    {"<pre>", "</pre>", false},
    {"<pre ", "</pre>", false},
    {"<code>", "</code>", false},
    {"<code ", "</code>", false},
    {"<!--", "-->", false},
    {" \"", "\"", true},
    {" '", "'", true},
    {"“", "”", true},
};

// The bytes with which a call of any format may start, and those with which it may end.
static const char CALL_STARTS[] = "<[" CONTROL_MARK_TEXT, CALL_ENDS[] = ">]}";

static char last_byte(const Quotes *quotes) {
    return quotes->recent[sizeof quotes->recent - 1];
}

static bool ends_with(const Quotes *quotes, const char *text) {
    return slice_ends_with((Slice){quotes->recent, sizeof quotes->recent}, text);
}

// Whether the latest bytes are `before`, one of `bytes`, and `after`.
static bool ends_around(const Quotes *quotes, const char *before, const char *bytes, const char *after) {
    const size_t at = sizeof quotes->recent - strlen(after) - 1;
    return ends_with(quotes, after) && quotes->recent[at] && strchr(bytes, quotes->recent[at]) &&
           slice_ends_with((Slice){quotes->recent, at}, before);
}

static void settle(Quotes *quotes, Quoting verdict) {
    if (quotes->watched == PERHAPS_QUOTED)
        quotes->watched = verdict;
    quotes->watched_spans = 0;
}

static void end_paragraph(Quotes *quotes) {
    if (!quotes->fence.byte && !quotes->enclosure)
        settle(quotes, UNQUOTED);
    quotes->span_count = quotes->watched_spans = 0;
}

// The open span that the run would close, or the count of them.
static int find_span(const Quotes *quotes) {
    int at = 0;
    while (at < quotes->span_count && (quotes->run.byte != '`' || quotes->spans[at] != quotes->run.length))
        at++;
    return at;
}

static void close_or_open_span(Quotes *quotes, char next) {
    const char before = quotes->run.before;
    const bool fronts_word = (is_white_space(before) || before == '(' || before == '*' || before == '"') &&
                             (isalnum((unsigned char)next) || next == '<');
    if (fronts_word && quotes->span_count && find_span(quotes) == 0)
        end_paragraph(quotes);
    const int span = find_span(quotes);
    if (span < quotes->watched_spans)
        settle(quotes, QUOTED);
    if (span < quotes->span_count) {
        quotes->span_count = span;
    } else if (quotes->run.byte == '`' && before != '\\' && span < MAX_OPEN_SPANS) {
        quotes->spans[span] = quotes->run.length;
        quotes->span_count++;
        if (!span)
            quotes->is_span_a_fence = quotes->run.length >= MIN_FENCE;
        quotes->line.opened_span |= !span;
    }
}

static void end_run_in_paragraph(Quotes *quotes, char next) {
    if (!quotes->run.starts_line || quotes->run.length < MIN_FENCE || find_span(quotes) < quotes->watched_spans) {
        close_or_open_span(quotes, next);
        return;
    }
    end_paragraph(quotes);
    quotes->fence = (typeof(quotes->fence)){quotes->run.byte, quotes->run.length, quotes->line.column,
                                            quotes->line.is_block_quote, .is_on_this_line = true};
    quotes->is_indented_block = false;
}

static void close_fence(Quotes *quotes) {
    quotes->fence.byte = 0;
    quotes->span_count = 0;
}

// Spans are followed here too, in case the fence is never closed.
static void end_run_in_fence(Quotes *quotes, char next) {
    if (quotes->fence.is_on_this_line && quotes->fence.byte == '`' && quotes->run.byte == '`') { // a span after all
        quotes->fence.byte = 0;
        quotes->spans[0] = quotes->fence.length;
        quotes->span_count = 1;
        quotes->watched_spans = quotes->watched == PERHAPS_QUOTED;
    }
    const bool is_alike = quotes->run.byte == quotes->fence.byte && quotes->run.length >= quotes->fence.length;
    if (!is_alike || isalnum((unsigned char)next)) {
        quotes->fence.has_inner |= is_alike && quotes->run.starts_line && quotes->fence.is_markdown;
        close_or_open_span(quotes, next);
        return;
    }
    quotes->line.closes_fence = quotes->run.starts_line && !quotes->line.is_listed &&
                                quotes->line.is_block_quote == quotes->fence.is_block_quote &&
                                quotes->line.column < quotes->fence.column + CODE_INDENT;
    if (quotes->watched == PERHAPS_QUOTED && !is_white_space(quotes->run.before) && !quotes->run.starts_line)
        close_fence(quotes);
    settle(quotes, QUOTED);
}

static void end_line(Quotes *quotes) {
    if (!quotes->line.is_begun && !(quotes->span_count && quotes->is_span_a_fence))
        end_paragraph(quotes);
    if (quotes->fence.is_on_this_line)
        quotes->fence.is_markdown = ends_with(quotes, "markdown") || ends_with(quotes, "md");
    quotes->fence.doubtful_end = 0;
    if (quotes->line.closes_fence && quotes->fence.has_inner) {
        quotes->fence.has_inner = false;
    } else if (quotes->line.closes_fence) {
        if (quotes->fence.is_markdown && quotes->fence.length == MIN_FENCE)
            quotes->fence.doubtful_end = quotes->fence.byte;
        close_fence(quotes);
    }
    quotes->fence.is_on_this_line = false;
    quotes->follows_text |= quotes->line.is_begun;
    quotes->follows_blank_line = !quotes->line.is_begun;
    quotes->line = (typeof(quotes->line)){0};
}

static void begin_line(Quotes *quotes) {
    quotes->line.is_begun = true;
    if (quotes->fence.byte)
        return;
    quotes->margin = MIN(quotes->margin, quotes->line.column);
    quotes->is_indented_block = quotes->line.column >= quotes->margin + CODE_INDENT &&
                                (quotes->is_indented_block || (quotes->follows_text && quotes->follows_blank_line));
}

// A byte before the line's first word.
static void take_line_mark(Quotes *quotes, char byte, bool is_apart) {
    quotes->line.column++;
    quotes->line.is_listed |= byte != '>';
    quotes->line.is_block_quote |= byte == '>' && is_apart;
    quotes->line.has_bullet = strchr("-*+.)", byte);
}

static void take_visible(Quotes *quotes, char byte) {
    const bool is_apart = !quotes->line.is_begun || is_white_space(last_byte(quotes));
    if (!quotes->line.is_begun)
        begin_line(quotes);
    quotes->line.closes_fence = false;
    quotes->is_span_a_fence &= !(quotes->line.opened_span && is_apart);
    if (!quotes->line.has_words && quotes->line.has_bullet && is_apart && !quotes->is_indented_block &&
        !quotes->fence.byte)
        quotes->margin = quotes->line.column;
    if (byte == '`' || byte == '~') {
        if (!quotes->run.length)
            quotes->run = (typeof(quotes->run)){byte, last_byte(quotes), .starts_line = !quotes->line.has_words};
        quotes->run.length++;
    }
    quotes->line.has_words |= !byte || !strchr(">-*+.)0123456789", byte);
    if (!quotes->line.has_words)
        take_line_mark(quotes, byte, is_apart);
}

static void follow_enclosures(Quotes *quotes, char byte) {
    const Enclosure *open = quotes->enclosure;
    if (open && (open->is_tight ? ends_around(quotes, "", CALL_ENDS, open->close) : ends_with(quotes, open->close))) {
        quotes->enclosure = NULL;
        settle(quotes, QUOTED);
    }
    if (quotes->enclosure && quotes->enclosure->is_tight && quotes->watched != PERHAPS_QUOTED && is_white_space(byte))
        quotes->enclosure = NULL;
    const bool may_open = !quotes->enclosure && !quotes->fence.byte && !quotes->span_count;
    for (size_t i = 0; may_open && i < COUNT_OF(ENCLOSURES); i++)
        if (ENCLOSURES[i].is_tight ? ends_around(quotes, ENCLOSURES[i].open, CALL_STARTS, "")
                                   : ends_with(quotes, ENCLOSURES[i].open))
            quotes->enclosure = &ENCLOSURES[i];
}

static void take_byte(Quotes *quotes, char byte) {
    if (quotes->run.length && byte != quotes->run.byte) {
        if (quotes->fence.byte)
            end_run_in_fence(quotes, byte);
        else
            end_run_in_paragraph(quotes, byte);
        quotes->run.length = 0;
    }
    if (byte == '\n')
        end_line(quotes);
    else if (!is_white_space(byte))
        take_visible(quotes, byte);
    else if (!quotes->line.has_words)
        quotes->line.column += byte == '\t' ? CODE_INDENT : 1;
    memmove(quotes->recent, quotes->recent + 1, sizeof quotes->recent - 1);
    quotes->recent[sizeof quotes->recent - 1] = byte;
    follow_enclosures(quotes, byte);
}

static bool follows_opening_of_quote(const Quotes *quotes) {
    bool follows = false;
    for (size_t i = 0; i < COUNT_OF(ENCLOSURES); i++)
        follows |= ends_with(quotes, ENCLOSURES[i].open);
    return follows;
}

// Models that open a call with a control token put it right after their text, even after a closing fence or a block
// quote. So the token starts a line.
void quotes_feed(Quotes *quotes, Slice text) {
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == CONTROL_MARK && quotes->line.has_words && !follows_opening_of_quote(quotes))
            take_byte(quotes, '\n');
        take_byte(quotes, text.data[i]);
    }
}

Quoting quotes_watch(Quotes *quotes) {
    if (quotes->fence.doubtful_end) {
        quotes->fence.byte = quotes->fence.doubtful_end;
        quotes->fence.has_inner = true;
    }
    if (quotes->is_indented_block || quotes->line.is_block_quote)
        quotes->watched = QUOTED;
    else
        quotes->watched = quotes->fence.byte || quotes->span_count || quotes->enclosure ? PERHAPS_QUOTED : UNQUOTED;
    quotes->watched_spans = quotes->watched == PERHAPS_QUOTED ? quotes->span_count : 0;
    return quotes->watched;
}
