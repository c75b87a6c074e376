#pragma once

#include "base/json.h"
#include "engine/sampler.h"

enum { MAX_TEMPERATURE = 100 };

// What a request gets for the settings that it leaves out.
typedef struct {
    Sampling sampling;
    bool seeded;                     // otherwise each request draws a seed of its own
    int max_tokens;                  // negative for no limit but the context
    json_object *template_arguments; // a borrowed object, or NULL
} RequestDefaults;
