// What an answer may be, as a grammar: JSON of a schema, tool calls, or either.
#pragma once

#include "chat/formats/format.h"
#include "text/grammar/schema.h"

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
    const Schema *schema;     // of an answer that is not a call; NULL for free text
    const ChatFormat *format; // may be NULL if there is a schema and no tool
    bool marks_tokens;        // the format's control tokens must be those tokens, and are not spelled
    const Callable *tools;    // those that may be called
    size_t tool_count;
    bool must_call; // the answer is calls and nothing else
    bool one_call;  // at most
    GrammarLimits limits;
} AnswerShape;

// Borrows nothing. A refusal's message starts with the path of the keyword at fault, and then a space.
Grammar *answer_grammar(const AnswerShape *shape, Error *err);

// The rest of this file is for formats, which build the grammar of their calls with it.
struct CallGrammar {
    Grammar *grammar;
    SchemaCompiler *compiler;
    const AnswerShape *shape;
};

// The parts of a call, in order.
typedef struct {
    NodeId before_name;
    bool is_name_quoted; // as a JSON string
    NodeId after_name;
    const TagSyntax *tags; // of the arguments; NULL for a JSON object
    NodeId after_arguments;
    const char *separator; // before each further call; NULL if a reply has only one
} CallSpelling;

// The text may hold CONTROL tokens.
NodeId call_grammar_literal(const CallGrammar *calls, const char *text);

// One call to any of the shape's tools, and more if the shape allows them.
bool call_grammar_series(const CallGrammar *calls, const CallSpelling *spelling, NodeId *out, Error *err);
