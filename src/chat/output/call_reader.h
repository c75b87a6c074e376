// Finds the tool calls that a model means in its text, as that arrives. A call that it only quotes stays text. How the
// text was cut into pieces changes nothing. It needs no model.
#pragma once

#include "chat/output/call_parser.h"
#include "chat/output/quotes.h"
#include "chat/output/untagged_calls.h"

// A grammar holds neither text in a quote nor a call with no tags, so it is asked afterwards about each of those that
// turns out to be a call.
typedef struct {
    bool (*allows)(void *user, Slice calls);
    void *user;
} CallCheck;

typedef struct {
    CallSyntax syntax;
    CallCheck check;                                       // needed if the syntax is checked
    bool is_whole_answer;                                  // the input may then be nothing but untagged calls
    Slice before;                                          // earlier text, which may have opened a quote
    void (*give)(void *user, PieceKind kind, Slice piece); // whole characters, never none
    void *user;
} CallReading;

// A zeroed CallReader is idle.
typedef struct {
    CallReading reading;
    bool may_be_untagged; // all input is in `untagged` so far
    UntaggedCalls untagged;
    Buffer held; // input that could yet be parsed in two ways
    CallParser parser;

    Quotes quotes;       // of the input without the arguments of calls
    size_t quotes_ahead; // how many of the held bytes `quotes` has had
    bool is_undecided;   // a call began in a quote that is still open, and the parser's pieces wait
    Buffer undecided;    // the input since that call began
    size_t calls_end;    // where the last call ends in `undecided`
    size_t decided;      // the length of the pieces before the undecided call
    Quotes literal;      // quotes that also read the arguments of a call, in case the model never closes it

    PieceKind given; // the kind of the last piece
    size_t calls;    // so far
    bool is_over;    // a second call began where one is allowed, and nothing more is given
} CallReader;

void call_reader_init(CallReader *reader, CallReading reading);

// Takes whole characters.
void call_reader_feed(CallReader *reader, Slice text);

// Gives what was held. If the reply `was_cut`, no call is closed, and one in a quote that might have closed is text.
void call_reader_finish(CallReader *reader, bool was_cut);

bool call_reader_failed(const CallReader *reader); // for want of memory
void call_reader_free(CallReader *reader);

static inline bool call_reader_is_active(const CallReader *reader) {
    return reader->reading.give != NULL;
}

// How many of the latest bytes are, or may become, a call with nothing after it.
static inline size_t call_reader_pending(const CallReader *reader) {
    return reader->parser.claimed + reader->held.length;
}

static inline bool call_reader_is_in_call(const CallReader *reader) {
    return reader->parser.state != NULL;
}

// Whether the next byte may be part of an argument, and so be anything.
static inline bool call_reader_is_in_argument(const CallReader *reader) {
    return reader->may_be_untagged ? reader->untagged.mender.quote : call_parser_is_in_argument(&reader->parser);
}

// Whether a whole call is the last thing that was read.
bool call_reader_ends_in_call(const CallReader *reader);

// Whether it is inside a bare value, with no sign of its end.
bool call_reader_is_in_value(const CallReader *reader);

// Whether a call that is under way, or that began now, might be only quoted.
bool call_reader_is_quoting(const CallReader *reader);
