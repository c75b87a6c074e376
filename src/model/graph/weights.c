// Finds the tensors that a family names in a model's files, wherever each kind of file may keep them.
#include "model/graph/weights.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model/graph/lists.h"

bool tensor_plays_no_part(const char *name) {
    static const char *const PATTERNS[] = {
        "*.visual.*",
        "visual.*",
        "*vision_tower.*",
        "*multi_modal_projector.*",
        "v.*",
        "mm.*", // vision
        "mtp.*",
        "*.mtp.*", // opened apart
        "*.k_scale",
        "*.v_scale",             // for an 8-bit cache
        "*.rotary_emb.inv_freq", // from old exports
    };
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (fnmatch(PATTERNS[i], name, 0) == 0)
            return true;
    return false;
}

bool find_tensor_prefix(const TensorTable *table, const char *ending, char prefix[MAX_TENSOR_NAME]) {
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++) {
        const int length = (int)strlen(stored->name) - (int)strlen(ending);
        if (length >= 0 && strcmp(stored->name + length, ending) == 0 && (!length || stored->name[length - 1] == '.') &&
            tensor_plays_no_part(stored->name) == tensor_plays_no_part(ending)) {
            snprintf(prefix, MAX_TENSOR_NAME, "%.*s", length, stored->name);
            return true;
        }
    }
    return false;
}

bool check_tensor_type(const StoredTensor *stored, bool in_gguf, Error *err) {
    return !*stored->foreign_type ||
           FAIL(err, ERROR_UNSUPPORTED, "tensor %s has type %s, which is not supported; %s", stored->name,
                stored->foreign_type,
                in_gguf ? "use a Q4_K_M file, or any other K, IQ, Q4, Q5, Q8_0, MXFP4 or 16-bit one"
                        : "a folder must hold F32, F16 or BF16");
}

bool locate_tensor(const TensorTable *table, const char *name, bool in_gguf, Tensor *tensor, Error *err) {
    StoredTensor *stored = tensor_table_find(table, name);
    if (!stored)
        return FAIL(err, ERROR_BAD_FILE, "tensor %s is missing", name);
    if (!check_tensor_type(stored, in_gguf, err))
        return false;
    if (stored->rows != (uint64_t)tensor->rows || stored->columns != (uint64_t)tensor->columns)
        return FAIL(err, ERROR_BAD_FILE,
                    "tensor %s has shape [%" PRIu64 ", %" PRIu64 "], but the configuration calls for [%d, %d]", name,
                    stored->rows, stored->columns, tensor->rows, tensor->columns);
    stored->used = true;
    tensor->file = stored->file;
    tensor->name = stored->name;
    tensor->offset = stored->offset;
    tensor->type = stored->type;
    return true;
}

typedef struct {
    char text[3 * MAX_TENSOR_NAME]; // a name that was cut to fit is longer than any in a table
} FullName;

static FullName gguf_name(const Builder *b, TensorName name) {
    FullName full;
    if (name.unprefixed || (b->layer == NO_LAYER && !b->first_block))
        snprintf(full.text, sizeof full.text, "%s", name.gguf);
    else
        snprintf(full.text, sizeof full.text, "blk.%d.%s", b->first_block + MAX(b->layer, 0), name.gguf);
    return full;
}

// Empty if this kind of file has no name for it.
static FullName stored_name(const Builder *b, TensorName name) {
    FullName full = {""};
    char outer[MAX_TENSOR_NAME] = "";
    if (!(b->in_gguf ? name.gguf : name.folder))
        return full;
    if (b->in_gguf)
        return gguf_name(b, name);
    if (name.unprefixed)
        find_tensor_prefix(b->tensors, name.folder, outer);
    if (name.unprefixed || b->layer == NO_LAYER)
        snprintf(full.text, sizeof full.text, "%s%s", name.unprefixed ? outer : b->folder_root, name.folder);
    else
        snprintf(full.text, sizeof full.text, "%s%s.%d.%s", b->folder_root, b->folder_layers, b->layer, name.folder);
    return full;
}

bool file_has(const Builder *b, TensorName name) {
    if (!b->tensors)
        return false;
    const FullName full = stored_name(b, name);
    return *full.text && tensor_table_find(b->tensors, full.text);
}

TensorName either_name(const Builder *b, TensorName usual, TensorName other) {
    return !file_has(b, usual) && file_has(b, other) ? other : usual;
}

static void take_source(Tensor *tensor, const Tensor *from) {
    tensor->file = from->file;
    tensor->name = from->name;
    tensor->type = from->type;
    tensor->offset = from->offset;
}

// A tensor that is stored alone is all of a join of one.
static bool locate_in_join(const Builder *b, const TensorSpec *spec, Join join, Tensor *tensor, Location *starts) {
    const bool is_vector = spec->use == USE_VECTOR;
    const FullName name = stored_name(b, join.name);
    Tensor whole = {.rows = is_vector ? 1 : MAX(spec->matrices, 1) * join.total,
                    .columns = is_vector ? join.total : spec->columns};
    if (!locate_tensor(b->tensors, name.text, b->in_gguf, &whole, b->err))
        return false;
    if (is_vector && join.total > spec->columns && weight_type_info(whole.type)->block_weights > 1)
        return FAIL(b->err, ERROR_UNSUPPORTED, "tensor %s is quantised; a joined bias must hold floats", name.text);
    const size_t unit = is_vector ? 1 : (size_t)spec->columns;
    take_source(tensor, &whole);
    tensor->offset += weights_size(whole.type, unit * join.first);
    for (int expert = 0; starts && expert < spec->matrices; expert++)
        starts[expert] = (Location){whole.file, tensor->offset + weights_size(whole.type, unit * join.total * expert)};
    return true;
}

// The folder's name has a '*' where the expert's number goes.
static bool locate_each_expert(const Builder *b, const TensorSpec *spec, Tensor *stack, Location *starts) {
    const char *pattern = spec->name.folder, *star = strchr(pattern, '*');
    for (int expert = 0; expert < spec->matrices; expert++) {
        char own[MAX_TENSOR_NAME];
        snprintf(own, sizeof own, "%.*s%d%s", (int)(star - pattern), pattern, expert, star + 1);
        const FullName name = stored_name(b, (TensorName){.folder = own});
        Tensor one = {.rows = spec->rows, .columns = spec->columns};
        if (!locate_tensor(b->tensors, name.text, false, &one, b->err))
            return false;
        if (expert == 0)
            take_source(stack, &one);
        if (one.type != stack->type)
            return FAIL(b->err, ERROR_UNSUPPORTED,
                        "tensor %s is %s, but %s is %s; a layer's experts must be of one type", name.text,
                        weight_type_info(one.type)->name, stack->name, weight_type_info(stack->type)->name);
        starts[expert] = (Location){one.file, one.offset};
    }
    return true;
}

// Layers of one model may differ in which of their tensors are joined.
static bool locate_weight(const Builder *b, Weight *weight) {
    const TensorSpec *spec = &weight->spec;
    Tensor *tensor = &weight->tensor;
    Location *starts = NULL;
    if (weight_is_experts(weight)) {
        starts = arena_allocate(&b->graph->arena, sizeof *starts * spec->matrices);
        if (!starts)
            return FAIL_MEMORY(b->err);
        tensor->stack = (Stack){starts, spec->rows};
    }
    tensor->transform = b->in_gguf ? VALUES_AS_STORED : spec->folder_transform;
    tensor->interleaved_head = b->in_gguf ? spec->interleaved_head : 0;
    if (file_has(b, spec->join.name))
        return locate_in_join(b, spec, spec->join, tensor, starts);
    if (starts && !b->in_gguf)
        return locate_each_expert(b, spec, tensor, starts);
    const int length = spec->use == USE_VECTOR ? spec->columns : spec->rows;
    return locate_in_join(b, spec, (Join){spec->name, 0, length}, tensor, starts);
}

static WeightId append_weight(Builder *b, TensorSpec spec, Borrowed borrowed) {
    Graph *graph = b->graph;
    Weight entry = {spec, b->layer, .tensor = {.rows = MAX(spec.matrices, 1) * spec.rows, .columns = spec.columns},
                    .borrowed = borrowed};
    snprintf(entry.gguf_name, sizeof entry.gguf_name, "%.*s", MAX_TENSOR_NAME - 1, gguf_name(b, spec.name).text);
    for (WeightId id = 1; id < graph->weight_count; id++)
        if (graph->weights[id].layer == b->layer && strcmp(graph->weights[id].gguf_name, entry.gguf_name) == 0)
            return id;
    b->failed = b->failed || (b->tensors && !borrowed && !locate_weight(b, &entry));
    return APPEND(b, graph->weights, graph->weight_room, graph->weight_count, entry);
}

WeightId weight(Builder *b, TensorSpec spec) {
    return append_weight(b, spec, BORROWS_NOTHING);
}

WeightId matrix(Builder *b, TensorName name, int rows, int columns) {
    return weight(b, (TensorSpec){name, USE_MATRIX, .rows = rows, .columns = columns});
}

WeightId bias_vector(Builder *b, TensorName name, int width) {
    return weight(b, (TensorSpec){name, USE_VECTOR, .rows = 1, .columns = width, .spread = 0.1f});
}

WeightId rms_norm_weights(Builder *b, TensorName name, int width) {
    return weight(b, (TensorSpec){name, USE_VECTOR, .rows = 1, .columns = width,
                                  .folder_transform = b->centred_norms ? VALUES_PLUS_ONE : VALUES_AS_STORED,
                                  .centre = 1, .spread = 0.2f});
}

WeightId own_or_borrowed(Builder *b, TensorName name, Borrowed borrowed) {
    const TensorSpec spec = {name, USE_MATRIX, .rows = b->config->vocabulary, .columns = b->config->width};
    return append_weight(b, spec, file_has(b, name) ? BORROWS_NOTHING : borrowed);
}
