// Builds a GGUF's header. A zeroed writer is empty and ready; running out of memory shows in gguf_writer_finish.
#pragma once

#include "base/buffer.h"
#include "format/blocks.h"

typedef enum { GGUF_UINT32 = 4, GGUF_INT32 = 5, GGUF_FLOAT32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9 } GgufWrittenType;

typedef struct {
    Buffer metadata, table;
    uint64_t keys, tensors;
    uint64_t data_bytes; // of the tensors so far, with their padding
} GgufWriter;

// The key is "<prefix>.<name>".
void gguf_put_integer(GgufWriter *writer, const char *prefix, const char *name, int value);
void gguf_put_float(GgufWriter *writer, const char *prefix, const char *name, float value);
void gguf_put_string(GgufWriter *writer, const char *prefix, const char *name, const char *value);
// `count` items of that type must follow.
void gguf_put_array(GgufWriter *writer, const char *prefix, const char *name, GgufWrittenType type, int count);
void gguf_put_integer_item(GgufWriter *writer, int32_t value);
void gguf_put_string_item(GgufWriter *writer, const char *value);

// One row makes a vector. Returns where the tensor's data goes, counted from the end of the header.
uint64_t gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int rows, int columns);

// Appends the padded header, and frees the writer's memory. False if any ran out.
bool gguf_writer_finish(GgufWriter *writer, Buffer *out);
