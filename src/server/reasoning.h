// Reads whether and how long the model is to think, in every client's spelling, and the template's other arguments.
#pragma once

#include "server/query.h"

// Lays them over the server's, which the conversation already holds.
bool reasoning_read(const Field *body, Query *query, Refusal *refusal);

bool reasoning_switch(Query *query, bool on, Refusal *refusal);
