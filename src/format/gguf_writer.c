#include "format/gguf_writer.h"

#include <string.h>

#include "base/half.h"
#include "base/sizes.h"

enum { VERSION = 3, ALIGNMENT = 32 };

static void put_u32(Buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_u64(Buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_text(Buffer *out, const char *text) {
    put_u64(out, strlen(text));
    buffer_append_string(out, text);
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
    put_u32(&writer->metadata, float_bits(value));
}

void gguf_put_string(GgufWriter *writer, const char *prefix, const char *name, const char *value) {
    put_key(writer, prefix, name, GGUF_STRING);
    gguf_put_string_item(writer, value);
}

void gguf_put_array(GgufWriter *writer, const char *prefix, const char *name, GgufWrittenType type, int count) {
    put_key(writer, prefix, name, GGUF_ARRAY);
    put_u32(&writer->metadata, type);
    put_u64(&writer->metadata, (uint64_t)count);
}

void gguf_put_integer_item(GgufWriter *writer, int32_t value) {
    put_u32(&writer->metadata, (uint32_t)value);
}

void gguf_put_string_item(GgufWriter *writer, const char *value) {
    put_text(&writer->metadata, value);
}

uint64_t gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int rows, int columns) {
    const uint64_t offset = writer->data_bytes;
    put_text(&writer->table, name);
    put_u32(&writer->table, rows > 1 ? 2 : 1);
    put_u64(&writer->table, (uint64_t)columns);
    if (rows > 1)
        put_u64(&writer->table, (uint64_t)rows);
    put_u32(&writer->table, type);
    put_u64(&writer->table, offset);
    writer->tensors++;
    writer->data_bytes += ROUND_UP(weights_size(type, (size_t)rows * columns), ALIGNMENT);
    return offset;
}

bool gguf_writer_finish(GgufWriter *writer, Buffer *out) {
    static const char PADDING[ALIGNMENT];
    buffer_append_string(out, "GGUF");
    put_u32(out, VERSION);
    put_u64(out, writer->tensors);
    put_u64(out, writer->keys);
    buffer_append(out, buffer_string(&writer->metadata), writer->metadata.length);
    buffer_append(out, buffer_string(&writer->table), writer->table.length);
    buffer_append(out, PADDING, -out->length % ALIGNMENT);
    const bool ok = !writer->metadata.failed && !writer->table.failed && !out->failed;
    buffer_free(&writer->metadata);
    buffer_free(&writer->table);
    return ok;
}
