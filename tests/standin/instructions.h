// The instructions that a whole wave runs together, as one lane sees them.
#pragma once

#include <stdint.h>

// A lane's part of an operand. Most use fewer than eight.
typedef uint32_t Registers __attribute__((vector_size(32)));

typedef enum {
    RDNA3_I8,
    RDNA3_F16,
    RDNA3_BF16,
    RDNA4_I8,
    RDNA4_F16,
    RDNA4_BF16,
    NVIDIA_I8_K16,
    NVIDIA_I8_K32,
    NVIDIA_F16,
    NVIDIA_BF16,
} TileInstruction;

uint32_t run_shuffle(uint32_t value, int mask);

// A × B + C.
Registers run_tile(TileInstruction instruction, Registers a, Registers b, Registers c);
