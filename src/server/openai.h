// OpenAI's Chat Completions and Completions.
#pragma once

#include "server/protocol.h"

extern const Protocol OPENAI_CHAT, OPENAI_COMPLETION;

// The body of GET /v1/models.
void openai_write_models(const char *model_name, int context, time_t created, Buffer *out);

// The parts of the two protocols that other files implement.
bool openai_read_chat(const Field *body, Query *query, Refusal *refusal);
bool openai_read_completion(const Field *body, Query *query, Refusal *refusal);
bool openai_read_conversation(const Field *body, Conversation *conversation, Refusal *refusal);
bool openai_read_sampling(const Field *body, bool chat, Query *query, Refusal *refusal);
void openai_write_string(Slice text, Buffer *out);
void openai_write_chat_logprobs(const Scores *scores, Buffer *out);
void openai_write_completion_logprobs(const Scores *scores, Buffer *out);
