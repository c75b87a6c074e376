// Turns a reply's tokens into events of reasoning and text. It needs no model.
#pragma once

#include "chat/session.h"
#include "chat/stop_strings.h"
#include "text/tokenizer.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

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
    Buffer ready; // for the next event
} ReplyReader;

// Events go to the request's callback. The request must outlive the reader. Free it whatever the result.
bool reply_reader_init(ReplyReader *reader, const Request *request, ReplyPhase phase, Error *err);
void reply_reader_free(ReplyReader *reader); // also takes a zeroed one

// False when the reply must end: at a stop token or a stop string, or for want of memory.
bool reply_reader_take(ReplyReader *reader, ReplyToken token);

// Gives out what was held back, and corrects `result` where the reader knows better than the engine.
void reply_reader_finish(ReplyReader *reader, JobResult *result);
