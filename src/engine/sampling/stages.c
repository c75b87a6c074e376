// The list of the sampler's stages, and the orders that requests put them in.
#include <ctype.h>
#include <string.h>

#include "base/sizes.h"
#include "engine/sampling/stage.h"

extern const SamplerStage PENALTIES_STAGE, TOP_K_STAGE, TOP_P_STAGE, MIN_P_STAGE, TEMPERATURE_STAGE;

const SamplerStage *const SAMPLER_STAGES[] = {
    &PENALTIES_STAGE,
    &TOP_K_STAGE,
    &TOP_P_STAGE,
    &MIN_P_STAGE,
    &TEMPERATURE_STAGE,
    &(const SamplerStage){{"dry"}, 'd', .lacked_switch = "dry_multiplier", "0"},
    &(const SamplerStage){{"top_n_sigma"}, 's', .lacked_switch = "top_n_sigma", "0 or less"},
    &(const SamplerStage){{"typ_p", "typical_p", "typical"}, 'y', .lacked_switch = "typical_p", "1 or more"},
    &(const SamplerStage){{"xtc"}, 'x', .lacked_switch = "xtc_probability", "0 or less"},
    &(const SamplerStage){{"adaptive_p"}, 'a', .lacked_switch = "adaptive_target", "-0.01 or less"},
    &(const SamplerStage){{"tfs_z", "tfs"}, 'f', .lacked_switch = "tfs_z", "1 or more"},
    NULL,
};

// The temperature comes before the filters, as transformers and vLLM have it.
const char *sampler_order_letters(const SamplerOrder *order) {
    return order->is_set ? order->letters : "edtskfpmyxa";
}

const SamplerStage *sampler_stage(char letter) {
    const SamplerStage *const *stage = SAMPLER_STAGES;
    while (*stage && (*stage)->letter != letter)
        stage++;
    return *stage;
}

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

static bool add(SamplerOrder *order, const SamplerStage *stage, Error *err) {
    const size_t count = strlen(order->letters);
    if (count == MAX_SAMPLER_STAGES)
        return FAIL(err, ERROR_LIMIT, "names more than %d stages", MAX_SAMPLER_STAGES);
    order->letters[count] = stage->letter;
    return true;
}

static bool fail_unknown(Slice given, Error *err) {
    Buffer known = {0};
    for (const SamplerStage *const *stage = SAMPLER_STAGES; *stage; stage++)
        if ((*stage)->is_active)
            buffer_printf(&known, "%s%s (%c)", known.length ? ", " : "", (*stage)->names[0], (*stage)->letter);
    error_set(err, ERROR_UNSUPPORTED, "names '%.*s', but the stages are %s", (int)MIN(given.length, 40), given.data,
              buffer_string(&known));
    buffer_free(&known);
    return false;
}

bool sampler_order_add(SamplerOrder *order, Slice name, Error *err) {
    for (const SamplerStage *const *stage = SAMPLER_STAGES; *stage; stage++)
        for (size_t i = 0; i < COUNT_OF((*stage)->names) && (*stage)->names[i]; i++)
            if (is_spelled(name, (*stage)->names[i]))
                return add(order, *stage, err);
    return fail_unknown(name, err);
}

bool sampler_order_from_letters(SamplerOrder *order, Slice letters, Error *err) {
    *order = (SamplerOrder){.is_set = true};
    for (size_t at = 0; at < letters.length; at++) {
        const SamplerStage *stage = sampler_stage(letters.data[at]);
        if (!(stage ? add(order, stage, err) : fail_unknown((Slice){letters.data + at, 1}, err)))
            return false;
    }
    return true;
}
