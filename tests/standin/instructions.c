// The fragment layouts here follow the vendors' documents, and owe nothing to tile.h, which they check.
#include "instructions.h"

#include <string.h>

#include "base/half.h"
#include "fibers.h"

enum { SIDE = 16, MOST_WORDS = 8, MOST_DEPTH = 32 };

typedef enum { RDNA3, RDNA4, NVIDIA } Family;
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

// Lane l has all of item l & 15.
SPECIALISED void gather_rdna3(const Registers *lanes, int words, Packed out) {
    Registers difference = {0};
    for (int item = 0; item < SIDE; item++) {
        difference |= lanes[item] ^ lanes[item + SIDE];
        for (int word = 0; word < words; word++)
            out[word][item] = lanes[item][word];
    }
    for (int word = 0; word < words; word++)
        if (difference[word])
            abandon_run("lanes 16 to 31 do not repeat the operand of lanes 0 to 15");
}

// With h = l >> 4, lane l has k = 8h to 8h + 7 of bytes; of halves, 4h to 4h + 3 and then 8 + 4h onwards.
SPECIALISED void gather_rdna4(const Registers *lanes, int words, Packed out) {
    for (int h = 0; h < 2; h++)
        for (int j = 0; j < words / 2; j++)
            for (int item = 0; item < SIDE; item++)
                out[2 * h + (j & 1) + 4 * (j >> 1)][item] = lanes[SIDE * h + item][j];
}

// Lane 4g + t has word t of item g. A's odd registers are 8 rows down, and later registers 4 words on.
SPECIALISED void gather_nvidia(int words, Packed a, Packed b) {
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

// Both outputs are [column, row]. `negatives` counts the products with their sign set, -0 among them.
SPECIALISED void multiply(Unpacked a, Unpacked b, int depth, int columns, float sums[SIDE][SIDE],
                          uint32_t negatives[SIDE][SIDE]) {
    for (int first = 0; first < columns; first += 4) {
        for (int row = 0; row < SIDE; row += 8) {
            EightFloats sum[4] = {0};
            Registers count[4] = {0};
            for (int k = 0; k < depth; k++) {
                for (int i = 0; i < 4; i++) {
                    const EightFloats product = *(const EightFloats *)&a[k][row] * b[k][first + i];
                    sum[i] += product;
                    count[i] += (Registers)product >> 31;
                }
            }
            for (int i = 0; i < 4; i++) {
                *(EightFloats *)&sums[first + i][row] = sum[i];
                memcpy(&negatives[first + i][row], &count[i], sizeof count[i]);
            }
        }
    }
}

// RDNA3's float tile is not an IEEE sum: small integers come out inexact, and 0 times a negative value changes it.
// This imitates that, by up to 3 ulp, without claiming the hardware's bits.
SPECIALISED Registers with_rdna3_fault(Registers bits, Registers negatives) {
    const Registers exponent = bits & 0x7f800000;
    return bits - (negatives & 3 & (Registers)((exponent != 0) & (exponent != 0x7f800000)));
}

SPECIALISED void complete(Family family, Element element, int depth) {
    const int words = element == I8 ? depth / 4 : depth / 2, columns = family == NVIDIA ? 8 : SIDE;
    Packed packed_a, packed_b;
    if (family == RDNA3) {
        gather_rdna3(a_in, words, packed_a);
        gather_rdna3(b_in, words, packed_b);
    } else if (family == RDNA4) {
        gather_rdna4(a_in, words, packed_a);
        gather_rdna4(b_in, words, packed_b);
    } else {
        gather_nvidia(words, packed_a, packed_b);
    }
    Unpacked a, b;
    unpack(packed_a, element, words, SIDE, a);
    unpack(packed_b, element, words, columns, b);
    float sums[SIDE][SIDE];
    uint32_t negatives[SIDE][SIDE];
    multiply(a, b, depth, columns, sums, negatives);

    typedef int32_t EightInts __attribute__((vector_size(32)));
    for (int lane = 0; lane < WAVE_LANES; lane++) {
        const int h = lane >> 4, g = lane >> 2, t = lane & 3;
        EightFloats sum = {0};
        Registers count = {0};
        for (int i = 0; i < (family == NVIDIA ? 4 : 8); i++) {
            const int row = family == RDNA3 ? 2 * i + h : family == RDNA4 ? i + 8 * h : g + 8 * (i >> 1);
            const int column = family == NVIDIA ? 2 * t + (i & 1) : lane & 15;
            sum[i] = sums[column][row];
            count[i] = negatives[column][row];
        }
        if (element == I8) {
            d_out[lane] = c_in[lane] + (Registers) __builtin_convertvector(sum, EightInts);
        } else {
            const Registers total = (Registers)((EightFloats)c_in[lane] + sum);
            d_out[lane] = family == RDNA3 ? with_rdna3_fault(total, count) : total;
        }
    }
}

static void complete_tile(int instruction) {
    // clang-format off
    switch ((TileInstruction)instruction) {
    case RDNA3_I8:      complete(RDNA3, I8, 16); break;
    case RDNA3_F16:     complete(RDNA3, F16, 16); break;
    case RDNA3_BF16:    complete(RDNA3, BF16, 16); break;
    case RDNA4_I8:      complete(RDNA4, I8, 16); break;
    case RDNA4_F16:     complete(RDNA4, F16, 16); break;
    case RDNA4_BF16:    complete(RDNA4, BF16, 16); break;
    case NVIDIA_I8_K16: complete(NVIDIA, I8, 16); break;
    case NVIDIA_I8_K32: complete(NVIDIA, I8, 32); break;
    case NVIDIA_F16:    complete(NVIDIA, F16, 16); break;
    case NVIDIA_BF16:   complete(NVIDIA, BF16, 16); break;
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
