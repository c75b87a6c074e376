#include "format/tensor.h"

#include <math.h>
#include <stdlib.h>

#include "format/noise.h"

bool tensor_read_rows(const Tensor *tensor, int first, int count, void *out, Error *err) {
    const size_t row_bytes = weights_size(tensor->type, (size_t)tensor->columns);
    const int head = tensor->interleaved_head;
    if (tensor->random) {
        for (int i = 0; i < count; i++)
            noise_row(tensor->type, tensor->offset + (size_t)(first + i) * row_bytes, tensor->columns,
                      (uint8_t *)out + (size_t)i * row_bytes);
        return true;
    }
    if (!head)
        return file_read_at(tensor->file, tensor->offset + (size_t)first * row_bytes, out, (size_t)count * row_bytes,
                            err);
    for (int i = 0; i < count; i++) {
        // Rows j and j + head / 2 of a head are stored as its rows 2j and 2j + 1.
        const int row = first + i, j = row % head;
        const int stored = row - j + 2 * (j % (head / 2)) + j / (head / 2);
        if (!file_read_at(tensor->file, tensor->offset + (size_t)stored * row_bytes,
                          (char *)out + (size_t)i * row_bytes, row_bytes, err))
            return false;
    }
    return true;
}

bool tensor_read_floats(const Tensor *tensor, float *out, Error *err) {
    const size_t count = (size_t)tensor->rows * (size_t)tensor->columns;
    void *stored = malloc(weights_size(tensor->type, count));
    if (!stored)
        return FAIL_MEMORY(err);
    const bool ok = tensor_read_rows(tensor, 0, tensor->rows, stored, err);
    if (ok)
        weights_to_floats(tensor->type, stored, count, out);
    free(stored);
    for (size_t i = 0; ok && tensor->transform != VALUES_AS_STORED && i < count; i++)
        out[i] = tensor->transform == VALUES_PLUS_ONE ? out[i] + 1 : -expf(out[i]);
    return ok;
}
