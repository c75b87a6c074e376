// RDNA 3, 3.5 and 4, in wave32.
#pragma once

#define KERNEL(threads) \
    __attribute__((amdgpu_kernel, visibility("protected"), amdgpu_flat_work_group_size(threads, threads)))
#define BLOCKS_TOGETHER(threads, blocks) (void)0
#define UNROLL _Pragma("unroll")

INLINE int thread_index(void) {
    return (int)__builtin_amdgcn_workitem_id_x();
}

INLINE int block_index(int axis) {
    return (int)(axis == 0   ? __builtin_amdgcn_workgroup_id_x()
                 : axis == 1 ? __builtin_amdgcn_workgroup_id_y()
                             : __builtin_amdgcn_workgroup_id_z());
}

INLINE void block_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

INLINE void block_barrier_for_memory(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

INLINE void release_to_card(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
}

INLINE uint32_t count_arrival(uint32_t *counter, uint32_t last) {
    return __builtin_amdgcn_atomic_inc32(counter, last, __ATOMIC_RELAXED, "agent");
}

INLINE void acquire_from_card(void) {
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
}

INLINE Words4 begin_copy(IN_SHARED Words4 *to, const Words4 *from) {
    (void)to;
    return *from;
}

INLINE void end_copy(IN_SHARED Words4 *to, Words4 begun) {
    *to = begun;
}

INLINE int uniform(int value) {
    return __builtin_amdgcn_readfirstlane(value);
}

INLINE uint32_t swap_wave_halves(uint32_t value) {
    value = __builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xfedcba98, true, false);
#if __clang_major__ < 21 // which would sink it, and its input, into a branch that only some lanes take
    __asm__ volatile("" : "+v"(value));
#endif
    return value;
}

// Within 16 lanes this is DPP's row_xmask, which rides on the next instruction. Neither form waits on shared memory.
// `mask` is a power of two, and a constant once loops are unrolled.
INLINE uint32_t shuffle_xor(uint32_t value, int mask) {
#define ROW_XMASK(mask) (uint32_t)__builtin_amdgcn_update_dpp(0, (int)value, 0x160 | (mask), 15, 15, true)
    return mask == 1   ? ROW_XMASK(1)
           : mask == 2 ? ROW_XMASK(2)
           : mask == 4 ? ROW_XMASK(4)
           : mask == 8 ? ROW_XMASK(8)
                       : swap_wave_halves(value);
}

INLINE float fast_exp2(float x) {
    return __builtin_amdgcn_exp2f(x);
}

INLINE float fast_log2(float x) {
    return __builtin_amdgcn_logf(x);
}

INLINE float fast_rsqrt(float x) {
    return __builtin_amdgcn_rsqf(x);
}

INLINE float fast_reciprocal(float x) {
    return __builtin_amdgcn_rcpf(x);
}

INLINE float half_to_float(uint16_t bits) {
    return __builtin_bit_cast(_Float16, bits);
}

INLINE uint16_t float_to_half(float value) {
    return __builtin_bit_cast(uint16_t, (_Float16)value);
}

// The shifts tell the compiler the ranges, and emit nothing. Without them this is a 64-bit multiply, at a quarter rate.
INLINE int32_t multiply_add_24(int32_t a, int32_t b, int32_t c) {
    return ((int32_t)((uint32_t)a << 8) >> 8) * ((int32_t)((uint32_t)b << 8) >> 8) + c;
}

INLINE uint32_t look_up_bytes(Words2 table, uint32_t indices) {
    return __builtin_amdgcn_perm(table[1], table[0], indices);
}

INLINE void schedule_fence(void) {
    __builtin_amdgcn_sched_barrier(0);
}

// D = A × B + C over 16 × 16 × 16, with signed bytes.
#ifdef __GFX12__
#define TILES_RDNA4
typedef Words2 ByteFragment;
typedef Words4 HalfFragment;
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w32_gfx12
#else
#define TILES_RDNA3
typedef Words4 ByteFragment;
typedef Words8 HalfFragment;
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w32
#endif

INLINE Ints8 wmma_i8(ByteFragment a, ByteFragment b, Ints8 c) {
    typedef int32_t Signed __attribute__((vector_size(sizeof a)));
    return WMMA(i32_16x16x16_iu8)(true, (Signed)a, true, (Signed)b, c, false);
}

INLINE Floats8 wmma_f16(HalfFragment a, HalfFragment b, Floats8 c) {
    typedef _Float16 Halves __attribute__((vector_size(sizeof a)));
    return WMMA(f32_16x16x16_f16)((Halves)a, (Halves)b, c);
}

INLINE Floats8 wmma_bf16(HalfFragment a, HalfFragment b, Floats8 c) {
    typedef int16_t Shorts __attribute__((vector_size(sizeof a)));
    return WMMA(f32_16x16x16_bf16)((Shorts)a, (Shorts)b, c);
}
