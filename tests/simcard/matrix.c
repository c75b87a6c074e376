// WMMA: D = A × B + C, over 16 × 16 × 16. The layouts are those of AMD's guides and of its matrix instruction
// calculator, and owe nothing to the kernels' tile.h, which they check.
#include <string.h>

#include "base/half.h"
#include "report.h"
#include "wave.h"

enum { SIDE = 16 };

typedef enum { UNSIGNED_BYTES, SIGNED_BYTES, F16, BF16 } Element;

// An item is a row of A or a column of B.
typedef struct {
    _Alignas(64) float values[SIDE][SIDE]; // [k, item]; floats hold these sums of bytes exactly
    uint32_t signs[SIDE];                  // a bit for each k
} Matrix;

// With h = lane / 16, a lane has part of item lane % 16. On RDNA3 that is all of it. On RDNA4 it is bytes 8h to 8h + 7,
// or halves 4h to 4h + 3 and then the four from 8 + 4h.
static const uint32_t *word_of_items(const uint32_t (*registers)[LANES], int word, bool is_rdna4) {
    if (is_rdna4)
        return registers[word % 2 + word / 4 * 2] + SIDE * (word / 2 % 2);
    if (memcmp(registers[word], registers[word] + SIDE, sizeof(uint32_t) * SIDE) != 0)
        report("lanes 16 to 31 do not repeat the matrix of lanes 0 to 15");
    return registers[word];
}

static inline __attribute__((always_inline)) void unpack_as(Element element, const uint32_t (*registers)[LANES],
                                                            bool is_rdna4, Matrix *restrict out) {
    const int per_word = element >= F16 ? 2 : 4;
    memset(out->signs, 0, sizeof out->signs);
    for (int word = 0; word < SIDE / per_word; word++) {
        const uint32_t *items = word_of_items(registers, word, is_rdna4);
        for (int part = 0, k = word * per_word; part < per_word; part++, k++) {
#pragma omp simd
            for (int item = 0; item < SIDE; item++) {
                const uint32_t bits = items[item] >> 32 / per_word * part;
                out->values[k][item] = element == UNSIGNED_BYTES ? (float)(int32_t)(bits & 0xff)
                                       : element == SIGNED_BYTES ? (float)((int32_t)(bits << 24) >> 24)
                                       : element == F16          ? f16_to_float((uint16_t)bits)
                                                                 : float_from_bits(bits << 16);
                out->signs[item] |= element >= F16 ? (bits >> 15 & 1) << k : 0;
            }
        }
    }
}

static void unpack(const Registers *registers, const Instruction *in, int source, bool is_rdna4, Matrix *out) {
    const uint32_t (*first)[LANES] = &registers->v[in->operands[source].number - FIRST_VGPR];
    if (strstr(in->opcode->name, "_f32_"))
        strstr(in->opcode->name, "bf16") ? unpack_as(BF16, first, is_rdna4, out) : unpack_as(F16, first, is_rdna4, out);
    else if (in->fields[FIELD_NEG] >> source & 1)
        unpack_as(SIGNED_BYTES, first, is_rdna4, out);
    else
        unpack_as(UNSIGNED_BYTES, first, is_rdna4, out);
}

// RDNA3's float sum is not IEEE's: small integers come out inexact, and 0 times a negative value changes it. This
// imitates that, by up to 3 ulp, without claiming the hardware's bits.
static inline uint32_t with_rdna3_error(uint32_t bits, uint32_t negative_products) {
    const uint32_t exponent = bits & 0x7f800000;
    return exponent && exponent != 0x7f800000 ? bits - (__builtin_popcount(negative_products) & 3) : bits;
}

void multiply_matrices(Registers *registers, const Instruction *in, bool is_rdna4) {
    const bool is_float = strstr(in->opcode->name, "_f32_");
    if (registers->s[EXEC] != ~0U)
        report("a matrix instruction runs with some lanes off");
    if (is_float && (in->fields[FIELD_NEG] || in->fields[FIELD_NEG_HI]))
        report("negated matrices are not simulated");
    Matrix a, b;
    unpack(registers, in, 0, is_rdna4, &a);
    unpack(registers, in, 1, is_rdna4, &b);
    typedef float Row __attribute__((vector_size(sizeof(float) * SIDE), may_alias));
    Row sums[SIDE];
    for (int first = 0; first < SIDE; first += 8) {
        Row some[8] = {0};
        for (int k = 0; k < SIDE; k++)
            for (int row = 0; row < 8; row++)
                some[row] += a.values[k][first + row] * *(const Row *)b.values[k];
        memcpy(&sums[first], some, sizeof some);
    }

    // Register i has two rows of C and D, one in each half of the wave.
    const Operand *c = &in->operands[2];
    _Alignas(64) uint32_t d[8][LANES];
    for (int i = 0; i < 8; i++) {
        const uint32_t *addends = c->number < 0 ? c->lanes : registers->v[c->number - FIRST_VGPR + i];
        for (int h = 0; h < 2; h++) {
            const int row = is_rdna4 ? i + 8 * h : 2 * i + h;
            const float *sum = (const float *)&sums[row];
#pragma omp simd
            for (int column = 0; column < SIDE; column++) {
                const uint32_t addend = addends[SIDE * h + column];
                const uint32_t total = float_bits(float_from_bits(addend) + sum[column]);
                d[i][SIDE * h + column] = !is_float
                                              ? addend + (uint32_t)(int32_t)sum[column]
                                              : with_rdna3_error(total, is_rdna4 ? 0 : a.signs[row] ^ b.signs[column]);
            }
        }
    }
    memcpy(registers->v[in->operands[3].number - FIRST_VGPR], d, sizeof d);
}
