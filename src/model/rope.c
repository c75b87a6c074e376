#include "model/rope.h"

#include <math.h>

#include "base/sizes.h"

Rope rope_defaults(int trained_context) {
    return (Rope){.theta = 10000,
                  .factor = 1,
                  .original_context = trained_context,
                  .low_frequency_factor = 1,
                  .high_frequency_factor = 4,
                  .beta_fast = 32,
                  .beta_slow = 1,
                  .truncate = true};
}

bool rope_set_scaling(Rope *rope, Slice name, Error *err) {
    static const struct {
        const char *name;
        RopeScaling scaling;
    } NAMES[] = {{"default", ROPE_PLAIN},
                 {"none", ROPE_PLAIN},
                 {"linear", ROPE_LINEAR},
                 {"llama3", ROPE_LLAMA3},
                 {"yarn", ROPE_YARN}};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (slice_equals(name, NAMES[i].name)) {
            rope->scaling = NAMES[i].scaling;
            return true;
        }
    return FAIL(err, ERROR_UNSUPPORTED, "RoPE scaling '%.*s' is not supported; heron has linear, llama3 and yarn",
                (int)name.length, name.data);
}

// 0 at `from`, 1 at `to`, and flat beyond them.
static double ramp(double value, double from, double to) {
    return fmin(fmax((value - from) / (to - from), 0), 1);
}

// The pair, as a real number, that makes this many turns over the original context.
static double pair_with_turns(const Rope *rope, int rotary_dim, double turns) {
    return rotary_dim * log(rope->original_context / (2 * M_PI * turns)) / (2 * log((double)rope->theta));
}

static double yarn_share(const Rope *rope, int rotary_dim, int pair) {
    const double fast = pair_with_turns(rope, rotary_dim, rope->beta_fast);
    const double slow = pair_with_turns(rope, rotary_dim, rope->beta_slow);
    const double from = fmax(rope->truncate ? floor(fast) : fast, 0);
    const double to = fmin(rope->truncate ? ceil(slow) : slow, rotary_dim - 1);
    return ramp(pair, from, to == from ? to + 0.001 : to);
}

// Every scaling blends a frequency with that frequency over the factor. This is the share of the second.
static double scaled_share(const Rope *rope, int rotary_dim, int pair, double frequency) {
    if (rope->scaling == ROPE_LLAMA3)
        return ramp(rope->original_context * frequency / (2 * M_PI), rope->high_frequency_factor,
                    rope->low_frequency_factor);
    if (rope->scaling == ROPE_YARN)
        return yarn_share(rope, rotary_dim, pair);
    return rope->scaling == ROPE_LINEAR ? 1 : 0;
}

static double base_frequency(const Rope *rope, int rotary_dim, int pair) {
    return pow(rope->theta, -2.0 * pair / rotary_dim);
}

// What the scaling multiplies a pair's frequency by.
static double slowing(const Rope *rope, int rotary_dim, int pair) {
    const double share = scaled_share(rope, rotary_dim, pair, base_frequency(rope, rotary_dim, pair));
    return 1 - share + share / rope->factor;
}

bool rope_apply(const Rope *trained, const Rope *rope, ModelConfig *config, Error *err) {
    RopeTable *attention = &config->rope;
    const int rotary_dim = attention->rotary_dim;
    const bool llama3 = trained->scaling == ROPE_LLAMA3;
    if (llama3 && trained->high_frequency_factor <= trained->low_frequency_factor)
        return FAIL(err, ERROR_BAD_FILE, "high_freq_factor must be above low_freq_factor");
    for (int pair = 0; pair < rotary_dim / 2; pair++)
        attention->frequencies[pair] =
            (float)(base_frequency(rope, rotary_dim, pair) * slowing(rope, rotary_dim, pair) *
                    (llama3 ? slowing(trained, rotary_dim, pair) : 1));
    attention->amplitude = 1;
    if (rope->scaling == ROPE_YARN) {
        attention->amplitude = rope->amplitude > 0 ? rope->amplitude : 1 + 0.1f * logf(fmaxf(rope->factor, 1));
        // Qwen's instructions add YaRN to a config and leave its context length as it was.
        const double stretched = fmin((double)rope->original_context * rope->factor, MAX_CONTEXT);
        config->trained_context = MAX(config->trained_context, (int)stretched);
    }
    return true;
}

void rope_llama3_divisors(const Rope *rope, int rotary_dim, float *out) {
    for (int pair = 0; pair < rotary_dim / 2; pair++)
        out[pair] = (float)(1 / slowing(rope, rotary_dim, pair));
}

bool rope_divide_frequencies(RopeTable *attention, const Tensor *divisors, Error *err) {
    float values[MAX_HEAD_DIM / 2];
    if (!tensor_read_floats(divisors, values, err))
        return false;
    for (int pair = 0; pair < divisors->columns; pair++) {
        if (!(values[pair] >= ROPE_MIN_FACTOR))
            return FAIL(err, ERROR_BAD_FILE, "tensor rope_freqs.weight holds the divisor %g", values[pair]);
        attention->frequencies[pair] /= values[pair];
    }
    return true;
}
