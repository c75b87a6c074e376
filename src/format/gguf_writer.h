// Builds a GGUF's header. A zeroed writer is empty and ready; running out of memory shows in gguf_writer_finish.
#pragma once

#include "base/buffer.h"
#include "format/tensor_table.h"

typedef enum {
    GGUF_UINT8 = 0,
    GGUF_UINT32 = 4,
    GGUF_INT32 = 5,
    GGUF_FLOAT32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9
} GgufWrittenType;

typedef struct {
    Buffer metadata, table;
    uint64_t keys, tensors;
    uint64_t data_bytes; // of the tensors so far, with their padding
    uint64_t alignment;  // 0 for the default; any other must be the value of general.alignment
} GgufWriter;

// The key is "<prefix>.<name>".
void gguf_put_integer(GgufWriter *writer, const char *prefix, const char *name, int value);
void gguf_put_float(GgufWriter *writer, const char *prefix, const char *name, float value);
void gguf_put_bool(GgufWriter *writer, const char *prefix, const char *name, bool value);
void gguf_put_signed(GgufWriter *writer, const char *prefix, const char *name, int value);
void gguf_put_text(GgufWriter *writer, const char *prefix, const char *name, Slice value);
void gguf_put_string(GgufWriter *writer, const char *prefix, const char *name, const char *value);
void gguf_put_bytes(GgufWriter *writer, const char *prefix, const char *name, Slice value); // as an array
// `count` items of that type must follow.
void gguf_put_array(GgufWriter *writer, const char *prefix, const char *name, GgufWrittenType type, int count);
void gguf_put_integer_item(GgufWriter *writer, int32_t value);
void gguf_put_float_item(GgufWriter *writer, float value);
void gguf_put_bool_item(GgufWriter *writer, bool value);
void gguf_put_text_item(GgufWriter *writer, Slice value);
// A key and its value, as gguf_entry gives them.
void gguf_put_encoded(GgufWriter *writer, Slice entry);

// Leading dimensions of 1 are left out. Returns where the tensor's data goes, counted from the end of the header.
uint64_t gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int matrices, int rows, int columns);
// Likewise, by the name, shape, GGUF type and bytes of `tensor`.
uint64_t gguf_put_shaped(GgufWriter *writer, const StoredTensor *tensor);

// Appends the padded header, and frees the writer's memory. False if any ran out.
bool gguf_writer_finish(GgufWriter *writer, Buffer *out);
