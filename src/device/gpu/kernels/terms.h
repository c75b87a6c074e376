// The arithmetic of a matmul, which every schedule shares so that a row's bits do not depend on which one ran. Each
// group of 256 columns gives one float term for a row and an output, computed from zero. The terms are then added in
// order, each times its row's scale.
#pragma once

#include "device/gpu/kernels/weights.h"

// A format is a constant in each compiled copy, so only its own branches are left.
typedef enum {
    FOLDED,       // the group is one integer sum
    SUB_SCALED,   // one integer sum, to which each strip adds its own times its sub-scale; less another for minimums
    STRIP_SCALED, // each strip's integer sum has float scales
    HALVES,
    FLOATS, // which no matrix instruction takes whole
} Arithmetic;

INLINE Arithmetic arithmetic_of(Format format) {
    if (format.layout >= LAYOUT_F16)
        return format.layout == LAYOUT_F32 ? FLOATS : HALVES;
    return format.folds ? FOLDED : scheme_of(format.layout).sub_scales ? SUB_SCALED : STRIP_SCALED;
}

INLINE bool has_integers(Format format) {
    return format.layout < LAYOUT_F16;
}

// A step takes one operand of rows and one of weights. With integers, that is a strip.
INLINE int steps_of(Format format) {
    return GROUP_COLUMNS * MAX(scheme_of(format.layout).bits, 8) / 8 / ITEM_BYTES;
}

// Whether the end of a group needs the sums of its rows' strips.
INLINE bool needs_strip_sums(Format format) {
    return arithmetic_of(format) == SUB_SCALED && scheme_of(format.layout).minimums;
}

// Where a record keeps its rows' scales.
INLINE unsigned scales_offset(Format format) {
    return has_integers(format) ? offsetof(Int8Record, scales) : offsetof(HalfRecord, scales);
}

// A tile's group so far. An arithmetic uses only one of these.
typedef struct {
    IntTile integers;
    FloatTile floats;
} Sums;

// A folded sum is within ±2^22. Added to the bits of this float, it is a float already, and needs no converting.
#define FOLDED_START 0x1.8p23f

INLINE Sums first_sums(Format format) {
    return (Sums){.integers = (int32_t)(format.folds ? float_bits(FOLDED_START) : 0) + (IntTile){0}};
}

// A step of a tile's rows. Only STRIP_SCALED has the floats, and only with minimums the totals.
typedef struct {
    Operand values;
    FloatTile scales, totals;
} RowStep;

// The factors of a lane's outputs in a panel.
typedef struct {
    Scales items[LANE_ITEMS];
} PanelScales;

// One float for each of a tile's rows, spread over a lane's elements. `quads` points to the lane's first row's, in
// either kind of memory.
#define ROW_FACTORS(quads) join_quads((quads)[0], (quads)[LANE_ROWS / 4 - 1])

INLINE FloatTile join_quads(Floats4 low, Floats4 high) {
    return (FloatTile){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

INLINE IntTile add_scaled(Scheme scheme, const PanelScales *scales, int index, IntTile dots, IntTile sums) {
    UNROLLED (i, 8) {
        const Words4 words = scales->items[element_item(i)].words[0];
        const int sub =
            has_six_bit_subs(scheme) ? (uint8_t)(words[index / 4] >> 8 * (index % 4)) : sub_scale(scheme, words, index);
        sums[i] = multiply_add_24(dots[i], sub, sums[i]);
    }
    return sums;
}

INLINE FloatTile add_scaled_strip(Scheme scheme, Lookup lookup, const PanelScales *scales, int strip, RowStep rows,
                                  IntTile dots, FloatTile sums) {
    UNROLLED (i, 8) {
        const Scales *own = &scales->items[element_item(i)];
        const float scale = strip_factor(scheme, lookup, own->words[0], strip) * code_unit(scheme, lookup);
        sums[i] = fused((float)dots[i], scale * rows.scales[i], sums[i]);
        if (scheme.minimums)
            sums[i] = fused(strip_factor(scheme, lookup, own->words[1], strip), rows.totals[i], sums[i]);
    }
    return sums;
}

// For every arithmetic but FLOATS. A strip's own sum starts from `zeros`.
INLINE void add_step(Format format, Lookup lookup, const PanelScales *scales, int step, RowStep rows, Operand weights,
                     IntTile zeros, Sums *sums) {
    const Scheme scheme = scheme_of(format.layout);
    const Arithmetic arithmetic = arithmetic_of(format);
    if (arithmetic == FOLDED)
        sums->integers = tile_i8(rows.values, weights, sums->integers);
    else if (arithmetic == SUB_SCALED && scheme.half_strips)
        UNROLLED (h, 2)
            sums->integers =
                add_scaled(scheme, scales, 2 * step + h, tile_i8_half(rows.values, weights, h, zeros), sums->integers);
    else if (arithmetic == SUB_SCALED)
        sums->integers = add_scaled(scheme, scales, step, tile_i8(rows.values, weights, zeros), sums->integers);
    else if (arithmetic == STRIP_SCALED)
        sums->floats =
            add_scaled_strip(scheme, lookup, scales, step, rows, tile_i8(rows.values, weights, zeros), sums->floats);
    else if (format.layout == LAYOUT_F16)
        sums->floats = tile_f16(rows.values, weights, sums->floats);
    else
        sums->floats = tile_bf16(rows.values, weights, sums->floats);
}

// FLOATS takes four columns at a time.
INLINE float add_quad(Floats4 weights, Floats4 values, float sum) {
    UNROLLED (k, 4)
        sum = fused(weights[k], values[k], sum);
    return sum;
}

// Left alone, the compiler puts off the sums, keeps what they are made from, and spills.
INLINE void settle_sums(Format format, Sums *sums) {
    if (arithmetic_of(format) <= SUB_SCALED)
        SETTLE(sums->integers);
    else
        SETTLE(sums->floats);
}

// The f16 sub-minimums of both halves of strip `PART_WORDS × lane_part() + word`, to meet their sums.
INLINE uint32_t minimums_word(Scheme scheme, const Scales *scales, int word) {
    if (has_six_bit_subs(scheme)) {
        uint32_t pair = 0;
        UNROLLED (part, PARTS)
            pair = part == 0 || part == lane_part() ? scales->words[1][(part * PART_WORDS + word) / 2] : pair;
        return look_up_bytes((Words2){pair}, word % 2 ? 0x03020302 : 0x01000100);
    }
    const int shift = 8 * PART_WORDS * lane_part();
    return pack_halves((float)(uint8_t)(sub_minimums(scheme, scales->words[0], 0) >> shift >> 8 * word),
                       (float)(uint8_t)(sub_minimums(scheme, scales->words[0], 1) >> shift >> 8 * word));
}

// The group's terms. `strip_sums` is read only where they are needed.
INLINE FloatTile terms_of(Format format, Lookup lookup, const PanelScales *scales, Operand strip_sums, Sums sums) {
    const Scheme scheme = scheme_of(format.layout);
    if (arithmetic_of(format) > SUB_SCALED)
        return sums.floats;
    FloatTile terms = {0}, offsets = {0};
    if (needs_strip_sums(format)) {
        Operand minimums = {0};
        UNROLLED (item, LANE_ITEMS)
            UNROLLED (word, PART_WORDS)
                minimums.items[item][word] = minimums_word(scheme, &scales->items[item], word);
        offsets = tile_f16(strip_sums, minimums, offsets);
    }
    UNROLLED (i, 8) {
        const Scales *own = &scales->items[element_item(i)];
        const float sum = (float)sums.integers[i], unit = float_from_bits(own->factors);
        if (format.folds)
            terms[i] = fused(float_from_bits((uint32_t)sums.integers[i]), unit, -FOLDED_START * unit);
        else if (has_six_bit_subs(scheme))
            terms[i] = fused(offsets[i], float_from_bits(own->words[0][3]), sum * float_from_bits(own->words[0][2]));
        else if (scheme.minimums)
            terms[i] = fused(offsets[i], -half_of_word(own->factors, 1), sum * half_of_word(own->factors, 0));
        else
            terms[i] = sum * (half_of_word(own->factors, 0) * code_unit(scheme, lookup));
    }
    return terms;
}

// Without one scale for a row's whole group, its terms are taken times 1.
INLINE bool has_row_scales(Format format) {
    return arithmetic_of(format) != STRIP_SCALED && arithmetic_of(format) != FLOATS;
}

INLINE float add_term(float term, float row_scale, float total) {
    return fused(term, row_scale, total);
}

// Which of a launch's products a block is for. Its number becomes one within that product's run.
INLINE int find_product(const GpuMatmul *matmul, int *block) {
    int index = 0, first = 0;
    UNROLLED (i, GPU_PRODUCTS - 1)
        if (*block >= matmul->ends[i])
            index = i + 1, first = matmul->ends[i];
    *block -= first;
    return index;
}

// The first group of the weights that give a panel of the output. Past the last, they are the last one's.
INLINE const uint8_t *panel_weights(const GpuProduct *product, Layout layout, int expert, int panel) {
    const unsigned panels = DIVIDE_UP((unsigned)product->outputs, PANEL_OUTPUTS),
                   own = MIN((unsigned)panel, panels - 1);
    const unsigned source = product->shortlist
                                ? (unsigned)product->shortlist[own / PAIR_PANELS] * PAIR_PANELS + own % PAIR_PANELS
                                : (unsigned)MAX(expert, 0) * panels + own;
    return product->weights + (size_t)source * (size_t)(product->groups * group_bytes(scheme_of(layout)));
}

// Lanes past the last output take the last one's bias, and store nothing.
INLINE float bias_at(const GpuProduct *product, int column) {
    return product->bias[MIN(column, product->outputs - 1)];
}
