// The instructions that a whole wave runs together, as one lane sees them.
#pragma once

#include <stdint.h>

// A lane's part of an operand. Some use fewer than four.
typedef uint32_t Registers __attribute__((vector_size(16)));

// NVIDIA's mma, with A of 16 rows and B of 8 columns.
typedef enum { TILE_I8_K16, TILE_I8_K32, TILE_F16, TILE_BF16 } TileInstruction;

uint32_t run_shuffle(uint32_t value, int mask);

// A × B + C.
Registers run_tile(TileInstruction instruction, Registers a, Registers b, Registers c);
