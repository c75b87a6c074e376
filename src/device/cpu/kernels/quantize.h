// Rounds a row's activations to int8, for the integer matmuls and for K and V in q8_0.
#pragma once

#include "base/half.h"
#include "device/cpu/kernels.h"
#include "device/cpu/kernels/dot.h"

// Returns the scale, under which the largest of `count` values becomes ±127. It is NaN if any value is not finite.
INLINE float quantize_run(const float *values, int count, int8_t *out) {
    typedef int16_t Halves __attribute__((vector_size(LANES * 2)));
    typedef int8_t Bytes __attribute__((vector_size(LANES)));
    Floats peaks = {0}, poison = {0};
    for (int i = 0; i < count; i += LANES) {
        peaks = maximum(peaks, (Floats)((Words)load(values + i) & 0x7fffffff));
        poison = multiply_add(load(values + i), splat(0), poison);
    }
    const float peak = max_lane(peaks), inverse = peak > 1e-30f ? 127 / peak : 0;
    for (int i = 0; i < count; i += LANES) {
        // In one step, GCC narrows a lane at a time.
        const Halves halved = __builtin_convertvector((Ints)(load(values + i) * inverse + ROUNDING_BIAS), Halves);
        const Bytes rounded = __builtin_convertvector(halved, Bytes);
        memcpy(out + i, &rounded, sizeof rounded);
    }
    return peak / 127 + sum_lanes(poison);
}

static inline uint16_t narrow_to_q8_0(const float *in, int count, int8_t *out) {
    float padded[HEAD_ALIGNMENT];
    for (int i = 0; i < HEAD_ALIGNMENT; i += LANES)
        store(padded + i, i < count ? load_up_to(in + i, count - i) : (Floats){0});
    return float_to_f16(quantize_run(padded, HEAD_ALIGNMENT, out));
}

// What a Dot of `lines` lines of values comes to when every code is 1, for each such run in the group. Every lane sums
// the lines from its own on, and those where no run starts are ignored: the last ones read past the values.
INLINE void sum_runs(const QuantizedGroup *group, int lines, int runs, int32_t *sums, int32_t *starts, int centre) {
    Ints line_sums[GROUP_COLUMNS / 4 / LANES], line_starts[GROUP_COLUMNS / 4 / LANES];
    UNROLLED (v, (int)COUNT_OF(line_sums)) {
        Dot dot = {0};
        UNROLLED (line, lines) {
            dot = dot_add(dot, 0x01010101 + (Words){0}, load_words((const char *)group + 4 * (v * LANES + line)));
        }
        line_sums[v] = dot_widen(dot, dot_factor(1 + (Ints){0}));
        line_starts[v] = (Ints)dot_times(dot, -centre);
    }
    for (int run = 0; run < runs; run++) {
        sums[run] = ((const int32_t *)line_sums)[run * lines];
        starts[run] = ((const int32_t *)line_starts)[run * lines];
    }
}

static void quantize_by_strip(const float *values, int count, void *record) {
    QuantizedGroup *group = record;
    const int strips = count / STRIP_COLUMNS;
    int32_t sums[GROUP_STRIPS];
    for (int i = 0; i < strips; i++)
        group->strips.scales[i] =
            quantize_run(values + i * STRIP_COLUMNS, STRIP_COLUMNS, group->values + i * STRIP_COLUMNS);
    sum_runs(group, STRIP_LINES, strips, sums, group->strips.starts, STRIP_START_CENTRE);
    for (int i = 0; i < strips; i++)
        group->strips.totals[i] = group->strips.scales[i] * (float)sums[i];
}

// Layouts with sub-scales have whole groups only.
static void quantize_by_group(const float *values, int count, void *record) {
    static const int ORDER[GROUP_STRIPS] = {0, 2, 1, 3, 4, 6, 5, 7};
    QuantizedGroup *group = record;
    int32_t sums[2 * GROUP_STRIPS];
    (void)count;
    group->whole.scale = quantize_run(values, GROUP_COLUMNS, group->values);
    sum_runs(group, STRIP_LINES / 2, 2 * GROUP_STRIPS, sums, group->whole.starts, GROUP_START_CENTRE);
    for (int i = 0; i < GROUP_STRIPS; i++)
        group->whole.sums[i] = (int16_t)(sums[2 * ORDER[i]] + sums[2 * ORDER[i] + 1]);
}
