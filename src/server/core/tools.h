// Reads the tools of any API, and the choice among them.
#pragma once

#include "server/core/query.h"

typedef struct {
    ToolKind kind;
    const char *schema_key; // the member that holds its parameters
    const char *name;       // if it has none of its own
    Field group;            // the namespace that it is in, if any
    bool opens_group;       // so its description also gives the group's
    bool is_deferred;       // whatever it says itself
} ToolLayout;

// `holder` has the tool's name and description. Returns the set's tool, or NULL.
Tool *tools_declare(Query *query, const Field *holder, ToolLayout layout, ApiError *error);

// For a tool that its API's own servers would run.
void tools_drop_hosted(Query *query, Field tool);

// Reads tool_choice and parallel_tool_calls, in any API's spelling. Call it once the messages have been read.
bool tools_read_choice(const Field *body, Query *query, ApiError *error);
