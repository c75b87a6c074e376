// Parses the syntax of tool calls, in any format, and gives their arguments as JSON. Whether a call was meant or only
// quoted is for its user to say.
#pragma once

#include "chat/formats/call_format.h"
#include "chat/output/json_mender.h"
#include "chat/output/lookahead.h"
#include "chat/output/retyper.h"
#include "chat/toolset.h"

typedef enum {
    PIECE_TEXT,      // outside any call, without the white space around calls
    PIECE_NAME,      // opens a call
    PIECE_ARGUMENTS, // more of its JSON object
} PieceKind;

#define PIECE_MARK '\xff' // which UTF-8 never has

typedef struct {
    const Toolset *tools;
    CallFormat format;
    bool is_checked;    // a grammar allows only well-formed calls, so no slip is looked for
    bool only_at_start; // no call follows text
} CallSyntax;

typedef enum {
    IN_TEXT,
    IN_PARAMETERS,     // of a tagged call, between two
    IN_VALUE,          // of one of them
    IN_JSON_ARGUMENTS, // which stream, as the name came first
    IN_JSON_TAIL,      // what is left of that call's object
    IN_JSON_UNKNOWN,   // an object that will be a call or text once it is whole
} CallState;

// Set `syntax` and zero the rest.
typedef struct {
    CallSyntax syntax;
    Buffer pieces; // the output, for its user to take. It starts as text; PIECE_MARK and a kind start each other piece.
    PieceKind kind; // of the last
    CallState state;
    size_t claimed; // input since the start of the last call; 0 if text has come since
    bool has_text, has_call;
    bool is_whole;    // the model closed the last call itself, and it is to a tool that was offered
    const Tool *tool; // of the last call, or NULL
    Buffer keys;      // of its parameters so far, each between newlines
    unsigned types;   // that the value may have
    bool streams;     // the value is known to be a string, and its opening quote is out
    Buffer value;     // otherwise, its text so far; or that of an unknown object
    Buffer mended;    // that object's JSON
    JsonMender mender;
    Buffer arguments; // of this step, for the retyper
    Retyper retyper;
} CallParser;

// Of a call that is one JSON object. Models use either key, whatever their format.
static inline json_object *call_arguments(json_object *call) {
    return json_member(call, "arguments") ?: json_member(call, "parameters");
}

// Returns how many bytes it took from the front of the text, which is not empty. It takes none if it waits for more.
size_t call_parser_step(CallParser *parser, Lookahead *look);

// A call that the model left open is closed, unless the reply `was_cut`: half a file must not look like a whole one.
void call_parser_finish(CallParser *parser, bool was_cut);

// Puts `text` in place of all pieces but the first `kept` bytes, and goes on outside any call.
void call_parser_retract(CallParser *parser, size_t kept, Slice text);

// Whether the next byte may be part of an argument, and so be anything.
static inline bool call_parser_is_in_argument(const CallParser *parser) {
    return parser->state == IN_VALUE || parser->mender.quote;
}

bool call_parser_failed(const CallParser *parser); // for want of memory
void call_parser_free(CallParser *parser);
