#include "format/tensor_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

bool stored_tensor_set_name(StoredTensor *tensor, Slice name, Error *err) {
    if (name.length >= sizeof tensor->name)
        return FAIL(err, ERROR_LIMIT, "a tensor's name is longer than the limit of %d bytes", MAX_TENSOR_NAME - 1);
    memcpy(tensor->name, name.data, name.length);
    tensor->name[name.length] = '\0';
    return true;
}

bool stored_tensor_set_shape(StoredTensor *tensor, const uint64_t *shape, size_t rank, Error *err) {
    bool fits = true;
    memcpy(tensor->shape, shape, rank * sizeof *shape);
    tensor->rank = rank;
    tensor->rows = 1;
    tensor->columns = rank ? shape[rank - 1] : 1;
    for (size_t i = 0; i + 1 < rank; i++)
        fits = fits && checked_multiply(tensor->rows, shape[i], &tensor->rows);
    if (!*tensor->foreign_type) {
        const WeightTypeInfo *type = weight_type_info(tensor->type);
        if (tensor->columns % (uint64_t)type->block_weights)
            return FAIL(err, ERROR_BAD_FILE, "tensor %s has rows of %" PRIu64 ", but %s needs a multiple of %d",
                        tensor->name, tensor->columns, type->name, type->block_weights);
        uint64_t blocks;
        fits = fits && checked_multiply(tensor->rows, tensor->columns / (uint64_t)type->block_weights, &blocks) &&
               checked_multiply(blocks, (uint64_t)type->block_bytes, &tensor->bytes);
    }
    return fits || FAIL(err, ERROR_BAD_FILE, "tensor %s has a shape too large for any file", tensor->name);
}

bool stored_tensor_place(StoredTensor *tensor, const File *file, uint64_t data_start, Error *err) {
    uint64_t end;
    tensor->file = file;
    if (checked_add(data_start, tensor->offset, &tensor->offset) && checked_add(tensor->offset, tensor->bytes, &end) &&
        end <= file->size)
        return true;
    return FAIL(err, ERROR_BAD_FILE, "truncated or damaged: tensor %s ends beyond the file's %" PRIu64 " bytes",
                tensor->name, file->size);
}

bool tensor_table_add(TensorTable *table, const StoredTensor *tensor, Error *err) {
    if (table->count == MAX_TENSORS)
        return FAIL(err, ERROR_LIMIT, "more tensors than the limit of %d", MAX_TENSORS);
    if (!ARRAY_RESERVE(table->tensors, table->capacity, table->count + 1))
        return FAIL_MEMORY(err);
    table->tensors[table->count++] = *tensor;
    return true;
}

static int compare_places(const void *left, const void *right) {
    const StoredTensor *a = left, *b = right;
    if (a->file != b->file)
        return strcmp(a->file->path, b->file->path);
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int compare_name_with(const void *name, const void *tensor) {
    return strcmp(name, ((const StoredTensor *)tensor)->name);
}

static int compare_names(const void *left, const void *right) {
    return compare_name_with(((const StoredTensor *)left)->name, right);
}

bool tensor_table_index(TensorTable *table, Error *err) {
    if (!table->count)
        return FAIL(err, ERROR_BAD_FILE, "holds no tensors");
    const StoredTensor *end = table->tensors + table->count;
    qsort(table->tensors, table->count, sizeof *table->tensors, compare_places);
    for (const StoredTensor *a = table->tensors, *b = a + 1; b < end; a++, b++)
        if (a->file == b->file && a->offset + a->bytes > b->offset)
            return FAIL(err, ERROR_BAD_FILE, "tensors %s and %s overlap", a->name, b->name);
    qsort(table->tensors, table->count, sizeof *table->tensors, compare_names);
    for (const StoredTensor *a = table->tensors, *b = a + 1; b < end; a++, b++)
        if (compare_names(a, b) == 0)
            return FAIL(err, ERROR_BAD_FILE, "tensor %s appears twice", a->name);
    return true;
}

StoredTensor *tensor_table_find(const TensorTable *table, const char *name) {
    return bsearch(name, table->tensors, table->count, sizeof *table->tensors, compare_name_with);
}

void tensor_table_free(TensorTable *table) {
    free(table->tensors);
    *table = (TensorTable){0};
}
