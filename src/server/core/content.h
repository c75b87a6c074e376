// Reads the messages of any API into the conversation. They have more in common than they differ.
#pragma once

#include "server/core/query.h"

// "developer" is "system", and the older "function" is "tool".
bool content_read_role(Field field, Role *role, ApiError *error);

// Appends a message that came from this item of the client's list, or from a field outside it. It is valid until the
// next. NULL when out of memory.
Message *content_add_message(Query *query, Role role, Field source, ApiError *error);

// The last message if it is the assistant's, and else a new one: one turn may come as several items.
Message *content_assistant(Query *query, Field source, ApiError *error);

// Appends a string, null or a list of parts, with `gap` between parts. What the model cannot take in, such as an
// image, becomes a line that says so: a refusal would come again on every later turn.
bool content_read(Query *query, Field field, const char *gap, Buffer *out, ApiError *error);
bool content_read_part(Query *query, Field part, const char *gap, Buffer *out, ApiError *error);

// Appends a tool's result, which may have any shape. What is neither text nor parts is shown as JSON.
bool content_read_result(Query *query, Field field, const char *gap, Buffer *out, ApiError *error);

// Appends a past call's id or name. One that is no string is taken as its JSON.
bool content_read_label(Field field, Buffer *out, ApiError *error);

// Appends the line that stands for an image which is sent beside the content.
void content_omit_image(Query *query, Field image, Buffer *out);

// Refuses a conversation whose last question has an attachment, as its user would get an answer about nothing.
bool content_check_seen(const Query *query, ApiError *error);

typedef struct {
    Field id, group, name; // `group` may be absent
    Field arguments;       // an object, or one as JSON text
    bool is_raw;           // `arguments` is a custom tool's input instead
} CallFields;

bool content_add_call(Query *query, Message *message, CallFields fields, ApiError *error);

// Makes a deferred tool callable, and appends its definition to the result of the search that found it.
void content_reveal_tool(Tool *tool, Buffer *out);
