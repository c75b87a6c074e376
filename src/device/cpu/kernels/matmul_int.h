// Quantised weights times int8 activations. Sums within a scale's reach are integers, and so exact; the float terms
// that they give are added in the order of the columns.
//
// With few rows, each tile unfolds the weights in registers. More rows unfold each group once, into the first-level
// cache, and run the same tile over that.
#pragma once

#include <limits.h>

#include "device/cpu/kernels.h"
#include "device/cpu/kernels/dot.h"
#include "device/cpu/kernels/lookup.h"
#include "device/cpu/kernels/prefetch.h"
#include "device/cpu/kernels/quantize.h"

enum { LINE_BYTES = PANEL_ROWS * 4, VECTOR_BYTES = LANES * 4 };

// Without VNNI, two products of 8-bit codes overflow 16 bits, so the two nibbles are multiplied apart.
INLINE int planes_of(Scheme scheme) {
#ifdef HAS_VNNI
    (void)scheme;
    return 1;
#else
    return scheme.bits == 8 ? 2 : 1;
#endif
}

// How many lines go into one Dot: as many as share a scale and, without VNNI, fit 16 bits. A line adds two products
// to each half, so 8 lines fit codes within ±16, and 4 lines fit ±32.
INLINE int lines_per_dot(Scheme scheme) {
#ifndef HAS_VNNI
    if (scheme.bits == 5 && scheme.minimums)
        return STRIP_LINES / 2;
#endif
    return scheme.half_strips ? STRIP_LINES / 2 : STRIP_LINES;
}

// The line of 6 bits that is spread over the top bits of three.
INLINE Words gather_fourth_line(const uint8_t *at) {
    return (load_words(at) >> 6 & 0x03030303) | (load_words(at + LINE_BYTES) >> 4 & 0x0c0c0c0c) |
           (load_words(at + 2 * LINE_BYTES) >> 2 & 0x30303030);
}

// One vector of a line's byte codes, from a strip as layout.h describes it.
INLINE Words unfold_line(int bits, const uint8_t *strip, int line, int vector) {
    const uint8_t *at = strip + vector * VECTOR_BYTES;
    if (bits == 8)
        return load_words(at + line * LINE_BYTES);
    if (bits == 6) {
        at += line / 4 * 3 * LINE_BYTES;
        return line % 4 < 3 ? load_words(at + line % 4 * LINE_BYTES) & 0x3f3f3f3f : gather_fourth_line(at);
    }
    if (bits == 3)
        return (line < 6 ? load_words(at + line / 2 * LINE_BYTES) : gather_fourth_line(at)) >> line % 2 * 3 &
               0x07070707;
    if (bits == 2)
        return load_words(at + line / 4 * LINE_BYTES) >> line % 4 * 2 & 0x03030303;
    const Words nibbles = load_words(at + line / 2 * LINE_BYTES) >> line % 2 * 4 & 0x0f0f0f0f;
    if (bits == 4)
        return nibbles;
    const Words fifth_bits = load_words(at + 4 * LINE_BYTES);
    return nibbles | ((line < 4 ? fifth_bits << (4 - line) : fifth_bits >> (line - 4)) & 0x10101010);
}

// One group of one panel, with its header widened for use.
typedef struct {
    int strips;
    const uint8_t *packed;                                    // the first strip
    const uint8_t *ahead;                                     // what the tile prefetches
    Destination destination;                                  // set for the last group
    Words table;                                              // if codes are indices
    Floats scales[GROUP_STRIPS][PANEL_VECTORS];               // only the first, with sub-scales
    Floats minimums[GROUP_STRIPS][PANEL_VECTORS];             // only the first, with sub-scales
    Words sub_scales[2 * GROUP_STRIPS][PANEL_VECTORS];        // as factors for dot_widen
    Words sub_minimums[2 * GROUP_STRIPS][PANEL_VECTORS];      // as factors for half strips; else 16-bit pairs
    Words codes[GROUP_STRIPS][2][STRIP_LINES][PANEL_VECTORS]; // by plane; only after unfold_group
} Group;

INLINE void read_sub_scales(Scheme scheme, const uint8_t *lines, int vector, Group *group) {
    UNROLLED (line, sub_scale_lines(scheme)) {
        const Words bytes = unfold_line(sub_scale_bits(scheme), lines, line, vector);
        if (scheme.minimums && scheme.half_strips) {
            UNROLLED (byte, 4) {
                group->sub_scales[4 * line + byte][vector] = dot_factor((Ints)(bytes >> 8 * byte & 15));
                group->sub_minimums[4 * line + byte][vector] = dot_factor((Ints)(bytes >> (8 * byte + 4) & 15));
            }
        } else if (scheme.minimums && line >= 2) {
            group->sub_minimums[2 * line - 4][vector] = bytes & 0x00ff00ff;
            group->sub_minimums[2 * line - 3][vector] = bytes >> 8 & 0x00ff00ff;
        } else {
            UNROLLED (byte, 4) {
                group->sub_scales[4 * line + byte][vector] = dot_factor((Ints)(bytes << (24 - 8 * byte)) >> 24);
            }
        }
    }
}

INLINE void read_header(Scheme scheme, const uint8_t *header, int strips, const Lookup *lookup, Group *group) {
    const int count = scheme.sub_scales ? 1 : strips;
    const uint8_t *minimums = header + count * PANEL_ROWS * 2;
    prefetch_stream(header, header_bytes(scheme, GROUP_STRIPS) * PANEL_ROWS);
    group->strips = strips;
    group->packed = header + header_bytes(scheme, strips) * PANEL_ROWS;
    if (scheme.indexed)
        group->table = lookup->table;
    UNROLLED (v, PANEL_VECTORS) {
        for (int i = 0; i < count; i++) {
            const uint8_t *scales = header + (i * PANEL_ROWS + v * LANES) * 2;
            group->scales[i][v] = scheme.indexed ? load_lookup_scales(lookup, scales) : load_f16(scales);
            if (scheme.minimums)
                group->minimums[i][v] = load_f16(minimums + (i * PANEL_ROWS + v * LANES) * 2);
        }
        if (scheme.sub_scales)
            read_sub_scales(scheme, minimums + (scheme.minimums ? PANEL_ROWS * 2 : 0), v, group);
    }
}

INLINE const uint8_t *packed_strip(Scheme scheme, const Group *group, int strip) {
    return group->packed + strip * scheme.bits * LINE_BYTES;
}

INLINE Words unfold_plane(Scheme scheme, const Group *group, const uint8_t *strip, int plane, int line, int vector) {
    const Words codes = unfold_line(scheme.bits, strip, line, vector);
    if (scheme.indexed)
        return look_up_bytes(group->table, codes);
    return planes_of(scheme) == 1 ? codes : codes >> 4 * plane & 0x0f0f0f0f;
}

INLINE void unfold_group(Scheme scheme, Group *group) {
    for (int strip = 0; strip < group->strips; strip++) {
        const uint8_t *packed = packed_strip(scheme, group, strip);
        UNROLLED (line, STRIP_LINES) {
            UNROLLED (cell, planes_of(scheme) * PANEL_VECTORS) {
                const int plane = cell / PANEL_VECTORS, v = cell % PANEL_VECTORS;
                group->codes[strip][plane][line][v] = unfold_plane(scheme, group, packed, plane, line, v);
            }
        }
    }
}

// What is constant in one compiled copy of the tile.
typedef struct {
    Scheme scheme;
    int rows;
    bool unfolded;
    int fetchers; // how many tiles share the prefetching of the next group; 0 for a tile that is alone
} Tile;

INLINE int group_bytes(Scheme scheme) {
    return (int)packed_bytes(scheme, GROUP_STRIPS) * PANEL_ROWS;
}

INLINE void prefetch_for_strip(Tile tile, const Group *group, int strip) {
    if (tile.fetchers) {
        const int bytes = group_bytes(tile.scheme) / tile.fetchers / GROUP_STRIPS;
        prefetch_next(group->ahead + strip * bytes, bytes);
    } else {
        prefetch_stream(packed_strip(tile.scheme, group, strip), tile.scheme.bits * LINE_BYTES);
    }
}

#define EACH_CELL(tile, r, v) \
    UNROLLED (r, (tile).rows) \
        UNROLLED (v, PANEL_VECTORS)

// For centred codes, minus the centre times the values. Of two planes, the high one carries the centre.
INLINE Dot dot_start(Scheme scheme, const QuantizedGroup *input, int strip, int plane, int first_line) {
    if (scheme.minimums || plane < planes_of(scheme) - 1)
        return (Dot){0};
    const int centre = scheme.indexed ? LOOKUP_CENTRE : 1 << (scheme.bits / planes_of(scheme) - 1);
    if (!scheme.sub_scales)
        return dot_times(splat_word(&input->strips.starts[strip]), centre / STRIP_START_CENTRE);
    const int32_t *starts = &input->whole.starts[2 * strip];
    return dot_times(scheme.half_strips ? splat_word(starts + first_line / 4)
                                        : dot_plus(splat_word(starts), splat_word(starts + 1)),
                     centre / GROUP_START_CENTRE);
}

// Adds one strip's products, times their sub-scales, to `sums`. Those are unsigned because a row of padding may wrap.
INLINE void sum_strip(Tile tile, const Group *group, const QuantizedGroup *input, int strip,
                      Words sums[TILE_ROWS][PANEL_VECTORS]) {
    const Scheme scheme = tile.scheme;
    const int depth = lines_per_dot(scheme), parts = STRIP_LINES / depth;
    prefetch_for_strip(tile, group, strip);
    UNROLLED (pass, planes_of(scheme) * parts) {
        const int plane = pass / parts, first_line = pass % parts * depth;
        Dot dots[TILE_ROWS][PANEL_VECTORS];
        EACH_CELL(tile, r, v) {
            dots[r][v] = dot_start(scheme, &input[r], strip, plane, first_line);
        }
        UNROLLED (i, depth) {
            const int line = first_line + i;
            Words codes[PANEL_VECTORS];
            UNROLLED (v, PANEL_VECTORS) {
                codes[v] = tile.unfolded
                               ? group->codes[strip][plane][line][v]
                               : unfold_plane(scheme, group, packed_strip(scheme, group, strip), plane, line, v);
            }
            EACH_CELL(tile, r, v) {
                dots[r][v] = dot_add(dots[r][v], codes[v], splat_word(input[r].values + strip * 32 + line * 4));
            }
        }
        const int sub_block = scheme.half_strips ? 2 * strip + pass : strip;
        EACH_CELL(tile, r, v) {
            sums[r][v] += (Words)dot_widen(dots[r][v], scheme.sub_scales ? group->sub_scales[sub_block][v]
                                                                         : dot_factor((1 << 4 * plane) + (Ints){0}));
        }
        FORGET_LOADS(); // or the next plane reuses this one's values, through the stack
    }
}

// Each sub-minimum times the sum of its values. A half strip's sum is already there, scaled, as its start.
INLINE Floats sum_minimums(Scheme scheme, const Group *group, const QuantizedGroup *input, int vector) {
    Ints sum = {0};
    if (scheme.half_strips) {
        UNROLLED (half, 2 * GROUP_STRIPS) {
            sum += dot_widen(splat_word(&input->whole.starts[half]), group->sub_minimums[half][vector]);
        }
        return to_floats(sum) * (-1.0f / GROUP_START_CENTRE);
    }
    UNROLLED (pair, GROUP_STRIPS / 2) {
        sum += dot_short_pairs(group->sub_minimums[pair][vector], splat_word(&input->whole.sums[2 * pair]));
    }
    return to_floats(sum);
}

// With sub-scales, the whole group is one integer sum, less another for the minimums.
INLINE void tile_by_group(Tile tile, const Group *group, const QuantizedGroup *input,
                          Floats products[][PANEL_VECTORS]) {
    Words sums[TILE_ROWS][PANEL_VECTORS];
    EACH_CELL(tile, r, v) {
        sums[r][v] = (Words){0};
    }
    for (int strip = 0; strip < GROUP_STRIPS; strip++)
        sum_strip(tile, group, input, strip, sums);
    EACH_CELL(tile, r, v) {
        Floats term = to_floats((Ints)sums[r][v]) * group->scales[0][v];
        if (tile.scheme.minimums)
            term = multiply_add(-sum_minimums(tile.scheme, group, &input[r], v), group->minimums[0][v], term);
        products[r][v] = multiply_add(term, splat(input[r].whole.scale), products[r][v]);
    }
}

INLINE void tile_by_strip(Tile tile, const Group *group, const QuantizedGroup *input,
                          Floats products[][PANEL_VECTORS]) {
    for (int strip = 0; strip < group->strips; strip++) {
        Words sums[TILE_ROWS][PANEL_VECTORS];
        EACH_CELL(tile, r, v) {
            sums[r][v] = (Words){0};
        }
        sum_strip(tile, group, input, strip, sums);
        EACH_CELL(tile, r, v) {
            const Floats scale = group->scales[strip][v] * input[r].strips.scales[strip];
            Floats product = multiply_add(to_floats((Ints)sums[r][v]), scale, products[r][v]);
            if (tile.scheme.minimums)
                product = multiply_add(group->minimums[strip][v], splat(input[r].strips.totals[strip]), product);
            products[r][v] = product;
        }
    }
}

INLINE void run_tile(Tile tile, const Group *group, const QuantizedGroup *input, Floats products[][PANEL_VECTORS]) {
    if (tile.scheme.sub_scales)
        tile_by_group(tile, group, input, products);
    else
        tile_by_strip(tile, group, input, products);
}

// The tiles after the fetchers aim at what they are reading, which costs less than a branch.
INLINE void run_tiles(Tile tile, Group *group, const QuantizedGroup *input, int rows,
                      Floats products[][PANEL_VECTORS]) {
    const int bytes = group_bytes(tile.scheme);
    const uint8_t *cached = tile.unfolded ? (const uint8_t *)group->codes : group->packed;
    for (int i = 0; i * TILE_ROWS < rows; i++) {
        group->ahead = i < tile.fetchers ? group->packed + bytes + i * bytes / tile.fetchers : cached;
        prefetch_destination(group->destination, i * TILE_ROWS);
        run_tile(tile, group, input + i * TILE_ROWS, products + i * TILE_ROWS);
    }
}

// Up to this many rows, storing the unfolded codes costs more than unfolding them again.
INLINE int most_rows_in_registers(Scheme scheme) {
    if (scheme.bits == 8 && planes_of(scheme) == 1)
        return INT_MAX;
    return scheme.bits == 4 && !scheme.indexed ? 8 * TILE_ROWS : 2 * TILE_ROWS;
}

INLINE void multiply_group(Scheme scheme, Group *group, const QuantizedGroup *input, int rows,
                           Floats products[][PANEL_VECTORS]) {
    if (rows == 1) {
        run_tile((Tile){scheme, .rows = 1}, group, input, products);
    } else if (rows == 2) {
        run_tile((Tile){scheme, .rows = 2}, group, input, products);
    } else if (rows <= TILE_ROWS) {
        run_tile((Tile){scheme, .rows = TILE_ROWS}, group, input, products);
    } else if (rows <= most_rows_in_registers(scheme)) {
        run_tiles((Tile){scheme, TILE_ROWS, .fetchers = 2}, group, input, rows, products);
    } else {
        unfold_group(scheme, group);
        run_tiles((Tile){scheme, TILE_ROWS, .unfolded = true, .fetchers = 3}, group, input, rows, products);
    }
}

INLINE void multiply_integers(Scheme scheme, const Panel *panel) {
    Floats(*products)[PANEL_VECTORS] = (void *)panel->products;
    const uint8_t *weights = panel->weights, *records = panel->input;
    const int rows = panel->rows;
    Lookup lookups[MAX_DIGITS];
    const int digits = scheme.indexed ? make_lookups(panel->palette, lookups) : 1;
    Group group;
    memset(products, 0, sizeof *products * ROUND_UP(rows, TILE_ROWS));
    for (int strip = 0; strip < panel->strips; strip += GROUP_STRIPS) {
        group.destination = strip + GROUP_STRIPS < panel->strips ? (Destination){0} : panel->destination;
        for (int digit = 0; digit < digits; digit++) {
            read_header(scheme, weights, MIN(GROUP_STRIPS, panel->strips - strip), &lookups[digit], &group);
            multiply_group(scheme, &group, (const void *)records, rows, products);
        }
        weights += group_bytes(scheme);
        records += panel->group_stride;
    }
}

#define DEFINE_KERNEL(name)                                 \
    static void multiply_##name(const Panel *panel) {       \
        multiply_integers(scheme_of(LAYOUT_##name), panel); \
    }
EACH_INTEGER_LAYOUT(DEFINE_KERNEL)

static void add_integer_matmuls(CpuKernels *kernels) {
#define ADD_KERNEL(name)                                                               \
    kernels->matmul[LAYOUT_##name].input =                                             \
        scheme_of(LAYOUT_##name).sub_scales ? INPUT_GROUP_SCALED : INPUT_STRIP_SCALED; \
    kernels->matmul[LAYOUT_##name].multiply = multiply_##name;
    EACH_INTEGER_LAYOUT(ADD_KERNEL)
    kernels->prepare_input[INPUT_STRIP_SCALED] = quantize_by_strip;
    kernels->prepare_input[INPUT_GROUP_SCALED] = quantize_by_group;
}
