// OpenAI's Responses API, with nothing stored between requests.
#pragma once

#include "server/core/api_route.h"

extern const ApiRoute RESPONSES_ROUTES[];

#define TOOL_SEARCH_NAME "tool_search"

bool responses_read(const Field *body, Query *query, ApiError *error);
