// OpenAI's Chat Completions, Completions, Embeddings and Models. The APIs that grew from them share some parts.
#pragma once

#include "server/core/api_route.h"

extern const ApiRoute OPENAI_ROUTES[];
extern const Protocol OPENAI_CHAT, OPENAI_COMPLETION, OPENAI_EMBEDDINGS;

QueryReader openai_read_chat, openai_read_completion, openai_read_embeddings;
QueryReader openai_read_conversation; // only a chat's messages, tools and reasoning

// All that a chat or a completion sets beside its input, but for `n`.
bool openai_read_settings(const Field *body, bool chat, Query *query, ApiError *error);

// A JSON value. `result` is NULL while the reply goes on.
const char *openai_finish_reason(const JobResult *result);

// The member "timings", for a result that adds up so many replies.
void openai_write_timings(const JobResult *result, int replies, Buffer *out);

// The array under a chat's `logprobs.content`.
void openai_write_token_list(const Logprobs *logprobs, bool with_ids, Buffer *out);
void openai_write_completion_logprobs(const Logprobs *logprobs, Buffer *out);

// An embedding as an array of numbers.
void openai_write_vector(const Embeddings *embeddings, size_t index, Buffer *out);

// The `code` that agents wait for before they shorten a conversation, as JSON.
#define OPENAI_OVERFLOW_CODE "\"context_length_exceeded\""

ErrorWriter openai_write_error;
const char *openai_error_type(const ApiError *error);
