// Turns a reply's tokens into pieces of reasoning, text and tool calls. It alone follows the reply's phase, and the
// constraint asks it. It needs no model.
#pragma once

#include "chat/output/answer_grammar.h"
#include "chat/output/call_reader.h"
#include "chat/output/stop_strings.h"
#include "chat/prompt/prompt.h"
#include "engine/job.h"

// What a request asks of its reply. All that it points to is borrowed until the parser and the constraint are freed.
typedef struct {
    const Toolset *tools;        // NULL if there are none
    const Schema *answer_schema; // NULL for free text
    GrammarLimits grammar_limits;
    const Slice *stops; // strings that end the answer and are left out of it
    int stop_count;
    bool inline_reasoning; // reasoning is given as text, with its markers
    bool ignore_eos;       // the model's own stop tokens are never drawn

    bool has_reasoning_budget;
    int reasoning_budget; // reasoning is closed after so many tokens
    bool ensures_answer;  // reasoning is also closed in time to leave room, and in place of an end of turn inside it

    void (*give)(void *user, PieceKind kind, Slice piece); // whole characters of valid UTF-8, never none
    void *user;
} ReplyOptions;

typedef struct {
    TokenKind kind;
    Slice bytes; // which must outlive the parser
    bool ends_reply;
} ReplyToken;

// What the last token was to the reply.
typedef struct {
    bool is_reasoning;   // it is part of the reasoning, or of a marker around that
    bool ends_reasoning; // it completed the marker that leads to the answer
    Slice answer_start;  // the token's bytes after that marker
    bool opens_call;     // it is the token with which the format starts a call
} TokenRole;

typedef struct {
    ReplyOptions options;
    ReplyFormat format;
    ReplyPhase phase;
    TokenRole last;

    bool after_marker;         // nothing has come since a marker but newlines, which frame it
    bool drops_space;          // nothing has come at all, and a first space is framing
    size_t held_newlines;      // newlines that are framing if a marker comes next
    const PhaseMarker *marker; // a marker that the latest text may be the start of
    size_t marker_length;      // how much of `marker` has come, or 0
    char partial[4];           // the start of a character
    size_t partial_length;

    StopStrings stops;
    Slice stop_token; // the stop string that is just the control token at which the reply ended
    Slice *controls;  // the control tokens that are on their way through the stop strings
    size_t control_count, control_capacity;
    Buffer ready;  // text of the current phase, not yet passed on
    Buffer answer; // text past the stop strings, for the next piece

    // Both readers are idle unless there are tools. Some models end their reasoning with the call, and say no more.
    CallReader calls, calls_in_reasoning;
    Buffer withheld; // the end of the reasoning, which may be such a call
} ReplyParser;

// `check` is zeroed unless a grammar holds the answer. Free the parser whatever the result.
bool reply_parser_init(ReplyParser *parser, const ReplyOptions *options, const ReplyStart *start, CallCheck check,
                       Error *err);
void reply_parser_free(ReplyParser *parser); // also takes a zeroed one

// Before the first token. Reasoning that is given as text shows where it opens, even if the prompt opened it.
void reply_parser_begin(ReplyParser *parser);

// False when the reply must end: at a stop token, a stop string or one call too many, or for want of memory.
bool reply_parser_take(ReplyParser *parser, ReplyToken token);

// Gives out what was held back, and corrects `result` where the parser knows better than the engine.
void reply_parser_finish(ReplyParser *parser, JobResult *result);

// The stop string that ended the reply, or no bytes.
static inline Slice reply_parser_stop_string(const ReplyParser *parser) {
    return parser->stops.found ? parser->stops.held : parser->stop_token;
}

// Where a reply stands between two tokens.
typedef struct {
    ReplyPhase phase;
    size_t unfinished;   // the most bytes that a character or a marker under way can take, or 0 if none is
    const char *closing; // what is left of the marker that closes the reasoning, if that is under way; else NULL
    bool holds_call;     // the reply, if it ended now, would have a call from the end of its reasoning
    bool has_call;       // the answer has a call
    bool is_in_value;    // inside a call's bare value, with no sign of its end
    bool is_quoting;     // a call that is under way, or that began now, might be only quoted
} ReplyPlace;

ReplyPlace reply_parser_place(const ReplyParser *parser);

// Appends the end of the answer that has not yet been settled as text or a call.
void reply_parser_unsettled(const ReplyParser *parser, Buffer *out);
