// OpenAI's Chat Completions and Completions.
#pragma once

#include "server/core/protocol.h"

extern const Protocol OPENAI_CHAT, OPENAI_COMPLETION;

// OpenAI's Embeddings, and llama-server's older route, which takes the same request.

extern const Protocol OPENAI_EMBEDDINGS, LLAMA_EMBEDDINGS;

// The parts of the two protocols, some of which others share.
bool openai_read_chat(const Field *body, Query *query, ApiError *error);
bool openai_read_completion(const Field *body, Query *query, ApiError *error);
bool openai_read_conversation(const Field *body, Query *query, ApiError *error);
bool openai_read_settings(const Field *body, bool chat, Query *query, ApiError *error);

// What every API takes, in its own spelling or another's. Read the conversation first.
bool openai_read_shared(const Field *body, Query *query, ApiError *error);
bool openai_read_sampling(const Field *body, Query *query, ApiError *error); // of that, the draw and the ending

// Refuses what only OpenAI's two protocols have room for in their replies.
bool openai_refuse_its_own(const Field *body, ApiError *error);

// A JSON value. `result` is NULL while the reply goes on.
const char *openai_finish_reason(const JobResult *result);

// A member, for a result that adds up so many replies.
void openai_write_timings(const JobResult *result, int replies, Buffer *out);

// The two shapes of `logprobs`. The first is the array under `content`.
void openai_write_token_list(const Logprobs *logprobs, bool with_ids, Buffer *out);
void openai_write_completion_logprobs(const Logprobs *logprobs, Buffer *out);
