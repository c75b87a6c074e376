// Kernels take their tile sizes and layouts as constant arguments, and rely on inlining and unrolling to turn arrays
// of vectors into registers. Checked builds, which would take minutes to compile that way, keep the loops.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared
#ifdef COMPACT_KERNELS
#define INLINE static inline
#define UNROLLED(index, count) for (int index = 0; (index) < (count); (index)++)
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(index, count) _Pragma("GCC unroll 16") for (int index = 0; (index) < (count); (index)++)
#endif
// NOLINTEND(bugprone-macro-parentheses)
