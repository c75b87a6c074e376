// Finds the tool calls in a model's text as it arrives, in any format, and gives their arguments as JSON. How the text
// was cut into pieces changes nothing. It needs no model.
#pragma once

#include "chat/call_format.h"
#include "chat/json_mender.h"
#include "chat/toolset.h"

typedef enum {
    PIECE_TEXT,      // outside any call, without the white space around calls
    PIECE_NAME,      // opens a call
    PIECE_ARGUMENTS, // more of its JSON object
} PieceKind;

typedef struct {
    const Toolset *tools;
    CallFormat format;
    bool is_checked;    // a grammar allows only well-formed calls, so no slip is looked for
    bool only_at_start; // no call follows text
    bool one_call;
    void (*give)(void *user, PieceKind kind, Slice piece); // whole characters, never none
    void *user;
} CallReading;

typedef enum {
    IN_TEXT,
    IN_PARAMETERS,     // of a tagged call, between two
    IN_VALUE,          // of one of them
    IN_JSON_ARGUMENTS, // which stream, as the name came first
    IN_JSON_TAIL,      // what is left of that call's object
    IN_JSON_UNKNOWN,   // an object that will be a call or text once it is whole
} CallState;

// Set `reading` and zero the rest.
typedef struct {
    CallReading reading;
    CallState state;
    Buffer held;      // input that could yet be read in two ways
    size_t claimed;   // input before that, back to the start of the last call; 0 if text has come since
    bool has_text;    // any so far
    size_t calls;     // likewise
    bool is_whole;    // the model closed the last call itself, and it is to a tool that was offered
    bool is_over;     // a second call began where one is allowed, and nothing more is read
    const Tool *tool; // of the last call, or NULL
    Buffer keys;      // of its parameters so far, each between newlines
    unsigned types;   // that the value may have
    bool streams;     // the value is known to be a string, and its opening quote is out
    Buffer value;     // otherwise, its text so far; or that of an unknown object
    Buffer mended;    // that object's JSON
    JsonMender mender;
    Buffer arguments; // for the next piece
} CallReader;

// Takes whole characters.
void call_reader_feed(CallReader *reader, Slice text);

// Gives what was held. A call that the model left open is closed, unless the reply `was_cut`: half a file must not look
// like a whole one.
void call_reader_finish(CallReader *reader, bool was_cut);

bool call_reader_failed(const CallReader *reader); // for want of memory
void call_reader_free(CallReader *reader);

// How many of the latest bytes are, or may become, a call with nothing after it.
static inline size_t call_reader_pending(const CallReader *reader) {
    return reader->claimed + reader->held.length;
}

// Whether a whole call is the last thing that was read.
bool call_reader_ends_in_call(const CallReader *reader);

// Whether it is inside a tagged value, with no sign of its end.
bool call_reader_is_in_value(const CallReader *reader);
