// Anthropic's Messages API.
#pragma once

#include "server/core/protocol.h"

extern const Protocol ANTHROPIC_MESSAGES;

bool anthropic_read(const Field *body, Query *query, ApiError *error);
