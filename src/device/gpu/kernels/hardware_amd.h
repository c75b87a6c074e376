// RDNA 3, 3.5 and 4, in wave32.
#pragma once

#define KERNEL(threads) \
    __attribute__((amdgpu_kernel, visibility("protected"), amdgpu_flat_work_group_size(threads, threads)))
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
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

INLINE uint32_t shuffle_xor(uint32_t value, int mask) {
    return (uint32_t)__builtin_amdgcn_ds_bpermute((thread_index() % 32 ^ mask) << 2, (int)value);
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
