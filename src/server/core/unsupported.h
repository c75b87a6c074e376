// Fields that heron cannot honour, and without which the answer would be wrong.
#pragma once

#include "engine/sampling/sampler.h"
#include "server/core/field.h"

typedef struct {
    const char *key;
    const char *neutral; // the JSON value that asks for nothing, or NULL if only absence does. A number may be
                         // followed by " or less" or " or more".
} Unsupported;

// Refuses by name the first that asks for something, which an empty string or list never does. The table ends with a
// zeroed row.
bool unsupported_check(const Field *object, const Unsupported *table, ApiError *error);

// Checks the fields of OpenAI, Anthropic, llama-server, vLLM and SGLang that no route honours. The setting of a stage
// that heron lacks counts only if the order has that stage.
bool unsupported_check_common(const Field *object, const SamplerOrder *order, ApiError *error);
