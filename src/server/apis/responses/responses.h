// OpenAI's Responses API, with nothing stored between requests.
#pragma once

#include "server/core/protocol.h"

extern const Protocol RESPONSES;

#define TOOL_SEARCH_NAME "tool_search"

bool responses_read(const Field *body, Query *query, ApiError *error);
