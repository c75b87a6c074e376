#include "model/config/rope.h"

#include <math.h>

#include "model/graph/weights.h"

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

static float yarn_mscale(float factor, float mscale) {
    return 1 + 0.1f * mscale * logf(fmaxf(factor, 1));
}

float rope_amplitude(const Rope *rope) {
    if (rope->scaling != ROPE_YARN)
        return 1;
    if (rope->amplitude > 0)
        return rope->amplitude;
    return rope->mscale_all_dim
               ? yarn_mscale(rope->factor, rope->mscale) / yarn_mscale(rope->factor, rope->mscale_all_dim)
               : yarn_mscale(rope->factor, 1);
}

void rope_fill_table(const Rope *rope, const Rope *underlying, RopeTable *table) {
    const int rotary_dim = table->rotary_dim;
    for (int pair = 0; pair < rotary_dim / 2; pair++)
        table->frequencies[pair] = (float)(base_frequency(rope, rotary_dim, pair) * slowing(rope, rotary_dim, pair) *
                                           (underlying ? slowing(underlying, rotary_dim, pair) : 1));
    table->amplitude = rope_amplitude(rope);
}

void rope_llama3_divisors(const Rope *rope, int rotary_dim, float *out) {
    for (int pair = 0; pair < rotary_dim / 2; pair++)
        out[pair] = (float)(1 / slowing(rope, rotary_dim, pair));
}

bool rope_apply_stored_divisors(const TensorTable *tensors, RopeTable *table, Error *err) {
    if (!tensor_table_find(tensors, ROPE_DIVISORS))
        return true;
    Tensor divisors = {.rows = 1, .columns = table->rotary_dim / 2};
    float values[MAX_HEAD_DIM / 2];
    if (!locate_tensor(tensors, ROPE_DIVISORS, true, &divisors, err) || !tensor_read_floats(&divisors, values, err))
        return false;
    for (int pair = 0; pair < divisors.columns; pair++) {
        if (!(values[pair] >= ROPE_MIN_FACTOR))
            return FAIL(err, ERROR_BAD_FILE, "tensor " ROPE_DIVISORS " holds the divisor %g", values[pair]);
        table->frequencies[pair] /= values[pair];
    }
    return true;
}
