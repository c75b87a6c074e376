// Parses the syntax of tool calls, and gives their arguments as JSON. A format says where a call opens and supplies the
// states of its own syntax; what formats share is here. Whether a call was meant or only quoted is for call_reader.h.
#pragma once

#include "chat/formats/format.h"
#include "chat/output/json_mender.h"
#include "chat/output/lookahead.h"
#include "chat/output/retyper.h"
#include "chat/toolset.h"

typedef enum {
    PIECE_TEXT,      // outside any call, without the white space around calls
    PIECE_NAME,      // opens a call
    PIECE_ARGUMENTS, // more of its JSON object
    PIECE_REASONING, // only the reply parser gives this kind
} PieceKind;

#define PIECE_MARK '\xff' // a byte that UTF-8 never has

typedef struct {
    const Toolset *tools;
    const ChatFormat *format;
    bool marks_tokens;  // the input has CONTROL_MARK before each control token, and pieces of text keep it
    bool is_checked;    // a grammar allows only well-formed calls, so no slip is looked for
    bool only_at_start; // no call follows text
} CallSyntax;

// A place inside a call.
typedef struct {
    // Returns how many bytes it took from the front of the text. It takes none only if it waits or changes the state.
    size_t (*step)(CallParser *parser, Lookahead *look);
    void (*finish)(CallParser *parser); // closes the call, if the model ends its turn here; may be NULL
    bool is_bare_value;                 // the input is an argument's own text, in which nothing is escaped
} CallState;

// Set `syntax` and zero the rest.
struct CallParser {
    CallSyntax syntax;
    const CallState *state; // NULL outside a call
    Buffer pieces;          // the output. It starts as text, and PIECE_MARK and a kind start each further piece.
    PieceKind kind;         // of the last piece
    size_t claimed;         // bytes of input since the start of the last call; 0 if text has come since
    bool has_text, has_call;
    bool is_whole;    // the model closed the last call itself, and that is to a tool that was offered
    const Tool *tool; // of the last call, or NULL

    Buffer keys;    // of the call's bare values so far, each between newlines
    unsigned types; // those that the open bare value may have
    bool streams;   // that value is known to be a string, and its opening quote is out
    Buffer value;   // the text of a bare value that does not stream, or of an object that may be a call
    Buffer mended;  // such an object's JSON
    JsonMender mender;
    Buffer arguments; // those of this step, on their way to the retyper
    Retyper retyper;
};

// Returns how many bytes it took from the front of the text, which is not empty. It takes none if it waits for more.
size_t call_parser_step(CallParser *parser, Lookahead *look);

// A call that the model left open is closed, unless the reply `was_cut`: half a file must not look like a whole one.
void call_parser_finish(CallParser *parser, bool was_cut);

// Puts `text` in place of all pieces but the first `kept` bytes, and goes on outside any call.
void call_parser_retract(CallParser *parser, size_t kept, Slice text);

static inline bool call_parser_is_in_bare_value(const CallParser *parser) {
    return parser->state && parser->state->is_bare_value;
}

// Whether the next byte may be part of an argument, and so be anything.
static inline bool call_parser_is_in_argument(const CallParser *parser) {
    return call_parser_is_in_bare_value(parser) || parser->mender.quote;
}

bool call_parser_failed(const CallParser *parser); // for want of memory
void call_parser_free(CallParser *parser);

// The arguments of a call that is one JSON object. Models use either key, whatever their format.
static inline json_object *call_arguments(json_object *call) {
    return json_member(call, "arguments") ?: json_member(call, "parameters");
}

// The rest of this file is for formats. Names and keys may come in quotes, which are dropped unless they belong.

// A pattern for a call's JSON object, up to its arguments.
#define JSON_CALL_HEAD(key) "{ \"name\" : \"*\" , \"" key "\" : |{"

// Both stream a JSON object as the call's arguments. The first ends the call with it. The second is for a member of the
// call's own object, and goes on to drop the rest of that.
extern const CallState IN_JSON_ARGUMENTS, IN_JSON_MEMBER;

bool call_parser_offers(const CallParser *parser, Slice name);

// Gives out the name, and goes on in `state`. Returns true, for read_opening to return.
bool call_parser_open(CallParser *parser, Slice name, const CallState *state);

// Holds back the match and the JSON object after it, which is a call or text once it is whole. Returns true.
bool call_parser_open_object(CallParser *parser, const Lookahead *look);

// Arguments that are written as a key and a bare value each, and get their types from the tool's schema.
bool call_parser_lists_key(CallParser *parser, Slice key); // the schema names it
bool call_parser_lacks_key(CallParser *parser, Slice key); // the call may have it, and does not yet
void call_parser_open_value(CallParser *parser, Slice key, const CallState *state);
size_t call_parser_add_to_value(CallParser *parser, const Lookahead *look); // takes text up to where a tag could start
void call_parser_close_value(CallParser *parser, const CallState *state);
void call_parser_close_values(CallParser *parser, bool by_model); // ends the call, which may have had none
