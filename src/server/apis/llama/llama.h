// llama-server's own routes, and what it adds to OpenAI's.
#pragma once

#include "server/core/api_route.h"

#define LLAMA_BUILD_INFO "heron-" HERON_VERSION

extern const Dialect LLAMA_DIALECT;
extern const ApiRoute LLAMA_ROUTES[];
extern const Protocol LLAMA_COMPLETION, LLAMA_TOKENIZE, LLAMA_DETOKENIZE, LLAMA_APPLY_TEMPLATE, LLAMA_EMBEDDINGS;

PageWriter llama_page_props, llama_page_slots, llama_page_slot_action;
ErrorWriter llama_write_error;

// What differs when a request is llama-server's. Read it last.
bool llama_read_settings(const Field *body, Query *query, ApiError *error);

// The settings as an object. Status pages are not told those that hold a client's text or tokens.
void llama_write_settings(const Query *query, const InstanceInfo *model, bool for_sender, Buffer *out);
