// The order in which the sampler's stages act, with llama.cpp's names for them.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

typedef enum { STAGE_PENALTIES, STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P, STAGE_TEMPERATURE } SamplerStage;

// llama.cpp's other stages, which heron lacks.
typedef enum {
    LACKED_DRY,
    LACKED_TOP_N_SIGMA,
    LACKED_TYPICAL,
    LACKED_XTC,
    LACKED_ADAPTIVE,
    LACKED_TAIL_FREE
} LackedStage;

enum { MAX_STAGES = 16 };

// A stage that is left out is off. A zeroed order stands for HERON_SAMPLER_ORDER.
typedef struct {
    bool is_set;
    uint8_t count, stages[MAX_STAGES];
    uint8_t omitted; // a bit for each LackedStage that was left out, so that its settings mean nothing
} SamplerOrder;

extern const SamplerOrder HERON_SAMPLER_ORDER, LLAMA_SAMPLER_ORDER;

// To add stages to.
#define NO_SAMPLERS ((SamplerOrder){.is_set = true, .omitted = UINT8_MAX})

static inline const SamplerOrder *sampler_order_in_force(const SamplerOrder *order) {
    return order->is_set ? order : &HERON_SAMPLER_ORDER;
}

// A stage that heron lacks may be named, since it does nothing until its own setting turns it on.
bool sampler_order_add(SamplerOrder *order, Slice name, Error *err);

// A letter for each stage, as in "ekpmt".
bool sampler_order_from_letters(SamplerOrder *order, Slice letters, Error *err);

bool sampler_order_has(const SamplerOrder *order, SamplerStage stage);
const char *sampler_stage_name(SamplerStage stage);
