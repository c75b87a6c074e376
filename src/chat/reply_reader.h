// Turns a reply's tokens into events of reasoning, text and tool calls. It needs no model.
#pragma once

#include "chat/call_reader.h"
#include "chat/session.h"
#include "chat/stop_strings.h"
#include "chat/think_markers.h"
#include "text/tokenizer.h"

typedef struct {
    TokenKind kind;
    Slice bytes;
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
    char partial[4];      // the start of a character
    size_t partial_length;
    StopStrings stops;
    Buffer ready;  // of the current phase, not yet passed on
    Buffer answer; // past the stop strings, for the next event

    // Both are idle unless they have tools. Models sometimes end their reasoning with the call, and then say no more.
    CallReader calls, calls_in_reasoning;
    bool in_inline_reasoning; // which its owner says; no call is looked for there
    Buffer withheld;          // the end of the reasoning, which may be such a call
} ReplyReader;

// Events go to the request's callback. The request must outlive the reader. Free it whatever the result.
bool reply_reader_init(ReplyReader *reader, const Request *request, ReplyPhase phase, Error *err);
void reply_reader_free(ReplyReader *reader); // also takes a zeroed one

// Makes it find calls to the conversation's tools. `is_checked` says that a grammar holds the answer.
void reply_reader_expect_calls(ReplyReader *reader, CallFormat format, bool is_checked);

// Whether the reply, if it ended now, would have a call from the end of its reasoning.
bool reply_reader_holds_call(const ReplyReader *reader);

// False when the reply must end: at a stop token, a stop string or one call too many, or for want of memory.
bool reply_reader_take(ReplyReader *reader, ReplyToken token);

// Gives out what was held back, and corrects `result` where the reader knows better than the engine.
void reply_reader_finish(ReplyReader *reader, JobResult *result);
