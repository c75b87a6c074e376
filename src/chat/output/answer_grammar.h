// What an answer may be, as a grammar: JSON of a schema, tool calls, or either.
#pragma once

#include "base/json.h"
#include "chat/formats/call_format.h"
#include "text/grammar/limits.h"

typedef struct {
    json_object *root; // NULL allows any object
    bool is_strict;    // a keyword that cannot be enforced is then refused, where otherwise it is listed in the grammar
    const char *path;  // where the request holds it, such as "tools[2].function.parameters", for refusals
} Schema;

typedef struct {
    Slice name;
    Schema parameters;
} Callable;

typedef struct {
    const Schema *schema; // of an answer that is not a call; NULL for free text
    CallFormat format;
    const Callable *tools; // those that may be called
    size_t tool_count;
    bool must_call; // the answer is calls and nothing else
    bool one_call;  // at most
    GrammarLimits limits;
} AnswerShape;

// Borrows nothing. A refusal's message starts with the path of the keyword at fault, and then a space.
struct Grammar *answer_grammar(const AnswerShape *shape, Error *err);
