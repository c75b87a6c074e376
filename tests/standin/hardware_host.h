// What kernels know of a GPU, on the host.
#pragma once

#include <math.h>

#include "base/half.h"
#include "fibers.h"
#include "instructions.h"

#define KERNEL(threads) static
#define BLOCKS_TOGETHER(threads, blocks) (void)0
#define UNROLL
#define TILES_NVIDIA

// Shared arrays lie together, so that they can be spoilt between blocks.
#define SHARED_SECTION "standin_shared"
#define SHARED static __attribute__((section(SHARED_SECTION)))

INLINE int thread_index(void) {
    ASSUME(running.thread >= 0);
    return running.thread;
}

INLINE int block_index(int axis) {
    return running.block[axis];
}

INLINE void block_barrier(void) {
    meet_block();
}

INLINE void block_barrier_for_memory(void) {
    meet_block();
}

// Blocks run one after another, so there is nothing to order.
INLINE void release_to_card(void) {
}

INLINE uint32_t count_arrival(uint32_t *counter, uint32_t last) {
    const uint32_t before = *counter;
    *counter = before >= last ? 0 : before + 1;
    return before;
}

INLINE void acquire_from_card(void) {
}

// As on NVIDIA, what the target held is lost at once.
INLINE Words4 begin_copy(Words4 *to, const Words4 *from) {
    *to = ~(Words4){0};
    return *from;
}

INLINE void end_copy(Words4 *to, Words4 begun) {
    *to = begun;
}

INLINE int uniform(int value) {
    return value;
}

INLINE uint32_t shuffle_xor(uint32_t value, int mask) {
    return run_shuffle(value, mask);
}

INLINE float without_subnormals(float x) {
    return float_bits(x) & 0x7f800000 ? x : copysignf(0, x);
}

// Not the C library's bits, though powers of two stay exact.
INLINE float approximately(float x) {
    return without_subnormals(float_from_bits(float_bits(x) & ~1U));
}

INLINE float fast_exp2(float x) {
    return approximately(exp2f(x));
}

INLINE float fast_log2(float x) {
    return approximately(log2f(without_subnormals(x)));
}

INLINE float fast_rsqrt(float x) {
    return approximately((float)(1 / sqrt((double)without_subnormals(x))));
}

INLINE float fast_reciprocal(float x) {
    return approximately(1 / without_subnormals(x));
}

INLINE float half_to_float(uint16_t bits) {
    return f16_to_float(bits);
}

INLINE uint16_t float_to_half(float value) {
    return float_to_f16(value);
}

INLINE int32_t multiply_add_24(int32_t a, int32_t b, int32_t c) {
    const int64_t product = (int64_t)((int32_t)((uint32_t)a << 8) >> 8) * ((int32_t)((uint32_t)b << 8) >> 8);
    return (int32_t)(product + c);
}

// A larger index means something else to each vendor, and here gives a byte that is in no table.
INLINE uint32_t look_up_bytes(Words2 table, uint32_t indices) {
    const uint64_t entries = table[0] | (uint64_t)table[1] << 32;
    uint32_t bytes = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        const uint8_t index = (uint8_t)(indices >> shift);
        bytes |= (uint32_t)(uint8_t)(index < 8 ? entries >> 8 * index : 0x80) << shift;
    }
    return bytes;
}

INLINE void schedule_fence(void) {
}

INLINE Ints4 mma_i8_k32(Words4 a, Words2 b, Ints4 c) {
    return (Ints4)run_tile(TILE_I8_K32, a, (Words4){b[0], b[1]}, (Words4)c);
}

INLINE Ints4 mma_i8_k16(Words2 a, uint32_t b, Ints4 c) {
    return (Ints4)run_tile(TILE_I8_K16, (Words4){a[0], a[1]}, (Words4){b}, (Words4)c);
}

INLINE Floats4 mma_f16(Words4 a, Words2 b, Floats4 c) {
    return (Floats4)run_tile(TILE_F16, a, (Words4){b[0], b[1]}, (Words4)c);
}

INLINE Floats4 mma_bf16(Words4 a, Words2 b, Floats4 c) {
    return (Floats4)run_tile(TILE_BF16, a, (Words4){b[0], b[1]}, (Words4)c);
}
