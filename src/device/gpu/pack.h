// Moves weights from a file's blocks into the GPU's arrangement (kernels/abi.h), losing nothing.
#pragma once

#include "device/gpu/kernels/abi.h"

// Fills one output of a panel that starts as zeros, from that row's blocks.
void gpu_pack_row(WeightType type, int columns, const void *blocks, int output, uint8_t *panel);
