#include "model/overrides.h"

#include <math.h>

// 0 when neither flag gives it.
static float rope_factor(const ConfigOverrides *overrides) {
    return overrides->rope_scale || !overrides->rope_freq_scale ? overrides->rope_scale
                                                                : 1 / overrides->rope_freq_scale;
}

static bool check_range(const char *flag, float value, float minimum, float maximum, Error *err) {
    return !value || (value >= minimum && value <= maximum) ||
           FAIL(err, ERROR_INVALID, "%s must be from %g to %g, not %g", flag, minimum, maximum, value);
}

bool overrides_check(const ConfigOverrides *overrides, Error *err) {
    const float scale = overrides->rope_scale, freq_scale = overrides->rope_freq_scale, factor = rope_factor(overrides);
    if (!check_range("--rope-scale", scale, ROPE_MIN_FACTOR, ROPE_MAX_NUMBER, err) ||
        !check_range("--rope-freq-scale", freq_scale, 1 / ROPE_MAX_NUMBER, 1 / ROPE_MIN_FACTOR, err) ||
        !check_range("--rope-freq-base", overrides->rope_freq_base, ROPE_MIN_THETA, ROPE_MAX_NUMBER, err) ||
        !check_range("--yarn-orig-ctx", (float)overrides->yarn_original_context, 1, MAX_CONTEXT, err))
        return false;
    if (scale && freq_scale && fabsf(scale * freq_scale - 1) > 0.01f) // 0.333 will do for a third
        return FAIL(err, ERROR_INVALID, "--rope-scale %g contradicts --rope-freq-scale %g, which is its reciprocal",
                    scale, freq_scale);
    if (overrides->has_rope_scaling && overrides->rope_scaling == ROPE_PLAIN && factor && factor != 1)
        return FAIL(err, ERROR_INVALID, "--rope-scaling none contradicts %s",
                    scale ? "--rope-scale" : "--rope-freq-scale");
    return true;
}

bool overrides_change_rope(const ConfigOverrides *overrides, Rope *rope, Error *err) {
    const float factor = rope_factor(overrides);
    if (overrides->has_rope_scaling)
        rope->scaling = overrides->rope_scaling;
    else if (factor && rope->scaling == ROPE_PLAIN)
        rope->scaling = ROPE_LINEAR;
    if (overrides->has_rope_scaling && rope->scaling != ROPE_PLAIN && !factor && rope->factor == 1)
        return FAIL(err, ERROR_INVALID, "--rope-scaling %s needs --rope-scale, since the model names no factor for it",
                    rope->scaling == ROPE_YARN ? "yarn" : "linear");
    if (overrides->yarn_original_context && rope->scaling != ROPE_YARN)
        return FAIL(err, ERROR_INVALID, "--yarn-orig-ctx needs --rope-scaling yarn");
    if (factor)
        rope->factor = factor;
    if (overrides->rope_freq_base)
        rope->theta = overrides->rope_freq_base;
    if (overrides->yarn_original_context)
        rope->original_context = overrides->yarn_original_context;
    return true;
}
