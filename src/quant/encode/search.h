// Chooses a block's scales. Each lane holds a different block, so this reads as the search for one, and nothing is
// summed across lanes. Every search minimises the weighted squared error.
#pragma once

#include <math.h>

#include "base/sizes.h"
#include "quant/encode/lanes.h"

// The weights that share a scale: a small block, or a sub-block of a K type.
typedef struct {
    const Floats *values, *costs; // [length]; a cost multiplies that value's squared error
    int length;
    int lowest, highest; // codes; the lowest is 0 in a type with minimums, and negative otherwise
} Run;

// A code stands for step × code + base.
typedef struct {
    Floats step, base;
} Grid;

typedef struct {
    Floats least, most;
} Range;

// The best pair of numbers so far.
typedef struct {
    Floats error, first, second;
} Best;

INLINE Best no_best(void) {
    return (Best){splat(INFINITY), splat(0), splat(0)};
}

INLINE void consider(Best *best, Floats error, Floats first, Floats second) {
    const Ints better = error < best->error;
    *best = (Best){choose(better, error, best->error), choose(better, first, best->first),
                   choose(better, second, best->second)};
}

INLINE Run run_at(Run first, int index) {
    first.values += index * first.length;
    first.costs += index * first.length;
    return first;
}

INLINE Range range_of(Run run) {
    Range range = {run.values[0], run.values[0]};
    for (int i = 1; i < run.length; i++)
        range = (Range){minimum(range.least, run.values[i]), maximum(range.most, run.values[i])};
    return range;
}

// The end that is further from zero.
INLINE Floats extreme_of(Range range) {
    return choose(-range.least > range.most, range.least, range.most);
}

INLINE Floats above_base(Run run, Grid grid, int i) {
    return run.lowest ? run.values[i] : run.values[i] - grid.base;
}

INLINE Floats code_of(Run run, Grid grid, Floats per_step, int i) {
    return nearest(above_base(run, grid, i) * per_step, run.lowest, run.highest);
}

INLINE Floats error_of(Run run, Grid grid) {
    const Floats per_step = divide_or_zero(splat(1), grid.step);
    Floats error = {0};
    for (int i = 0; i < run.length; i++) {
        const Floats miss = code_of(run, grid, per_step, i) * grid.step - above_base(run, grid, i);
        error += miss * miss * run.costs[i];
    }
    return error;
}

// Small blocks store their grid as F16, which is as good as free. So each trial grid only proposes codes, and least
// squares gives the grid that suits them. The error is counted from that of all zeros.
INLINE void try_codes_of(Run run, Grid trial, Floats cost, Floats value, Best *best) {
    const Floats per_step = divide_or_zero(splat(1), trial.step);
    Floats code = {0}, code_code = {0}, code_value = {0}; // like `cost` and `value`, sums weighted by the costs
    for (int i = 0; i < run.length; i++) {
        const Floats chosen = code_of(run, trial, per_step, i), weighted = chosen * run.costs[i];
        code += weighted;
        code_code += weighted * chosen;
        code_value += weighted * run.values[i];
    }
    if (run.lowest) {
        const Floats step = divide_or_zero(code_value, code_code);
        consider(best, -step * code_value, step, splat(0));
        return;
    }
    const Floats mean_code = divide_or_zero(code, cost), mean_value = divide_or_zero(value, cost);
    const Floats covariance = code_value - mean_code * value, variance = code_code - mean_code * code;
    // Where one value has nearly all the cost, the variance is lost in rounding.
    const Floats step = choose(variance > code_code * 1e-4f, divide_or_zero(covariance, variance), trial.step);
    consider(best, step * (step * variance - 2 * covariance), step, mean_value - step * mean_code);
}

// Q4_0 and Q5_0. The extreme value is tried near the lowest code. Where costs vary widely, more trials repay their
// time.
INLINE Grid search_centred(Run run, bool thorough) {
    static const float OVERSHOOTS[] = {0, 0.4f, -0.4f, 0.2f, -0.2f, 0.6f, -0.6f, 0.8f, -0.8f, 1, -1, 1.3f, -1.3f, 1.7f};
    const Floats extreme = extreme_of(range_of(run)), unused = {0};
    Best best = no_best();
    for (size_t i = 0; i < (thorough ? COUNT_OF(OVERSHOOTS) : 3); i++) {
        try_codes_of(run, (Grid){.step = extreme / ((float)run.lowest - OVERSHOOTS[i])}, unused, unused, &best);
        if (thorough && i < 5) // and near the highest
            try_codes_of(run, (Grid){.step = extreme / ((float)run.highest + OVERSHOOTS[i])}, unused, unused, &best);
    }
    return (Grid){.step = round_to_f16(best.first)};
}

// Q4_1 and Q5_1. Each end of the range is tried a little inside and outside the grid.
INLINE Grid search_with_base(Run run) {
    const Range range = range_of(run);
    Floats cost = {0}, value = {0};
    for (int i = 0; i < run.length; i++) {
        cost += run.costs[i];
        value += run.costs[i] * run.values[i];
    }
    Best best = no_best();
    for (int below = -2; below <= 2; below++)
        for (int above = -2; above <= 2; above++) {
            const Floats step = (range.most - range.least) / ((float)run.highest + (float)(below + above) / 4);
            try_codes_of(run, (Grid){step, range.least + step * ((float)below / 4)}, cost, value, &best);
        }
    return (Grid){round_to_f16(best.first), round_to_f16(best.second)};
}

// A K type's sub-block has few grids to choose from: whole multiples of the block's two units. Neighbouring ones give
// different codes, so a fitted grid would not survive rounding. These searches try the multiples themselves.
enum { MAX_SUB_SCALE = 63, SUB_BLOCKS = 8, Q6_K_SUB_BLOCKS = 16 };

typedef struct {
    Floats scale, minimum; // the units
    Floats subs[16];       // as in BlockCodes
} Scales;

// Q4_K and Q5_K, whose bases are never above zero.
INLINE void search_k_with_base(Run first, bool thorough, Scales *out) {
    const int reach = thorough ? 5 : 3, depths = thorough ? 4 : 3;
    Range ranges[SUB_BLOCKS];
    Floats widest = {0}, deepest = {0};
    for (int j = 0; j < SUB_BLOCKS; j++) {
        ranges[j] = range_of(run_at(first, j));
        ranges[j].least = minimum(ranges[j].least, splat(0));
        widest = maximum(widest, ranges[j].most - ranges[j].least);
        deepest = maximum(deepest, -ranges[j].least);
    }
    const float steps = (float)first.highest;
    out->scale = round_to_f16(widest / (steps * (MAX_SUB_SCALE - 1)));
    out->minimum = round_to_f16(deepest / (MAX_SUB_SCALE - 1));
    for (int j = 0; j < SUB_BLOCKS; j++) {
        const Floats spanning = divide_or_zero(ranges[j].most - ranges[j].least, out->scale * steps);
        const Floats middle = (ranges[j].least + ranges[j].most) / 2;
        Best best = no_best();
        for (int wider = -reach - 1; wider < reach; wider++) {
            const Floats scale = nearest(spanning + (float)wider, 0, MAX_SUB_SCALE), step = scale * out->scale;
            const Floats centring = divide_or_zero(step * (steps / 2) - middle, out->minimum);
            for (int deeper = -depths; deeper <= depths; deeper++) {
                const Floats depth = nearest(centring + (float)deeper, 0, MAX_SUB_SCALE);
                consider(&best, error_of(run_at(first, j), (Grid){step, -depth * out->minimum}), scale, depth);
            }
        }
        out->subs[j] = best.first;
        out->subs[SUB_BLOCKS + j] = best.second;
    }
}

// With sub-scales and codes chosen, least squares gives the two units that suit them best.
INLINE void refit_units(Run first, Scales *scales) {
    Floats up_up = {0}, up_down = {0}, down_down = {0}, up_miss = {0}, down_miss = {0}; // weighted sums of products
    for (int j = 0; j < SUB_BLOCKS; j++) {
        const Run run = run_at(first, j);
        const Floats down = -scales->subs[SUB_BLOCKS + j];
        const Grid grid = {scales->subs[j] * scales->scale, down * scales->minimum};
        const Floats per_step = divide_or_zero(splat(1), grid.step);
        for (int i = 0; i < run.length; i++) {
            const Floats code = code_of(run, grid, per_step, i), up = code * scales->subs[j];
            const Floats miss = above_base(run, grid, i) - code * grid.step;
            up_up += run.costs[i] * up * up;
            up_down += run.costs[i] * up * down;
            down_down += run.costs[i] * down * down;
            up_miss += run.costs[i] * up * miss;
            down_miss += run.costs[i] * down * miss;
        }
    }
    const Floats determinant = up_up * down_down - up_down * up_down;
    const Floats divisor = choose(determinant > up_up * down_down * 1e-3f, determinant, splat(0));
    scales->scale = round_to_f16(scales->scale + divide_or_zero(up_miss * down_down - down_miss * up_down, divisor));
    scales->minimum = round_to_f16(scales->minimum + divide_or_zero(down_miss * up_up - up_miss * up_down, divisor));
}

// Q6_K. The sign of a sub-scale decides which side of zero has the extra code.
INLINE void search_k_centred(Run first, Scales *out) {
    Floats extremes[Q6_K_SUB_BLOCKS], largest = {0};
    for (int j = 0; j < Q6_K_SUB_BLOCKS; j++) {
        extremes[j] = extreme_of(range_of(run_at(first, j)));
        largest = maximum(largest, magnitude(extremes[j]));
    }
    const float steps = (float)-first.lowest;
    // Rounded up, since so small a unit may be among F16's coarse subnormals. The largest sub-scale has room to grow.
    out->scale = round_to_f16(largest / (steps * (INT8_MAX - 6)) + 0x1p-25f);
    out->minimum = splat(0);
    for (int j = 0; j < Q6_K_SUB_BLOCKS; j++) {
        const Floats spanning = divide_or_zero(magnitude(extremes[j]), out->scale * steps);
        const Floats sign = choose(extremes[j] > 0, splat(-1), splat(1));
        Best best = no_best();
        for (int wider = -2; wider <= 13; wider++) {
            const Floats scale = nearest(spanning + (float)wider, 0, INT8_MAX) * sign;
            consider(&best, error_of(run_at(first, j), (Grid){.step = scale * out->scale}), scale, splat(0));
        }
        out->subs[j] = best.first;
    }
}
