// All that kernels know of a GPU, beside the layout of its tiles: each vendor's header defines what is declared here.
// Waves have 32 lanes, and a block's size is fixed when its kernel is compiled.
//
// The vendor's header also defines:
//   KERNEL(threads)                    a kernel's attributes
//   BLOCKS_TOGETHER(threads, blocks)   a first statement, by which a kernel leaves registers for so many on one core
//   UNROLL                             a pragma that unrolls the next loop fully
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

// SHARED is the storage class of a block's shared memory, which starts undefined, and IN_SHARED qualifies pointers to
// it.
#if defined(__AMDGCN__) || defined(__NVPTX__)
#define INLINE static inline __attribute__((always_inline))
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define IN_SHARED __attribute__((address_space(3)))
#else
#define INLINE static inline
#define IN_SHARED
#endif

INLINE int thread_index(void);
INLINE int block_index(int axis);

// Every thread of the block must reach a barrier, which orders shared memory only.
INLINE void block_barrier(void);

// A barrier that also orders the block's own accesses to global memory.
INLINE void block_barrier_for_memory(void);

// What a thread did before it released, and its block then counted an arrival, is seen by a thread that acquires after
// its own block has counted a later one. Counting gives what the counter held, and takes it from `last` back to 0.
INLINE void release_to_card(void);
INLINE uint32_t count_arrival(uint32_t *counter, uint32_t last);
INLINE void acquire_from_card(void);

// A copy of 16 bytes to shared memory, with other work between its two calls. The target is undefined from the first
// until a barrier after the second, which takes what the first gave.
INLINE Words4 begin_copy(IN_SHARED Words4 *to, const Words4 *from);
INLINE void end_copy(IN_SHARED Words4 *to, Words4 begun);

// A value that is the same in every lane. Saying so lets what follows from it go in scalar registers.
INLINE int uniform(int value);

// The value of the lane whose number differs in the one bit of `mask`. Every lane of the wave must reach it.
INLINE uint32_t shuffle_xor(uint32_t value, int mask);

// The fast functions are within 2 ulp, and give the same bits for the same argument.
INLINE float fast_exp2(float x);
INLINE float fast_log2(float x);
INLINE float fast_rsqrt(float x);
INLINE float fast_reciprocal(float x);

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
