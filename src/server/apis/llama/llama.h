// llama-server's own routes, and what it adds to OpenAI's.
#pragma once

#include "server/core/page.h"
#include "server/core/protocol.h"

#define LLAMA_BUILD_INFO "heron-" HERON_VERSION

static const uint32_t LLAMA_RANDOM_SEED = UINT32_MAX;

extern const Protocol LLAMA_COMPLETION;

PageWriter llama_page_props, llama_page_slots, llama_page_slot_action;

// Both append members to an object that has some.
void llama_write_model_members(const Service *service, Buffer *out);
void llama_write_second_list(const Service *service, Buffer *out);

// What differs when a request is llama-server's. Read it last.
bool llama_read_settings(const Field *body, Query *query, ApiError *error);

// The settings as an object. Status pages are not told those that hold a client's text or tokens.
void llama_write_settings(const Query *query, const InstanceInfo *model, bool for_sender, Buffer *out);

// What the model's template can show, as a JSON object.
void llama_write_template_abilities(const Instance *instance, Buffer *out);
