// PTX for sm_80 and later.
#pragma once

#define KERNEL(threads) __attribute__((nvptx_kernel))
// C has no launch bounds, so cmake/CompileKernels.cmake turns this comment into PTX's directives.
#define BLOCKS_TOGETHER(threads, blocks) __asm__ volatile("// launch bounds %0 %1" ::"n"(threads), "n"(blocks))
#define UNROLL _Pragma("unroll")
#define TILES_NVIDIA

INLINE int thread_index(void) {
    return __nvvm_read_ptx_sreg_tid_x();
}

INLINE int block_index(int axis) {
    return axis == 0   ? __nvvm_read_ptx_sreg_ctaid_x()
           : axis == 1 ? __nvvm_read_ptx_sreg_ctaid_y()
                       : __nvvm_read_ptx_sreg_ctaid_z();
}

INLINE void block_barrier(void) {
    __syncthreads();
}

INLINE void block_barrier_for_memory(void) {
    __syncthreads();
}

INLINE void release_to_card(void) {
    __nvvm_membar_gl();
}

INLINE uint32_t count_arrival(uint32_t *counter, uint32_t last) {
    return __nvvm_atom_inc_gen_ui(counter, last);
}

INLINE void acquire_from_card(void) {
    __nvvm_membar_gl();
}

// The copy goes past the registers.
INLINE Words4 begin_copy(IN_SHARED Words4 *to, const Words4 *from) {
    __nvvm_cp_async_cg_shared_global_16(to, (const __attribute__((address_space(1))) void *)from);
    return (Words4){0};
}

INLINE void end_copy(IN_SHARED Words4 *to, Words4 begun) {
    (void)to, (void)begun;
    __nvvm_cp_async_wait_all();
}

INLINE int uniform(int value) {
    return value;
}

INLINE uint32_t shuffle_xor(uint32_t value, int mask) {
    return (uint32_t)__nvvm_shfl_sync_bfly_i32(0xffffffff, (int)value, mask, 31);
}

INLINE float fast_exp2(float x) {
    return __nvvm_ex2_approx_ftz_f(x);
}

INLINE float fast_log2(float x) {
    return __nvvm_lg2_approx_f(x);
}

INLINE float fast_rsqrt(float x) {
    return __nvvm_rsqrt_approx_f(x);
}

INLINE float fast_reciprocal(float x) {
    return __nvvm_rcp_approx_ftz_f(x);
}

INLINE float half_to_float(uint16_t bits) {
    return __builtin_bit_cast(_Float16, bits);
}

INLINE uint16_t float_to_half(float value) {
    return __builtin_bit_cast(uint16_t, (_Float16)value);
}

INLINE int32_t multiply_add_24(int32_t a, int32_t b, int32_t c) {
    return a * b + c;
}

// The instruction takes its four indices as nibbles, so it is first used to bring them together.
INLINE uint32_t look_up_bytes(Words2 table, uint32_t indices) {
    const int nibbles = __nvvm_prmt((int)(indices | indices >> 4), 0, 0x4420);
    return (uint32_t)__nvvm_prmt((int)table[0], (int)table[1], nibbles);
}

// The driver's assembler does the scheduling, and stops only at a branch. So this is a loop that never repeats.
INLINE void schedule_fence(void) {
    __asm__ volatile("{.reg .pred none; .reg .b32 lanes;"
                     "again: activemask.b32 lanes; setp.eq.b32 none, lanes, 0; @none bra.uni again;}" ::
                         : "memory");
}

// D = A × B + C, with A of 16 rows and B of 8 columns. Volatile, because the whole wave must run each.
#define MMA(shape_and_types, kind, a, b, c)                                                                           \
    __typeof__((c)[0]) d0, d1, d2, d3;                                                                                \
    __asm__ volatile("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};" \
                     : "=" kind(d0), "=" kind(d1), "=" kind(d2), "=" kind(d3)                                         \
                     : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]), kind((c)[0]),    \
                       kind((c)[1]), kind((c)[2]), kind((c)[3]))

INLINE Ints4 mma_i8_k32(Words4 a, Words2 b, Ints4 c) {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "r", a, b, c);
    return (Ints4){d0, d1, d2, d3};
}

INLINE Floats4 mma_f16(Words4 a, Words2 b, Floats4 c) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "f", a, b, c);
    return (Floats4){d0, d1, d2, d3};
}

INLINE Floats4 mma_bf16(Words4 a, Words2 b, Floats4 c) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f", a, b, c);
    return (Floats4){d0, d1, d2, d3};
}

INLINE Ints4 mma_i8_k16(Words2 a, uint32_t b, Ints4 c) {
    int32_t d0, d1, d2, d3;
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%8,%9,%10};"
                     : "=r"(d0), "=r"(d1), "=r"(d2), "=r"(d3)
                     : "r"(a[0]), "r"(a[1]), "r"(b), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]));
    return (Ints4){d0, d1, d2, d3};
}
