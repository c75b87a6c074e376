// Reads the JSON schema that a request's answer must follow.
#pragma once

#include "server/query.h"

// {"type": "text" | "json_object" | "json_schema"}, with `schema` and `strict` beside that or under "json_schema".
bool answer_format_read(Field format, bool is_strict_by_default, Query *query, Refusal *refusal);

// A bare schema, as llama-server and vLLM take one.
bool answer_format_read_schema(Field schema, Query *query, Refusal *refusal);
