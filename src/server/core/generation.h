// Reads how a request wants its reply generated. Clients mix spellings, so every API takes those of all the others.
#pragma once

#include "server/core/query.h"

// Sampling, stops, the answer's schema and streaming. Read the conversation first.
bool generation_read(const Field *body, Query *query, ApiError *error);

// Only how tokens are drawn and the reply is ended.
bool generation_read_sampling(const Field *body, Query *query, ApiError *error);

// Refuses what only the replies of Chat Completions and Completions have room for, such as `n` and `logprobs`.
bool generation_refuse_openai_only(const Field *body, ApiError *error);

// reasoning.c

// Lays the request's reasoning settings and template arguments over the server's, which the conversation holds.
bool reasoning_read(const Field *body, Query *query, ApiError *error);

bool reasoning_switch(Query *query, bool on, ApiError *error);
