// Turns a reply's tokens into events of reasoning, text and tool calls. It needs no model.
#pragma once

#include "chat/formats/think_markers.h"
#include "chat/output/call_reader.h"
#include "chat/output/stop_strings.h"
#include "chat/request.h"
#include "text/tokenizer.h"

typedef struct {
    TokenKind kind;
    Slice bytes; // which must outlive the reader
    bool ends_reply;
} ReplyToken;

// A reply only moves down this list, and may start anywhere in it.
typedef enum {
    PHASE_UNDECIDED, // the model may yet open its reasoning
    PHASE_REASONING,
    PHASE_ANSWER, // to start here is not to split: the markers are text
} ReplyPhase;

typedef struct {
    const Request *request;
    ReplyPhase phase;
    bool after_marker;    // nothing has come since a marker but newlines, which frame it
    size_t held_newlines; // they are framing too if a marker comes next
    bool spells_markers;
    char marker[sizeof THINK_CLOSE]; // the start of one that is spelled, or ""
    char partial[4];                 // the start of a character
    size_t partial_length;
    StopStrings stops;
    Slice stop_token; // the stop string that is just the control token at which the reply ended
    Slice *controls;  // the control tokens that are on their way through the stop strings
    size_t control_count, control_capacity;
    Buffer ready;  // of the current phase, not yet passed on
    Buffer answer; // past the stop strings, for the next event

    // Both are idle unless they have tools. Models sometimes end their reasoning with the call, and then say no more.
    CallReader calls, calls_in_reasoning;
    Buffer withheld; // the end of the reasoning, which may be such a call
} ReplyReader;

typedef struct {
    ReplyPhase phase;
    bool is_resumed;     // the prompt has the start of this phase, so newlines that come first are no framing
    bool spells_markers; // the vocabulary has no tokens for them, so they are looked for in the text
} ReplyStart;

// Events go to the request's callback. The request must outlive the reader. Free it whatever the result.
bool reply_reader_init(ReplyReader *reader, const Request *request, ReplyStart start, Error *err);
void reply_reader_free(ReplyReader *reader); // also takes a zeroed one

// Makes it find calls to the conversation's tools. `check` is zeroed unless a grammar holds the answer. `before` is as
// much of the answer as the prompt has.
void reply_reader_expect_calls(ReplyReader *reader, CallFormat format, CallCheck check, Slice before);

// The one of the request's that ended the reply, or no bytes.
static inline Slice reply_reader_stop_string(const ReplyReader *reader) {
    return reader->stops.found ? reader->stops.held : reader->stop_token;
}

// Whether the reply, if it ended now, would have a call from the end of its reasoning.
bool reply_reader_holds_call(const ReplyReader *reader);

// False when the reply must end: at a stop token, a stop string or one call too many, or for want of memory.
bool reply_reader_take(ReplyReader *reader, ReplyToken token);

// Gives out what was held back, and corrects `result` where the reader knows better than the engine.
void reply_reader_finish(ReplyReader *reader, JobResult *result);
