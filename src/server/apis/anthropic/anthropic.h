// Anthropic's Messages API.
#pragma once

#include "server/core/api_route.h"

extern const ApiRoute ANTHROPIC_ROUTES[];

bool anthropic_read(const Field *body, Query *query, ApiError *error);
