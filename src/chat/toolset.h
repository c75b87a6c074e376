// The tools that a conversation offers, and whether the model must use them.
#pragma once

#include "base/json.h"

// How the client wants a call returned. To the model every tool is a function.
typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM, // takes one raw text, which the model gives as CUSTOM_TOOL_INPUT
    TOOL_SEARCH, // finds deferred tools
} ToolKind;

#define CUSTOM_TOOL_INPUT "input"

typedef struct {
    json_object *definition; // as templates expect it: {"type": "function", "function": {"name": ...}}
    size_t group_length;     // if not 0, its name is that of a group, a dot, and its own
    ToolKind kind;
    bool is_strict;       // its arguments must follow its schema
    bool is_deferred;     // it is not among those that open the prompt
    bool is_found;        // a search has shown its definition
    bool is_barred;       // the grammar allows no call to it: it is yet to be found, or the request chose others
    bool has_grammar;     // it is a custom tool with a grammar, which the model is only shown
    char schema_path[96]; // where the request holds its schema or its grammar
} Tool;

typedef enum {
    CHOICE_AUTO,
    CHOICE_NARROWED, // as CHOICE_AUTO, but some tools are barred
    CHOICE_REQUIRED,
    CHOICE_NONE,
} ToolChoice;

// A zeroed Toolset is empty and ready.
typedef struct {
    Tool *items;
    size_t count, capacity;
    json_object *indices; // of the items, by name
    ToolChoice choice;
    bool one_call; // a reply has at most one
} Toolset;

// Takes over `tool->definition`. Returns the set's tool of that name, which is an earlier one if there was one, and is
// valid until the next is added. NULL when out of memory.
Tool *toolset_add(Toolset *tools, const Tool *tool);
void toolset_free(Toolset *tools);

// A tool in a group is also found by its own name, if no other has that. NULL if there is none.
Tool *toolset_find(const Toolset *tools, const char *name);

// Whether a reply may hold calls.
static inline bool toolset_is_offered(const Toolset *tools) {
    return tools->count && tools->choice != CHOICE_NONE;
}

Slice tool_name(const Tool *tool);
json_object *tool_parameters(const Tool *tool); // a JSON schema, or NULL

// `name` is followed by a NUL. The message is to follow the name of the field that holds it.
bool tool_name_check(Slice name, Error *err);

// Makes the definition of a tool whose kind is set. The description's data and the parameters may be NULL, and the
// parameters are shared. False when out of memory.
bool tool_define(Tool *tool, Slice name, Slice description, json_object *parameters);
