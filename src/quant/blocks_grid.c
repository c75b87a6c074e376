// A block is 32 runs of 8 weights. A weight's code is its level in the grid, under a top bit for its sign; in the IQ1
// types that bit says instead which way the whole run is shifted.
#include "quant/blocks_grid.h"

#include <string.h>

#include "quant/grids.h"

enum { RUNS = 32 }; // a strip is four runs

// Field `index` of a string of fields, each `width` bits, which starts at the lowest bit of `bytes`.
static inline unsigned field(const uint8_t *bytes, int width, int index) {
    const int first = width * index, last = first + width - 1;
    return (unsigned)(bytes[first / 8] | bytes[last / 8] << 8) >> first % 8 & ((1U << width) - 1);
}

// The eighth sign is not stored: it makes the number of negative weights even.
static inline unsigned with_parity(unsigned seven_signs) {
    return seven_signs | (unsigned)__builtin_parity(seven_signs) << 7;
}

static inline void put_run(BlockCodes *out, int run, uint64_t levels, unsigned signs, int code_bits) {
    const uint64_t own_bits = signs * 0x0101010101010101ULL & 0x8040201008040201ULL; // byte i keeps bit i
    const uint64_t codes = levels | ((own_bits + 0x7f7f7f7f7f7f7f7fULL) & 0x8080808080808080ULL) >> (8 - code_bits);
    memcpy(out->codes + 8 * run, &codes, sizeof codes);
}

// Every sub-scale is odd, and stored without its lowest bit.
static inline int8_t odd(unsigned stored) {
    return (int8_t)(2 * stored + 1);
}

// Scale, 32 low bytes of points, and 16 bits a strip: 3 high bits for each point, the sub-scale and the shift.
void unpack_iq1_s(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq1;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        const uint8_t *strip = bytes + 34 + run / 4 * 2;
        put_run(out, run, grid[bytes[2 + run] | field(strip, 3, run % 4) << 8], field(strip, 1, 15) * 0xff, 3);
        out->subs[run / 2] = odd(field(strip, 3, 4));
    }
}

// 32 low bytes of points; a nibble a run, with 3 high bits and the shift; four times 16 bits, each with four sub-scales
// and a nibble of the scale.
void unpack_iq1_m(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq1;
    for (int run = 0; run < RUNS; run++) {
        const unsigned nibble = field(bytes + 32, 4, run);
        put_run(out, run, grid[bytes[run] | (nibble & 7) << 8], (nibble >> 3) * 0xff, 3);
    }
    out->scale = 0;
    for (int quarter = 0; quarter < 4; quarter++) {
        const uint8_t *scales = bytes + 48 + 2 * quarter;
        out->scale |= (uint16_t)(field(scales, 4, 3) << 4 * quarter);
        for (int j = 0; j < 4; j++)
            out->subs[4 * quarter + j] = odd(field(scales, 3, j));
    }
}

// Scale, and 8 bytes a strip: four points, four times 7 signs, and the sub-scale.
void unpack_iq2_xxs(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq2_xxs;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        const uint8_t *strip = bytes + 2 + run / 4 * 8;
        put_run(out, run, grid[strip[run % 4]], with_parity(field(strip + 4, 7, run % 4)), 3);
        out->subs[run / 2] = odd(strip[7] >> 4);
    }
}

// Scale, 16 bits a run with its point and 7 signs, and 16 nibbles of sub-scales.
void unpack_iq2_xs(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq2_xs;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        const unsigned both = field(bytes + 2, 16, run);
        put_run(out, run, grid[both & 511], with_parity(both >> 9), 3);
        out->subs[run / 2] = odd(field(bytes + 66, 4, run / 2));
    }
}

// Scale, 32 low bytes of points, 32 bytes of signs, 2 high bits for each point, and 16 nibbles of sub-scales.
void unpack_iq2_s(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq2_s;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        put_run(out, run, grid[bytes[2 + run] | field(bytes + 66, 2, run) << 8], bytes[34 + run], 3);
        out->subs[run / 2] = odd(field(bytes + 74, 4, run / 2));
    }
}

// Scale, 64 points, and 4 bytes a strip: four times 7 signs, and the sub-scale.
void unpack_iq3_xxs(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq3_xxs;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        const uint8_t *points = bytes + 2 + 2 * run, *strip = bytes + 66 + run / 4 * 4;
        put_run(out, run, grid[points[0]] | grid[points[1]] << 32, with_parity(field(strip, 7, run % 4)), 4);
        out->subs[run / 4] = odd(strip[3] >> 4);
    }
}

// Scale, 64 low bytes of points, a high bit for each, 32 bytes of signs, and 8 nibbles of sub-scales.
void unpack_iq3_s(const uint8_t *bytes, BlockCodes *out) {
    const uint64_t *grid = grids()->iq3_s;
    memcpy(&out->scale, bytes, 2);
    for (int run = 0; run < RUNS; run++) {
        uint64_t levels = 0;
        for (int half = 0, point = 2 * run; half < 2; half++, point++)
            levels |= grid[bytes[2 + point] | field(bytes + 66, 1, point) << 8] << 32 * half;
        put_run(out, run, levels, bytes[74 + run], 4);
        out->subs[run / 4] = odd(field(bytes + 106, 4, run / 4));
    }
}
