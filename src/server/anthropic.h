// Anthropic's Messages API.
#pragma once

#include "server/protocol.h"

extern const Protocol ANTHROPIC_MESSAGES;

bool anthropic_read(const Field *body, Query *query, Refusal *refusal);
