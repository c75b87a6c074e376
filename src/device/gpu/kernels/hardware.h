// All that kernels know of a GPU, beside the layout of its tiles: each vendor's header defines what is declared here.
// Waves have 32 lanes, and a block's size is fixed when its kernel is compiled.
//
// The vendor's header also defines:
//   KERNEL(threads)   a kernel's attributes
//   SHARED            the storage class of a block's shared memory, which starts undefined
//   UNROLL            a pragma that unrolls the next loop fully
//   TILES_RDNA3, TILES_RDNA4 or TILES_NVIDIA, and that family's matrix instructions, which tile.h wraps
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t Words2 __attribute__((vector_size(8)));
typedef uint32_t Words4 __attribute__((vector_size(16)));
typedef uint32_t Words8 __attribute__((vector_size(32)));
typedef int32_t Ints4 __attribute__((vector_size(16)));
typedef int32_t Ints8 __attribute__((vector_size(32)));
typedef float Floats4 __attribute__((vector_size(16)));
typedef float Floats8 __attribute__((vector_size(32)));

#if defined(__AMDGCN__) || defined(__NVPTX__)
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

INLINE int thread_index(void);
INLINE int block_index(int axis);

// Every thread of the block must reach a barrier, which orders shared memory only.
INLINE void block_barrier(void);

// The value of the lane whose number differs by `mask`. Every lane of the wave must reach it.
INLINE uint32_t shuffle_xor(uint32_t value, int mask);

// The fast functions are within 2 ulp, and give the same bits for the same argument.
INLINE float fast_exp2(float x);
INLINE float fast_log2(float x);
INLINE float fast_rsqrt(float x);

// Narrowing rounds to the nearest, ties to even.
INLINE float half_to_float(uint16_t bits);
INLINE uint16_t float_to_half(float value);

// a × b + c, where a and b fit 24 bits with their signs.
INLINE int32_t multiply_add_24(int32_t a, int32_t b, int32_t c);

// Each byte of `indices`, from 0 to 7, becomes that byte of the table.
INLINE uint32_t look_up_bytes(Words2 table, uint32_t indices);

// Keeps the compiler from moving instructions across this point, where hoisting every load would spill registers.
INLINE void schedule_fence(void);

#if defined(__AMDGCN__)
#include "device/gpu/kernels/hardware_amd.h"
#elif defined(__NVPTX__)
#include "device/gpu/kernels/hardware_nvidia.h"
#else
#include "hardware_host.h" // the tests' stand-in
#endif

// Adds to a counter in shared memory, and gives what it held.
#define SHARED_ADD(counter, amount) __atomic_fetch_add(&(counter), amount, __ATOMIC_RELAXED)
