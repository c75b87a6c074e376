#include "engine/sampling/sampler_order.h"

#include <ctype.h>
#include <string.h>

#include "base/sizes.h"

// As transformers and vLLM have it.
const SamplerOrder HERON_SAMPLER_ORDER = {
    true, 5, .stages = {STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P}};
const SamplerOrder LLAMA_SAMPLER_ORDER = {
    true, 5, .stages = {STAGE_PENALTIES, STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P, STAGE_TEMPERATURE}};

typedef struct {
    const char *names[3];
    char letter;
    bool is_lacked;
    uint8_t stage; // a SamplerStage, or else a LackedStage
} Spelling;

static const Spelling SPELLINGS[] = {
    [STAGE_PENALTIES] = {{"penalties"}, 'e', false, STAGE_PENALTIES},
    [STAGE_TOP_K] = {{"top_k"}, 'k', false, STAGE_TOP_K},
    [STAGE_TOP_P] = {{"top_p", "nucleus"}, 'p', false, STAGE_TOP_P},
    [STAGE_MIN_P] = {{"min_p"}, 'm', false, STAGE_MIN_P},
    [STAGE_TEMPERATURE] = {{"temperature", "temp"}, 't', false, STAGE_TEMPERATURE},
    {{"dry"}, 'd', true, LACKED_DRY},
    {{"top_n_sigma"}, 's', true, LACKED_TOP_N_SIGMA},
    {{"typ_p", "typical_p", "typical"}, 'y', true, LACKED_TYPICAL},
    {{"xtc"}, 'x', true, LACKED_XTC},
    {{"adaptive_p"}, 'a', true, LACKED_ADAPTIVE},
    {{"tfs_z", "tfs"}, 'f', true, LACKED_TAIL_FREE},
};

// In any case, with a hyphen or nothing for an underscore.
static bool is_spelled(Slice given, const char *name) {
    size_t at = 0;
    for (; *name; name++) {
        const int byte = at < given.length ? tolower((unsigned char)given.data[at]) : 0;
        if (byte == *name || (byte == '-' && *name == '_'))
            at++;
        else if (*name != '_')
            return false;
    }
    return at == given.length;
}

static bool add(SamplerOrder *order, const Spelling *spelling, Error *err) {
    if (spelling->is_lacked)
        order->omitted &= (uint8_t)~(1U << spelling->stage);
    else if (order->count == MAX_STAGES)
        return FAIL(err, ERROR_LIMIT, "names more than %d stages", MAX_STAGES);
    else
        order->stages[order->count++] = spelling->stage;
    return true;
}

bool sampler_order_add(SamplerOrder *order, Slice name, Error *err) {
    for (const Spelling *spelling = SPELLINGS; spelling < SPELLINGS + COUNT_OF(SPELLINGS); spelling++)
        for (size_t i = 0; i < COUNT_OF(spelling->names) && spelling->names[i]; i++)
            if (is_spelled(name, spelling->names[i]))
                return add(order, spelling, err);
    return FAIL(err, ERROR_UNSUPPORTED,
                "names '%.*s', but the stages are penalties, top_k, top_p, min_p and temperature",
                (int)MIN(name.length, 40), name.data);
}

bool sampler_order_from_letters(SamplerOrder *order, Slice letters, Error *err) {
    *order = NO_SAMPLERS;
    for (size_t at = 0; at < letters.length; at++) {
        const Spelling *spelling = SPELLINGS, *end = SPELLINGS + COUNT_OF(SPELLINGS);
        while (spelling < end && spelling->letter != letters.data[at])
            spelling++;
        if (spelling == end)
            return FAIL(err, ERROR_UNSUPPORTED, "has '%c', but the stages' letters are e, k, p, m and t",
                        letters.data[at]);
        if (!add(order, spelling, err))
            return false;
    }
    return true;
}

bool sampler_order_has(const SamplerOrder *order, SamplerStage stage) {
    order = sampler_order_in_force(order);
    return memchr(order->stages, stage, order->count);
}

const char *sampler_stage_name(SamplerStage stage) {
    return SPELLINGS[stage].names[0];
}
