// One 16 × 16 matrix instruction for all three families of GPU: tile[row][column] += rows[row] · columns[column].
//
// An operand is 16 items of 32 bytes: 16 halves, or 32 int8. The families spread one over the lanes differently, but a
// dot product does not mind the order of its terms, as long as both sides agree. So a lane simply takes one contiguous
// part of an item, and items are numbered such that its results are consecutive rows of one or two columns.
#pragma once

#include "device/gpu/kernels/hardware.h"

// Arrays stay in registers only if every index is a constant, so kernels say which loops to unroll.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `index` is declared
#define UNROLLED(index, count) UNROLL for (int index = 0; (index) < (count); (index)++)
#if defined(__AMDGCN__) || defined(__NVPTX__)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#else
#define UNROLL_BY(count)
#endif
#define ROLLED UNROLL_BY(1)

// A barrier to the optimiser, which emits no instruction.
#define FORGET_LOADS() __asm__ volatile("" ::: "memory")

// Makes the compiler finish a value here, instead of keeping what it is made from until later. It emits no code.
#ifdef __AMDGCN__
#define SETTLE(value) __asm__ volatile("" : "+v"(value))
#elif defined(__NVPTX__)
#define SETTLE(value)                        \
    UNROLLED (word_, (int)sizeof(value) / 4) \
    __asm__ volatile("" : "+r"(((uint32_t *)&(value))[word_]))
#else
#define SETTLE(value) (void)(value)
#endif

// A value that the whole wave shares, which is then tested afresh. An old result would be kept as a mask of lanes, and
// each branch on that costs a vector instruction.
INLINE int fresh(int value) {
#ifdef __AMDGCN__
    __asm__ volatile("" : "+s"(value));
#endif
    return value;
}

enum { WAVE = 32, TILE_SIDE = 16, ITEM_BYTES = 32, OPERAND_BYTES = TILE_SIDE * ITEM_BYTES };

INLINE int lane_index(void) {
    return (int)((unsigned)thread_index() % WAVE);
}

INLINE int wave_index(void) {
    return uniform((int)((unsigned)thread_index() / WAVE));
}

// A lane has a part of LANE_ITEMS items of each operand, and LANE_ROWS rows of as many columns of the result.
#ifdef TILES_NVIDIA
enum { LANE_ITEMS = 2, PARTS = 4 };

INLINE int lane_part(void) {
    return lane_index() & 3;
}

INLINE int lane_column(int item) {
    return (lane_index() >> 2) + 8 * item;
}

INLINE int lane_row_item(int item) {
    return (lane_index() >> 3) * 4 + 2 * item + (lane_index() >> 2 & 1);
}

INLINE int lane_first_row(void) {
    return lane_part() * 4;
}
#else
#ifdef TILES_RDNA4
enum { LANE_ITEMS = 1, PARTS = 2 };
#else
enum { LANE_ITEMS = 1, PARTS = 1 }; // both halves of the wave hold everything
#endif

INLINE int lane_part(void) {
    return PARTS == 2 ? lane_index() >> 4 : 0;
}

INLINE int lane_column(int item) {
    return (lane_index() & 15) + item;
}

INLINE int lane_row_item(int item) {
    return PARTS == 2 ? lane_column(item) : (lane_index() & 1) * 8 + (lane_index() >> 1 & 7);
}

INLINE int lane_first_row(void) {
    return (lane_index() >> 4) * 8;
}
#endif

// For what is tuned to a family's registers and scheduler.
enum { IS_RDNA3 = PARTS == 1, IS_RDNA4 = PARTS == 2, IS_NVIDIA = PARTS == 4 };

enum { LANE_ROWS = 8 / LANE_ITEMS, PART_WORDS = 8 / PARTS, HALF_WORDS = PART_WORDS / 2 };

// The lanes that have the other rows of a lane's columns are found by this many shuffles.
enum { COLUMN_STEPS = LANE_ITEMS };

INLINE int column_partner(int step) {
    return LANE_ITEMS == 2 ? 1 << step : 16;
}

// With int8, the first HALF_WORDS of every part together are the first 16 values, and the rest are the last 16.
typedef uint32_t Part __attribute__((vector_size(PART_WORDS * 4), aligned(PARTS == 4 ? 8 : 16)));

typedef struct {
    Part items[LANE_ITEMS];
} Operand;

// Element i of a lane's results.
typedef Ints8 IntTile;
typedef Floats8 FloatTile;

INLINE int element_item(int i) {
    return i / LANE_ROWS;
}

INLINE int element_row(int i) {
    return lane_first_row() + i % LANE_ROWS;
}

INLINE Part load_part(const uint8_t *operand, int item) {
    return *(const Part *)(operand + (unsigned)(item * ITEM_BYTES + lane_part() * PART_WORDS * 4));
}

// Items past `last` repeat it, which saves reading them.
INLINE Operand load_rows(const uint8_t *operand, int last) {
    Operand rows;
    UNROLLED (item, LANE_ITEMS)
        rows.items[item] = load_part(operand, lane_row_item(item) < last ? lane_row_item(item) : last);
    return rows;
}

INLINE Operand load_columns(const uint8_t *operand) {
    Operand columns;
    UNROLLED (item, LANE_ITEMS)
        columns.items[item] = load_part(operand, lane_column(item));
    return columns;
}

// Where an int8 item keeps the word with its values 4 × `word` onwards.
INLINE int int8_word_place(int word) {
    return word % 4 / HALF_WORDS * PART_WORDS + word / 4 * HALF_WORDS + word % HALF_WORDS;
}

// An operand in shared memory is 32 chunks of 16 bytes, two to an item. They lie so that a wave's lanes read them in
// order, which keeps every bank busy.
enum { OPERAND_CHUNKS = OPERAND_BYTES / 16 };

typedef struct {
    Words4 chunks[OPERAND_CHUNKS];
} StagedOperand;

INLINE unsigned staged_chunk(unsigned item, unsigned half) {
    return PARTS == 4 ? 2 * item + half : half * TILE_SIDE + item;
}

// Rows are staged in the places of the lanes that take them, so that rows and columns are read alike.
INLINE unsigned staged_row(unsigned row) {
    return PARTS == 4 ? row / 4 * 2 + row % 2 + (row & 2) * 4 : PARTS == 2 ? row : row % 8 * 2 + row / 8;
}

INLINE Operand load_staged(IN_SHARED const StagedOperand *staged) {
    Operand operand = {0};
    UNROLLED (item, LANE_ITEMS)
        UNROLLED (word, PART_WORDS) {
            const unsigned first = (unsigned)(lane_part() * PART_WORDS + word / 4 * 4);
            IN_SHARED const Words4 *chunk = &staged->chunks[staged_chunk((unsigned)lane_column(item), first / 4)];
            operand.items[item][word] =
                PARTS == 4 ? ((IN_SHARED const Words2 *)chunk)[first / 2 % 2][word % 2] : (*chunk)[word % 4];
        }
    return operand;
}

#ifdef TILES_NVIDIA

// The columns are the instruction's A. The rows are its B, eight at a time.
#define MULTIPLY_TWICE(instruction, Quad, a, b, tile)                                                         \
    UNROLLED (item, 2) {                                                                                      \
        const int at = 2 * item;                                                                              \
        const Quad d = instruction(a, b, (Quad){(tile)[at], (tile)[at + 1], (tile)[at + 4], (tile)[at + 5]}); \
        (tile)[at] = d[0], (tile)[at + 1] = d[1], (tile)[at + 4] = d[2], (tile)[at + 5] = d[3];               \
    }

INLINE Words4 interleave(Operand columns) {
    return (Words4){columns.items[0][0], columns.items[1][0], columns.items[0][1], columns.items[1][1]};
}

INLINE IntTile tile_i8_half(Operand rows, Operand columns, int half, IntTile tile) {
    const Words2 a = {columns.items[0][half], columns.items[1][half]};
    MULTIPLY_TWICE(mma_i8_k16, Ints4, a, rows.items[item][half], tile)
    return tile;
}

INLINE IntTile tile_i8(Operand rows, Operand columns, IntTile tile) {
    MULTIPLY_TWICE(mma_i8_k32, Ints4, interleave(columns), rows.items[item], tile)
    return tile;
}

INLINE FloatTile tile_f16(Operand rows, Operand columns, FloatTile tile) {
    MULTIPLY_TWICE(mma_f16, Floats4, interleave(columns), rows.items[item], tile)
    return tile;
}

INLINE FloatTile tile_bf16(Operand rows, Operand columns, FloatTile tile) {
    MULTIPLY_TWICE(mma_bf16, Floats4, interleave(columns), rows.items[item], tile)
    return tile;
}

#else

INLINE IntTile tile_i8_half(Operand rows, Operand columns, int half, IntTile tile) {
    ByteFragment a = {0}, b = {0};
    UNROLLED (word, HALF_WORDS) {
        a[word] = rows.items[0][half * HALF_WORDS + word];
        b[word] = columns.items[0][half * HALF_WORDS + word];
    }
    return wmma_i8(a, b, tile);
}

INLINE IntTile tile_i8(Operand rows, Operand columns, IntTile tile) {
    return tile_i8_half(rows, columns, 1, tile_i8_half(rows, columns, 0, tile));
}

INLINE FloatTile tile_f16(Operand rows, Operand columns, FloatTile tile) {
    return wmma_f16(rows.items[0], columns.items[0], tile);
}

INLINE FloatTile tile_bf16(Operand rows, Operand columns, FloatTile tile) {
    return wmma_bf16(rows.items[0], columns.items[0], tile);
}

#endif
