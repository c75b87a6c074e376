// Moves weights between a file's blocks and the packed layouts, losing nothing.
#pragma once

#include <stdint.h>

#include "device/cpu/layout.h"
#include "quant/blocks.h"

typedef struct {
    WeightType type; // in the file
    Layout layout;
    int rows, columns;
    int strips;     // the columns, padded with zeros to whole strips
    int panel_rows; // the last panel is padded with rows of zeros
    size_t panel_bytes;
    uint8_t *panels;
} PackedMatrix;

// Fills in all of a matrix but its panels.
PackedMatrix packed_matrix_describe(WeightType type, int rows, int columns, int panel_rows);

// Fills the panel that starts at this row, in memory that starts as zeros, from its rows' blocks.
void pack_panel(const PackedMatrix *matrix, int first_row, const void *blocks);

void unpack_row(const PackedMatrix *matrix, int row, float *out);
