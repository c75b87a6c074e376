#include "format/gguf_writer.h"

#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"

enum { VERSION = 3, DEFAULT_ALIGNMENT = 32 };

static void put_u32(Buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_u64(Buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_text(Buffer *out, Slice text) {
    put_u64(out, text.length);
    buffer_append(out, text.data, text.length);
}

static uint64_t aligned(const GgufWriter *writer, uint64_t bytes) {
    return ROUND_UP(bytes, writer->alignment ? writer->alignment : DEFAULT_ALIGNMENT);
}

static void put_key(GgufWriter *writer, const char *prefix, const char *name, GgufWrittenType type) {
    put_u64(&writer->metadata, strlen(prefix) + 1 + strlen(name));
    buffer_printf(&writer->metadata, "%s.%s", prefix, name);
    put_u32(&writer->metadata, type);
    writer->keys++;
}

void gguf_put_integer(GgufWriter *writer, const char *prefix, const char *name, int value) {
    put_key(writer, prefix, name, GGUF_UINT32);
    gguf_put_integer_item(writer, value);
}

void gguf_put_float(GgufWriter *writer, const char *prefix, const char *name, float value) {
    put_key(writer, prefix, name, GGUF_FLOAT32);
    gguf_put_float_item(writer, value);
}

void gguf_put_bool(GgufWriter *writer, const char *prefix, const char *name, bool value) {
    put_key(writer, prefix, name, GGUF_BOOL);
    gguf_put_bool_item(writer, value);
}

void gguf_put_signed(GgufWriter *writer, const char *prefix, const char *name, int value) {
    put_key(writer, prefix, name, GGUF_INT32);
    gguf_put_integer_item(writer, value);
}

void gguf_put_text(GgufWriter *writer, const char *prefix, const char *name, Slice value) {
    put_key(writer, prefix, name, GGUF_STRING);
    gguf_put_text_item(writer, value);
}

void gguf_put_string(GgufWriter *writer, const char *prefix, const char *name, const char *value) {
    gguf_put_text(writer, prefix, name, slice_of(value));
}

void gguf_put_array(GgufWriter *writer, const char *prefix, const char *name, GgufWrittenType type, int count) {
    put_key(writer, prefix, name, GGUF_ARRAY);
    put_u32(&writer->metadata, type);
    put_u64(&writer->metadata, (uint64_t)count);
}

void gguf_put_bytes(GgufWriter *writer, const char *prefix, const char *name, Slice value) {
    gguf_put_array(writer, prefix, name, GGUF_UINT8, (int)value.length);
    buffer_append(&writer->metadata, value.data, value.length);
}

void gguf_put_integer_item(GgufWriter *writer, int32_t value) {
    put_u32(&writer->metadata, (uint32_t)value);
}

void gguf_put_float_item(GgufWriter *writer, float value) {
    put_u32(&writer->metadata, float_bits(value));
}

void gguf_put_bool_item(GgufWriter *writer, bool value) {
    buffer_append(&writer->metadata, &(uint8_t){value}, 1);
}

void gguf_put_text_item(GgufWriter *writer, Slice value) {
    put_text(&writer->metadata, value);
}

void gguf_put_encoded(GgufWriter *writer, Slice entry) {
    buffer_append(&writer->metadata, entry.data, entry.length);
    writer->keys++;
}

uint64_t gguf_put_shaped(GgufWriter *writer, const StoredTensor *tensor) {
    const uint64_t offset = writer->data_bytes;
    put_text(&writer->table, slice_of(tensor->name));
    put_u32(&writer->table, (uint32_t)tensor->rank);
    for (size_t i = tensor->rank; i > 0; i--) // the fastest dimension comes first
        put_u64(&writer->table, tensor->shape[i - 1]);
    put_u32(&writer->table, tensor->gguf_type);
    put_u64(&writer->table, offset);
    writer->tensors++;
    writer->data_bytes += aligned(writer, tensor->bytes);
    return offset;
}

uint64_t gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int matrices, int rows, int columns) {
    const uint64_t shape[] = {(uint64_t)matrices, (uint64_t)rows, (uint64_t)columns};
    StoredTensor tensor = {.rank = matrices > 1 ? 3
                                   : rows > 1   ? 2
                                                : 1,
                           .gguf_type = type,
                           .bytes = weights_size(type, (size_t)matrices * rows * columns)};
    memcpy(tensor.shape, shape + 3 - tensor.rank, tensor.rank * sizeof *shape);
    snprintf(tensor.name, sizeof tensor.name, "%s", name);
    return gguf_put_shaped(writer, &tensor);
}

bool gguf_writer_finish(GgufWriter *writer, Buffer *out) {
    buffer_append_string(out, "GGUF");
    put_u32(out, VERSION);
    put_u64(out, writer->tensors);
    put_u64(out, writer->keys);
    buffer_append(out, buffer_string(&writer->metadata), writer->metadata.length);
    buffer_append(out, buffer_string(&writer->table), writer->table.length);
    const size_t padding = aligned(writer, out->length) - out->length;
    char *zeros = buffer_extend(out, padding);
    if (zeros)
        memset(zeros, 0, padding);
    const bool ok = !writer->metadata.failed && !writer->table.failed && !out->failed;
    buffer_free(&writer->metadata);
    buffer_free(&writer->table);
    return ok;
}
