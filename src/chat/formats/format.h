// How a family of models spells its reasoning and its tool calls. Each spelling is one file in this folder, with a line
// in the list in format.c. Patterns are those of lookahead.h.
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/token_index.h"

// A control token in a pattern or a grammar. Where the vocabulary has no such token, its spelling stands for it.
#define CONTROL(spelling) CONTROL_MARK_TEXT spelling

// A template is detected by how it shows a call to this tool, whose one argument is `x`.
#define TRIAL_TOOL "zq7sought"

typedef enum {
    PHASE_ANSWER,    // text and calls
    PHASE_UNDECIDED, // only newlines so far: a marker may follow, and anything else begins the answer
    PHASE_REASONING,
} ReplyPhase;

// Text that takes a reply from one phase to another. It may be several tokens long.
typedef struct {
    const char *text;
    ReplyPhase from, to;
} PhaseMarker;

typedef struct {
    const char *open, *close;      // around the reasoning
    const char *opening, *closing; // `open` and `close` with the white space that the model was trained on
    const PhaseMarker *markers;    // all that the reply parser follows, up to one with no text
} ReasoningFormat;

typedef struct CallParser CallParser;   // in output/call_parser.h
typedef struct CallGrammar CallGrammar; // in output/answer_grammar.h
typedef struct Lookahead Lookahead;

// A list of strings ends with NULL, and may be NULL if it is empty.
typedef struct {
    const ReasoningFormat *reasoning;

    const char *shown_call;  // a pattern for how a template shows the trial's call, up to its first argument
    const char *instruction; // a pattern for how a template that shows no past calls asks for them, or NULL

    const char *call_open;             // the token with which a call starts, or NULL
    const char *const *control_tokens; // those that calls are made of, which therefore reach the call parser
    bool fills_answer;                 // an answer is either text or one call

    // Opens a call if one starts at the front of the text, and says whether it did.
    bool (*read_opening)(CallParser *parser, Lookahead *look);
    const char *const *trailers; // patterns for what is dropped after a call
    const char *const *restarts; // patterns for an opening that is sure even inside a call that broke off

    // Gives the grammar of a reply's calls, from the first byte of the first to the last byte of the last.
    bool (*grammar)(const CallGrammar *calls, NodeId *out, Error *err);
    const char *free_text; // a regular expression for text in which no call starts

    // Appends a call, given its arguments as JSON. NULL unless a call is one JSON object: only then does heron spell
    // calls for a template, and take an answer of nothing but such objects for calls.
    void (*write_call)(Slice name, Slice arguments, Buffer *out);
} ChatFormat;

extern const ChatFormat HERMES, QWEN_XML, LLAMA3, MISTRAL, MISTRAL_WITH_IDS, MISTRAL_LIST;
extern const ChatFormat *const CHAT_FORMATS[]; // all of them, and then NULL

// What a template and a vocabulary say of a model's replies. Zeroed, a reply is plain text.
typedef struct {
    const ChatFormat *calls;
    const ReasoningFormat *reasoning;
    bool marks_tokens;   // the vocabulary has all the control tokens of `calls`, so their spelling in text is text
    bool spells_markers; // it has no tokens for the markers of `reasoning`, which are therefore looked for in the text
} ReplyFormat;

// The format of a template that showed the trial's call as `shown`, or NULL.
const ChatFormat *chat_format_of_call(Slice shown);

// The format that a template's list of tools asks for, or NULL.
const ChatFormat *chat_format_of_instruction(Slice shown);

// With `calls` NULL, the model is taken to call tools as heron's own instruction asks.
ReplyFormat reply_format_choose(const ChatFormat *calls, Slice template_source, const Tokenizer *tokenizer);

// Whether the text is among a format's strings.
bool is_listed(const char *const *list, Slice text);
