// The tree that a template compiles to. Each kind shows its source form, in the names of Node's fields.
#pragma once

#include "text/jinja/value.h"

typedef enum {
    NODE_CONSTANT,    // value
    NODE_NAME,        // value
    NODE_LIST,        // [items]
    NODE_TUPLE,       // (items)
    NODE_DICT,        // {items}, keys and values in turn
    NODE_ATTRIBUTE,   // subject.value
    NODE_ITEM,        // subject[operand]
    NODE_SLICE,       // subject[items], always three
    NODE_CALL,        // subject(items)
    NODE_FILTER,      // subject | value(items)
    NODE_TEST,        // subject is value(items)
    NODE_NOT,         // not subject
    NODE_SIGN,        // op subject
    NODE_AND,         // subject and operand
    NODE_OR,          // subject or operand
    NODE_BINARY,      // subject op operand
    NODE_COMPARISONS, // subject items, each a NODE_BINARY with no subject of its own
    NODE_CHOICE,      // subject if condition else otherwise
    NODE_CAPTURE,     // what body writes, as a string

    NODE_KEYWORD,         // value=subject, among arguments or parameters
    NODE_SPREAD,          // *subject
    NODE_SPREAD_KEYWORDS, // **subject

    NODE_PRINT, // {{ subject }}, and plain text
    NODE_IF,    // if condition, body, else otherwise; an elif is an otherwise
    NODE_FOR,   // for target in subject if condition, body, else otherwise
    NODE_SET,   // set target = subject
    NODE_MACRO, // macro value(items), body
    NODE_SCOPE, // with items, body; each item is a NODE_SET
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

// A macro takes arguments beyond its parameters only if its body names `varargs` or `kwargs`.
typedef struct {
    bool varargs, kwargs;
} Extras;

struct Node {
    NodeKind kind;
    int line;
    Operator op;
    Extras extras;          // of a macro
    Value value;            // a constant, or a name as a string
    const Builtin *builtin; // NULL for an unknown filter or test, which fails only if it runs
    const Node *subject, *operand, *condition, *target;
    const Node *items, *body, *otherwise; // chains
    const Node *next;                     // in a chain
};
