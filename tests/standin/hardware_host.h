// What kernels know of a GPU, on the host. The build defines TILES_RDNA3, TILES_RDNA4 or TILES_NVIDIA.
#pragma once

#include <math.h>

#include "base/half.h"
#include "fibers.h"
#include "instructions.h"

#define KERNEL(threads) static
#define UNROLL

// A layout's shared arrays lie together, so that they can be spoilt between blocks.
#if defined(TILES_RDNA3)
#define SHARED_SECTION "standin_shared_rdna3"
#elif defined(TILES_RDNA4)
#define SHARED_SECTION "standin_shared_rdna4"
#else
#define SHARED_SECTION "standin_shared_nvidia"
#endif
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

#define TWO_REGISTERS(x) ((Registers){(x)[0], (x)[1]})
#define FOUR_REGISTERS(x) ((Registers){(x)[0], (x)[1], (x)[2], (x)[3]})

#if defined(TILES_RDNA3)
typedef Words4 ByteFragment;
typedef Words8 HalfFragment;

INLINE Ints8 wmma_i8(ByteFragment a, ByteFragment b, Ints8 c) {
    return (Ints8)run_tile(RDNA3_I8, FOUR_REGISTERS(a), FOUR_REGISTERS(b), (Registers)c);
}

INLINE Floats8 wmma_f16(HalfFragment a, HalfFragment b, Floats8 c) {
    return (Floats8)run_tile(RDNA3_F16, a, b, (Registers)c);
}

INLINE Floats8 wmma_bf16(HalfFragment a, HalfFragment b, Floats8 c) {
    return (Floats8)run_tile(RDNA3_BF16, a, b, (Registers)c);
}

#elif defined(TILES_RDNA4)
typedef Words2 ByteFragment;
typedef Words4 HalfFragment;

INLINE Ints8 wmma_i8(ByteFragment a, ByteFragment b, Ints8 c) {
    return (Ints8)run_tile(RDNA4_I8, TWO_REGISTERS(a), TWO_REGISTERS(b), (Registers)c);
}

INLINE Floats8 wmma_f16(HalfFragment a, HalfFragment b, Floats8 c) {
    return (Floats8)run_tile(RDNA4_F16, FOUR_REGISTERS(a), FOUR_REGISTERS(b), (Registers)c);
}

INLINE Floats8 wmma_bf16(HalfFragment a, HalfFragment b, Floats8 c) {
    return (Floats8)run_tile(RDNA4_BF16, FOUR_REGISTERS(a), FOUR_REGISTERS(b), (Registers)c);
}

#else
INLINE Words4 run_mma(TileInstruction instruction, Words4 a, Words2 b, Words4 c) {
    const Registers d = run_tile(instruction, FOUR_REGISTERS(a), TWO_REGISTERS(b), FOUR_REGISTERS(c));
    return (Words4){d[0], d[1], d[2], d[3]};
}

INLINE Ints4 mma_i8_k32(Words4 a, Words2 b, Ints4 c) {
    return (Ints4)run_mma(NVIDIA_I8_K32, a, b, (Words4)c);
}

INLINE Ints4 mma_i8_k16(Words2 a, uint32_t b, Ints4 c) {
    return (Ints4)run_mma(NVIDIA_I8_K16, (Words4){a[0], a[1]}, (Words2){b}, (Words4)c);
}

INLINE Floats4 mma_f16(Words4 a, Words2 b, Floats4 c) {
    return (Floats4)run_mma(NVIDIA_F16, a, b, (Words4)c);
}

INLINE Floats4 mma_bf16(Words4 a, Words2 b, Floats4 c) {
    return (Floats4)run_mma(NVIDIA_BF16, a, b, (Words4)c);
}
#endif
