// Chooses a token from a row of logits. A draw depends on its arguments alone, so there is no state to wind back.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "device/top_logits.h"

typedef struct {
    int32_t token;
    float bias; // -INFINITY bans the token
} LogitBias;

enum { MAX_SAMPLER_STAGES = 24 };

// The stages that act, each by its letter. A stage that is left out is off. A zeroed order stands for heron's own.
typedef struct {
    bool is_set;
    char letters[MAX_SAMPLER_STAGES + 1];
} SamplerOrder;

// Appends a stage by any of its names. One that heron lacks may be named, as it does nothing until a setting turns it
// on.
bool sampler_order_add(SamplerOrder *order, Slice name, Error *err);

// Replaces the order with that of a string such as "ekpmt".
bool sampler_order_from_letters(SamplerOrder *order, Slice letters, Error *err);

const char *sampler_order_letters(const SamplerOrder *order);

// The biases act first, and then the stages in their order.
typedef struct {
    const LogitBias *biases; // borrowed
    int bias_count;
    float repetition_penalty; // divides a seen token's logit, or multiplies it if negative; 1 or 0 for none
    int repetition_window;    // how many of the last tokens of prompt and reply count as seen; negative for all
    float presence_penalty;   // is subtracted from the logit of each token in the reply so far
    float frequency_penalty;  // is subtracted for each time that a token is in the reply so far
    float temperature;        // 0 takes the best token
    int top_k;                // 0 or less keeps all
    float top_p;              // 1 keeps all
    float min_p;              // 0 keeps all
    uint64_t seed;
    SamplerOrder order;
    bool penalises_window; // as in llama.cpp, presence and frequency count the repetition window, and not the reply
} Sampling;

// What comes before the token to be drawn.
typedef struct {
    const int32_t *tokens;
    int length, prompt_length;
} Past;

enum { MAX_TOP_LOGPROBS = 20 };

// Room to work in, for one thread.
typedef struct Sampler Sampler;

// NULL when out of memory. Release it with free().
Sampler *sampler_new(int vocabulary);

enum { DRAW_NONE_ALLOWED = -1, DRAW_UNSETTLED = -2 };

// Draws from the first `count` logits, which are finite. `allowed` has a bit for each token, or is NULL for all.
//
// The draw is the largest of logit / temperature + Gumbel noise, and the noise depends only on the seed, the position
// and the token. A seed therefore gives the same text however the steps were cut.
int32_t sampler_draw(Sampler *sampler, const Sampling *sampling, const float *logits, int count, Past past,
                     const uint64_t *allowed);

// The same draw from the best logits alone, if no other could change it.
int32_t sampler_draw_from_best(Sampler *sampler, const Sampling *sampling, const TopLogits *top, int count, Past past,
                               const uint64_t *allowed);
