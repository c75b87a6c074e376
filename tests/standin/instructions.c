// The fragment layout here follows NVIDIA's documents, and owes nothing to tile.h, which it checks.
#include "instructions.h"

#include <string.h>

#include "base/half.h"
#include "fibers.h"

enum { SIDE = 16, COLUMNS = 8, MOST_WORDS = 8, MOST_DEPTH = 32 };

typedef enum { I8, F16, BF16 } Element;

// A's rows or B's columns, as [word, row or column]. A word holds consecutive k, the lowest in its low bits.
typedef uint32_t Packed[MOST_WORDS][SIDE];
typedef float Unpacked[MOST_DEPTH][SIDE];

// Lanes leave their inputs here, and the last one fills the outputs, which each collects before its next instruction.
static uint32_t shuffle_in[WAVE_LANES], shuffle_out[WAVE_LANES];
static Registers a_in[WAVE_LANES], b_in[WAVE_LANES], c_in[WAVE_LANES], d_out[WAVE_LANES];

#define SPECIALISED static inline __attribute__((always_inline))

static void complete_shuffle(int mask) {
    if (mask < 0 || mask >= WAVE_LANES)
        abandon_run("a shuffle's mask of %d leaves the wave", mask);
    memcpy(shuffle_out, shuffle_in, sizeof shuffle_out);
}

uint32_t run_shuffle(uint32_t value, int mask) {
    const int lane = running.thread % WAVE_LANES;
    shuffle_in[lane] = value;
    meet_wave("a shuffle", mask, complete_shuffle);
    return shuffle_out[lane ^ mask];
}

// Lane 4g + t has word t of item g. A's odd registers are 8 rows down, and later registers 4 words on.
SPECIALISED void gather(int words, Packed a, Packed b) {
    for (int g = 0; g < 8; g++) {
        for (int t = 0; t < 4; t++) {
            for (int j = 0; j < words / 2; j++)
                a[t + 4 * (j >> 1)][g + 8 * (j & 1)] = a_in[4 * g + t][j];
            for (int j = 0; j < words / 4; j++)
                b[t + 4 * j][g] = b_in[4 * g + t][j];
        }
    }
}

// Floats hold sums of 32 products of bytes exactly, so one multiplication serves every type.
SPECIALISED void unpack(Packed in, Element element, int words, int items, Unpacked out) {
    const int per_word = element == I8 ? 4 : 2;
    for (int word = 0; word < words; word++) {
        for (int part = 0; part < per_word; part++) {
            for (int item = 0; item < items; item++) {
                const uint32_t bits = in[word][item] >> (32 / per_word * part);
                out[per_word * word + part][item] = element == I8    ? (float)((int32_t)(bits << 24) >> 24)
                                                    : element == F16 ? f16_to_float((uint16_t)bits)
                                                                     : bf16_to_float((uint16_t)bits);
            }
        }
    }
}

typedef float EightFloats __attribute__((vector_size(32), aligned(4), may_alias));

SPECIALISED void multiply(Unpacked a, Unpacked b, int depth, float sums[COLUMNS][SIDE]) {
    for (int row = 0; row < SIDE; row += 8) {
        EightFloats sum[COLUMNS] = {0};
        for (int k = 0; k < depth; k++)
            for (int column = 0; column < COLUMNS; column++)
                sum[column] += *(const EightFloats *)&a[k][row] * b[k][column];
        for (int column = 0; column < COLUMNS; column++)
            *(EightFloats *)&sums[column][row] = sum[column];
    }
}

SPECIALISED void complete(Element element, int depth) {
    typedef float Floats __attribute__((vector_size(16)));
    typedef int32_t Ints __attribute__((vector_size(16)));
    const int words = element == I8 ? depth / 4 : depth / 2;
    Packed packed_a, packed_b;
    gather(words, packed_a, packed_b);
    Unpacked a, b;
    unpack(packed_a, element, words, SIDE, a);
    unpack(packed_b, element, words, COLUMNS, b);
    float sums[COLUMNS][SIDE];
    multiply(a, b, depth, sums);
    for (int lane = 0; lane < WAVE_LANES; lane++) {
        const int g = lane >> 2, t = lane & 3;
        const Floats sum = {sums[2 * t][g], sums[2 * t + 1][g], sums[2 * t][g + 8], sums[2 * t + 1][g + 8]};
        d_out[lane] = element == I8 ? c_in[lane] + (Registers) __builtin_convertvector(sum, Ints)
                                    : (Registers)((Floats)c_in[lane] + sum);
    }
}

static void complete_tile(int instruction) {
    // clang-format off
    switch ((TileInstruction)instruction) {
    case TILE_I8_K16: complete(I8, 16); break;
    case TILE_I8_K32: complete(I8, 32); break;
    case TILE_F16:    complete(F16, 16); break;
    case TILE_BF16:   complete(BF16, 16); break;
    }
    // clang-format on
}

Registers run_tile(TileInstruction instruction, Registers a, Registers b, Registers c) {
    const int lane = running.thread % WAVE_LANES;
    a_in[lane] = a;
    b_in[lane] = b;
    c_in[lane] = c;
    meet_wave("a matrix instruction", (int)instruction, complete_tile);
    return d_out[lane];
}
