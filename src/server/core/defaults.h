#pragma once

#include "base/json.h"
#include "runtime/instance.h"
#include "server/core/dialect.h"

// What a request gets for the settings that it leaves out.
typedef struct {
    Sampling sampling;
    bool seeded;                     // otherwise each request draws a seed of its own
    int max_tokens;                  // negative for no limit but the context
    json_object *template_arguments; // a borrowed object, or NULL
    int reasoning_budget;            // negative for none
    bool inline_reasoning;           // it stays in the answer, with its markers
} RequestDefaults;

// The dialect's own sampling and output cap for this model, for the command line's to be laid over.
RequestDefaults dialect_defaults(Dialect dialect, const InstanceInfo *model);
