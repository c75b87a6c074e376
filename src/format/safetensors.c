#include "format/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/sizes.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 16 << 20 };

// False unless `array` holds at most `capacity` integers, none negative.
static bool read_sizes(json_object *array, uint64_t *out, size_t capacity) {
    if (!json_object_is_type(array, json_type_array) || json_length(array) > capacity)
        return false;
    for (size_t i = 0; i < json_length(array); i++) {
        json_object *size = json_object_array_get_idx(array, i);
        if (!json_object_is_type(size, json_type_int) || json_object_get_int64(size) < 0)
            return false;
        out[i] = json_object_get_uint64(size);
    }
    return true;
}

static void set_type(StoredTensor *tensor, const char *dtype) {
    static const WeightType FLOATS[] = {WEIGHT_F32, WEIGHT_F16, WEIGHT_BF16};
    for (size_t i = 0; i < COUNT_OF(FLOATS); i++)
        if (strcmp(dtype, weight_type_info(FLOATS[i])->name) == 0) {
            tensor->type = FLOATS[i];
            return;
        }
    snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "%s", dtype);
}

static bool read_tensor(json_object *entry, StoredTensor *tensor, Error *err) {
    json_object *dimensions = json_member(entry, "shape"), *offsets = json_member(entry, "data_offsets");
    const char *dtype = json_member_string(entry, "dtype");
    uint64_t shape[MAX_TENSOR_RANK], range[2] = {0};
    if (!dtype || !*dtype)
        return FAIL(err, ERROR_BAD_FILE, "tensor %s has no dtype", tensor->name);
    if (!read_sizes(dimensions, shape, COUNT_OF(shape)))
        return FAIL(err, ERROR_BAD_FILE, "tensor %s has an invalid shape", tensor->name);
    if (!read_sizes(offsets, range, 2) || json_length(offsets) != 2 || range[1] < range[0])
        return FAIL(err, ERROR_BAD_FILE, "tensor %s has invalid data_offsets", tensor->name);
    set_type(tensor, dtype);
    tensor->offset = range[0];
    if (!stored_tensor_set_shape(tensor, shape, json_length(dimensions), err))
        return false;
    return *tensor->foreign_type || tensor->bytes == range[1] - range[0] ||
           FAIL(err, ERROR_BAD_FILE, "tensor %s needs %" PRIu64 " bytes, but its data_offsets span %" PRIu64,
                tensor->name, tensor->bytes, range[1] - range[0]);
}

// torch.compile, FSDP, activation checkpointing and PEFT wrap modules at any depth, and each wrapper adds its
// attribute to the names below it.
static void drop_wrappers(char *name) {
    static const char *const WRAPPERS[] = {"._orig_mod.", "._fsdp_wrapped_module.", "._checkpoint_wrapped_module.",
                                           ".module.", ".base_layer."};
    for (size_t i = 0; i < COUNT_OF(WRAPPERS); i++)
        for (char *found; (found = strstr(name, WRAPPERS[i]));) {
            const char *rest = found + strlen(WRAPPERS[i]);
            memmove(found + 1, rest, strlen(rest) + 1);
        }
}

static bool set_name(StoredTensor *tensor, const char *name, Error *err) {
    if (!stored_tensor_set_name(tensor, slice_of(name), err))
        return false;
    drop_wrappers(tensor->name);
    return true;
}

static bool add_tensors(json_object *header, const File *file, uint64_t data_start, TensorTable *table, Error *err) {
    if (!json_object_is_type(header, json_type_object))
        return FAIL(err, ERROR_BAD_FILE, "the header is not a JSON object");
    json_object_object_foreach (header, name, entry) {
        StoredTensor tensor = {0};
        if (strcmp(name, "__metadata__") != 0 &&
            !(set_name(&tensor, name, err) && read_tensor(entry, &tensor, err) &&
              stored_tensor_place(&tensor, file, data_start, err) && tensor_table_add(table, &tensor, err)))
            return false;
    }
    return true;
}

static bool read_header_length(const File *file, uint64_t *length, Error *err) {
    if (file->size >= LENGTH_BYTES && !file_read_at(file, 0, length, LENGTH_BYTES, err))
        return false;
    if (file->size < LENGTH_BYTES || *length > file->size - LENGTH_BYTES)
        return FAIL(err, ERROR_BAD_FILE, "truncated or damaged: the header ends beyond the file's %" PRIu64 " bytes",
                    file->size);
    return *length <= MAX_HEADER_BYTES ||
           FAIL(err, ERROR_LIMIT, "the header is larger than the limit of %d MiB", MAX_HEADER_BYTES >> 20);
}

bool safetensors_list(const File *file, TensorTable *table, Error *err) {
    uint64_t length = 0;
    if (!read_header_length(file, &length, err))
        return FAIL_IN(err, "%s", file->path);
    char *text = malloc(length + 1);
    if (!text)
        return FAIL_MEMORY(err);
    json_object *header = NULL;
    const bool ok = file_read_at(file, LENGTH_BYTES, text, length, err) && json_parse(text, length, &header, err) &&
                    add_tensors(header, file, LENGTH_BYTES + length, table, err);
    json_object_put(header);
    free(text);
    return ok || FAIL_IN(err, "%s", file->path);
}
