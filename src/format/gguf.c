#include "format/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/sizes.h"
#include "format/lfs.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied from files as they are");

enum {
    MAX_HEADER_BYTES = 128 << 20,
    MAX_KEYS = 4096,
    MAX_KEY_BYTES = 65535,
    MAX_ARRAY_LENGTH = 1 << 22,
    READ_AHEAD = 256 << 10
};

// The values are the file's.
typedef enum {
    VALUE_U8,
    VALUE_I8,
    VALUE_U16,
    VALUE_I16,
    VALUE_U32,
    VALUE_I32,
    VALUE_F32,
    VALUE_BOOL,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_U64,
    VALUE_I64,
    VALUE_F64,
    VALUE_TYPE_LIMIT,
} ValueType;

typedef enum { KIND_INTEGER, KIND_FLOAT, KIND_BOOL, KIND_STRING } ValueKind;

static const char *const KIND_NAMES[] = {"integer", "float", "boolean", "string"};

static const struct {
    ValueKind kind;
    uint8_t bytes; // of a string, the length that comes first
    bool is_signed;
} VALUE_TYPES[VALUE_TYPE_LIMIT] = {
    [VALUE_U8] = {KIND_INTEGER, 1, false},  [VALUE_I8] = {KIND_INTEGER, 1, true},
    [VALUE_U16] = {KIND_INTEGER, 2, false}, [VALUE_I16] = {KIND_INTEGER, 2, true},
    [VALUE_U32] = {KIND_INTEGER, 4, false}, [VALUE_I32] = {KIND_INTEGER, 4, true},
    [VALUE_U64] = {KIND_INTEGER, 8, false}, [VALUE_I64] = {KIND_INTEGER, 8, true},
    [VALUE_F32] = {KIND_FLOAT, 4, true},    [VALUE_F64] = {KIND_FLOAT, 8, true},
    [VALUE_BOOL] = {KIND_BOOL, 1, false},   [VALUE_STRING] = {KIND_STRING, 8, false},
};

// Positions in the header, which moves as it grows.
typedef struct {
    size_t key, values, end;
    ValueType type; // of the elements, for an array
    bool is_array;
    uint64_t count;
} Entry;

struct Gguf {
    File file;
    Buffer header; // the start of the file, through the table of tensors
    size_t parsed;
    Entry *entries;
    size_t entry_count;
    TensorTable tensors;
};

static uint64_t unsigned_at(const Gguf *gguf, size_t position, size_t bytes) {
    uint64_t value = 0;
    memcpy(&value, gguf->header.data + position, bytes);
    return value;
}

static Slice string_at(const Gguf *gguf, size_t position) {
    return (Slice){gguf->header.data + position + 8, unsigned_at(gguf, position, 8)};
}

static const Entry *find_entry(const Gguf *gguf, Slice key) {
    for (size_t i = 0; i < gguf->entry_count; i++) {
        const Slice other = string_at(gguf, gguf->entries[i].key);
        if (other.length == key.length && memcmp(other.data, key.data, key.length) == 0)
            return &gguf->entries[i];
    }
    return NULL;
}

// Parsing. Nothing in the file gives the header's length, so it is read as the parser advances.

static bool check_room(const Gguf *gguf, uint64_t count, size_t item_bytes, Error *err) {
    if (count > (gguf->file.size - gguf->parsed) / item_bytes)
        return FAIL(err, ERROR_BAD_FILE, "truncated or damaged: the header ends beyond the file's %" PRIu64 " bytes",
                    gguf->file.size);
    return count * item_bytes <= MAX_HEADER_BYTES - gguf->parsed ||
           FAIL(err, ERROR_LIMIT, "the header is larger than the limit of %d MiB", MAX_HEADER_BYTES >> 20);
}

static bool advance(Gguf *gguf, uint64_t length, Error *err) {
    if (!check_room(gguf, length, 1, err))
        return false;
    gguf->parsed += length;
    const size_t held = gguf->header.length;
    if (gguf->parsed <= held)
        return true;
    const size_t more = MIN(gguf->parsed + READ_AHEAD, gguf->file.size) - held;
    char *bytes = buffer_extend(&gguf->header, more);
    return bytes ? file_read_at(&gguf->file, held, bytes, more, err) : FAIL_MEMORY(err);
}

static bool parse_unsigned(Gguf *gguf, size_t bytes, uint64_t *out, Error *err) {
    if (!advance(gguf, bytes, err))
        return false;
    *out = unsigned_at(gguf, gguf->parsed - bytes, bytes);
    return true;
}

static bool skip_string(Gguf *gguf, Error *err) {
    uint64_t length;
    return parse_unsigned(gguf, 8, &length, err) && advance(gguf, length, err);
}

static bool parse_value(Gguf *gguf, Entry *entry, Error *err) {
    uint64_t type;
    if (!parse_unsigned(gguf, 4, &type, err))
        return false;
    entry->is_array = type == VALUE_ARRAY;
    entry->count = 1;
    if (entry->is_array && !(parse_unsigned(gguf, 4, &type, err) && parse_unsigned(gguf, 8, &entry->count, err)))
        return false;
    if (type == VALUE_ARRAY)
        return FAIL(err, ERROR_UNSUPPORTED, "nested arrays are not supported");
    if (type >= VALUE_TYPE_LIMIT)
        return FAIL(err, ERROR_BAD_FILE, "unknown value type %" PRIu64, type);
    entry->type = (ValueType)type;
    entry->values = gguf->parsed;
    if (!check_room(gguf, entry->count, VALUE_TYPES[type].bytes, err))
        return false;
    if (entry->count > MAX_ARRAY_LENGTH)
        return FAIL(err, ERROR_LIMIT, "has %" PRIu64 " elements; the limit is %d", entry->count, MAX_ARRAY_LENGTH);
    if (type != VALUE_STRING)
        return advance(gguf, entry->count * VALUE_TYPES[type].bytes, err);
    for (uint64_t i = 0; i < entry->count; i++)
        if (!skip_string(gguf, err))
            return false;
    return true;
}

static bool parse_entry(Gguf *gguf, Error *err) {
    Entry entry = {.key = gguf->parsed};
    if (!skip_string(gguf, err))
        return false;
    if (string_at(gguf, entry.key).length > MAX_KEY_BYTES)
        return FAIL(err, ERROR_BAD_FILE, "a key is longer than GGUF's limit of %d bytes", MAX_KEY_BYTES);
    const bool ok = parse_value(gguf, &entry, err);
    const Slice key = string_at(gguf, entry.key);
    if (!ok)
        return FAIL_IN(err, "key %.*s", (int)key.length, key.data);
    if (find_entry(gguf, key))
        return FAIL(err, ERROR_BAD_FILE, "key %.*s appears twice", (int)key.length, key.data);
    entry.end = gguf->parsed;
    gguf->entries[gguf->entry_count++] = entry;
    return true;
}

static void set_tensor_type(StoredTensor *tensor, uint32_t id) {
    const WeightTypeInfo *type = weight_type_info(id);
    tensor->gguf_type = id;
    if (!type)
        snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "id %" PRIu32, id);
    else if (!type->block_bytes)
        snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "%s", type->name);
    else
        tensor->type = (WeightType)id;
}

static bool parse_tensor(Gguf *gguf, Error *err) {
    StoredTensor tensor = {0};
    const size_t name = gguf->parsed;
    uint64_t rank, shape[MAX_TENSOR_RANK], type;
    if (!skip_string(gguf, err) || !stored_tensor_set_name(&tensor, string_at(gguf, name), err) ||
        !parse_unsigned(gguf, 4, &rank, err))
        return false;
    if (rank > MAX_TENSOR_RANK)
        return FAIL(err, ERROR_BAD_FILE, "tensor %s has %" PRIu64 " dimensions", tensor.name, rank);
    for (size_t i = rank; i > 0; i--) // the file lists the fastest dimension first
        if (!parse_unsigned(gguf, 8, &shape[i - 1], err))
            return false;
    if (!parse_unsigned(gguf, 4, &type, err) || !parse_unsigned(gguf, 8, &tensor.offset, err))
        return false;
    set_tensor_type(&tensor, (uint32_t)type);
    return stored_tensor_set_shape(&tensor, shape, rank, err) && tensor_table_add(&gguf->tensors, &tensor, err);
}

static bool place_tensors(Gguf *gguf, Error *err) {
    int64_t alignment = 32;
    if (!gguf_integer(gguf, "general.alignment", &alignment, err))
        return false;
    if (alignment <= 0 || alignment & (alignment - 1))
        return FAIL(err, ERROR_BAD_FILE, "general.alignment is %" PRId64 ", which is no power of two", alignment);
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        StoredTensor *tensor = &gguf->tensors.tensors[i];
        if (tensor->offset % (uint64_t)alignment)
            return FAIL(err, ERROR_BAD_FILE, "tensor %s is not aligned to %" PRId64 " bytes", tensor->name, alignment);
        if (!stored_tensor_place(tensor, &gguf->file, ROUND_UP(gguf->parsed, (uint64_t)alignment), err))
            return false;
    }
    return true;
}

static bool parse_signature(Gguf *gguf, Error *err) {
    uint64_t version;
    if (!gguf->file.size)
        return FAIL(err, ERROR_BAD_FILE, "the file is empty");
    if (!advance(gguf, 4, err))
        return false;
    if (memcmp(gguf->header.data, "GGUF", 4) != 0)
        return FAIL(err, ERROR_BAD_FILE, "not a GGUF file; give a .gguf file or a Hugging Face model's folder");
    if (!parse_unsigned(gguf, 4, &version, err))
        return false;
    if (version == 2 << 24 || version == 3 << 24)
        return FAIL(err, ERROR_UNSUPPORTED, "big-endian GGUF files are not supported");
    return version == 2 || version == 3 ||
           FAIL(err, ERROR_UNSUPPORTED, "GGUF version %" PRIu64 " is not supported; heron reads 2 and 3", version);
}

static bool parse_header(Gguf *gguf, Error *err) {
    uint64_t tensor_count, key_count;
    if (!parse_signature(gguf, err) || !parse_unsigned(gguf, 8, &tensor_count, err) ||
        !parse_unsigned(gguf, 8, &key_count, err))
        return false;
    if (tensor_count > MAX_TENSORS)
        return FAIL(err, ERROR_LIMIT, "declares %" PRIu64 " tensors; the limit is %d", tensor_count, MAX_TENSORS);
    if (key_count > MAX_KEYS)
        return FAIL(err, ERROR_LIMIT, "declares %" PRIu64 " keys; the limit is %d", key_count, MAX_KEYS);
    gguf->entries = calloc(MAX(key_count, 1), sizeof *gguf->entries);
    if (!gguf->entries)
        return FAIL_MEMORY(err);
    for (uint64_t i = 0; i < key_count; i++)
        if (!parse_entry(gguf, err))
            return false;
    for (uint64_t i = 0; i < tensor_count; i++)
        if (!parse_tensor(gguf, err))
            return false;
    return place_tensors(gguf, err);
}

Gguf *gguf_open_start(const char *path, uint64_t whole_size, Error *err) {
    Gguf *gguf = calloc(1, sizeof *gguf);
    if (!gguf) {
        error_out_of_memory(err);
        return NULL;
    }
    const bool opened = lfs_open_content(&gguf->file, path, err);
    gguf->file.size = MAX(gguf->file.size, whole_size);
    if (opened && (parse_header(gguf, err) || FAIL_IN(err, "%s", path)))
        return gguf;
    gguf_close(gguf);
    return NULL;
}

Gguf *gguf_open(const char *path, Error *err) {
    return gguf_open_start(path, 0, err);
}

void gguf_close(Gguf *gguf) {
    if (!gguf)
        return;
    file_close(&gguf->file);
    buffer_free(&gguf->header);
    free(gguf->entries);
    tensor_table_free(&gguf->tensors);
    free(gguf);
}

const File *gguf_file(const Gguf *gguf) {
    return &gguf->file;
}

const TensorTable *gguf_tensors(const Gguf *gguf) {
    return &gguf->tensors;
}

// Metadata.

bool gguf_has(const Gguf *gguf, const char *key) {
    return find_entry(gguf, slice_of(key)) != NULL;
}

bool gguf_has_prefix(const Gguf *gguf, const char *key_prefix) {
    const size_t length = strlen(key_prefix);
    for (size_t i = 0; i < gguf->entry_count; i++) {
        const Slice key = string_at(gguf, gguf->entries[i].key);
        if (key.length >= length && memcmp(key.data, key_prefix, length) == 0)
            return true;
    }
    return false;
}

bool gguf_entry(const Gguf *gguf, size_t index, Slice *key, Slice *encoded) {
    if (index >= gguf->entry_count)
        return false;
    const Entry *entry = &gguf->entries[index];
    *key = string_at(gguf, entry->key);
    *encoded = (Slice){gguf->header.data + entry->key, entry->end - entry->key};
    return true;
}

size_t gguf_array_length(const Gguf *gguf, const char *key) {
    const Entry *entry = find_entry(gguf, slice_of(key));
    return entry && entry->is_array ? entry->count : 0;
}

// `*out` is NULL for an absent key.
static bool find_typed(const Gguf *gguf, const char *key, ValueKind kind, bool is_array, const Entry **out,
                       Error *err) {
    const Entry *entry = *out = find_entry(gguf, slice_of(key));
    if (!entry)
        return true;
    const ValueKind found = VALUE_TYPES[entry->type].kind;
    if (entry->is_array == is_array && (found == kind || (is_array && kind == KIND_INTEGER && found == KIND_BOOL)))
        return true;
    return FAIL(err, ERROR_BAD_FILE, "%s has type %s%s, expected %s%s", key, KIND_NAMES[found],
                entry->is_array ? " array" : "", KIND_NAMES[kind], is_array ? " array" : "");
}

// Unsigned values that int64_t cannot hold saturate, so that range checks refuse them.
static int64_t integer_at(const Gguf *gguf, const Entry *entry, size_t index) {
    const size_t bytes = VALUE_TYPES[entry->type].bytes;
    const uint64_t bits = unsigned_at(gguf, entry->values + index * bytes, bytes), sign = 1ULL << (8 * bytes - 1);
    return (int64_t)(VALUE_TYPES[entry->type].is_signed ? (bits ^ sign) - sign : MIN(bits, (uint64_t)INT64_MAX));
}

bool gguf_integer(const Gguf *gguf, const char *key, int64_t *out, Error *err) {
    const Entry *entry;
    if (!find_typed(gguf, key, KIND_INTEGER, false, &entry, err))
        return false;
    if (entry)
        *out = integer_at(gguf, entry, 0);
    return true;
}

static double float_at(const Gguf *gguf, const Entry *entry, size_t index) {
    if (entry->type == VALUE_F32)
        return float_from_bits((uint32_t)unsigned_at(gguf, entry->values + 4 * index, 4));
    double value;
    memcpy(&value, gguf->header.data + entry->values + sizeof value * index, sizeof value);
    return value;
}

bool gguf_float(const Gguf *gguf, const char *key, double *out, Error *err) {
    const Entry *entry;
    if (!find_typed(gguf, key, KIND_FLOAT, false, &entry, err))
        return false;
    if (entry)
        *out = float_at(gguf, entry, 0);
    return true;
}

bool gguf_bool(const Gguf *gguf, const char *key, bool *out, Error *err) {
    const Entry *entry;
    if (!find_typed(gguf, key, KIND_BOOL, false, &entry, err))
        return false;
    if (entry)
        *out = integer_at(gguf, entry, 0) != 0;
    return true;
}

bool gguf_string(const Gguf *gguf, const char *key, Slice *out, Error *err) {
    const Entry *entry;
    if (!find_typed(gguf, key, KIND_STRING, false, &entry, err))
        return false;
    if (entry)
        *out = string_at(gguf, entry->values);
    return true;
}

bool gguf_bytes(const Gguf *gguf, const char *key, Slice *out, Error *err) {
    const Entry *entry;
    if (!find_typed(gguf, key, KIND_INTEGER, true, &entry, err))
        return false;
    if (entry && VALUE_TYPES[entry->type].bytes != 1)
        return FAIL(err, ERROR_BAD_FILE, "%s has integers wider than a byte", key);
    if (entry)
        *out = (Slice){gguf->header.data + entry->values, entry->count};
    return true;
}

// Room for an array's items, and NULL for one that is absent or empty. `*count` stays 0 unless there is room.
static void *new_items(const Entry *entry, size_t item_bytes, size_t *count) {
    void *items = entry && entry->count ? calloc(entry->count, item_bytes) : NULL;
    *count = items ? entry->count : 0;
    return items;
}

static bool has_all_items(const Entry *entry, size_t count, Error *err) {
    return !entry || count == entry->count || FAIL_MEMORY(err);
}

bool gguf_integers(const Gguf *gguf, const char *key, int64_t **out, size_t *count, Error *err) {
    const Entry *entry;
    const bool ok = find_typed(gguf, key, KIND_INTEGER, true, &entry, err);
    *out = new_items(ok ? entry : NULL, sizeof **out, count);
    for (size_t i = 0; i < *count; i++)
        (*out)[i] = integer_at(gguf, entry, i);
    return ok && has_all_items(entry, *count, err);
}

bool gguf_floats(const Gguf *gguf, const char *key, float **out, size_t *count, Error *err) {
    const Entry *entry;
    const bool ok = find_typed(gguf, key, KIND_FLOAT, true, &entry, err);
    *out = new_items(ok ? entry : NULL, sizeof **out, count);
    for (size_t i = 0; i < *count; i++)
        (*out)[i] = (float)float_at(gguf, entry, i);
    return ok && has_all_items(entry, *count, err);
}

bool gguf_strings(const Gguf *gguf, const char *key, Slice **out, size_t *count, Error *err) {
    const Entry *entry;
    const bool ok = find_typed(gguf, key, KIND_STRING, true, &entry, err);
    *out = new_items(ok ? entry : NULL, sizeof **out, count);
    for (size_t i = 0, offset = 0; i < *count; i++) {
        (*out)[i] = string_at(gguf, entry->values + offset);
        offset += 8 + (*out)[i].length;
    }
    return ok && has_all_items(entry, *count, err);
}
