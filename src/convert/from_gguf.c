// From one GGUF, whole or in parts, to another.
#include <string.h>

#include "base/sizes.h"
#include "convert/blueprint.h"
#include "format/files.h"

static bool copy_keys(Blueprint *blueprint, const Gguf *gguf, Error *err) {
    Slice key, entry;
    for (size_t i = 0; gguf_entry(gguf, i, &key, &entry); i++) {
        const bool stale = slice_equals(key, "general.file_type") ||
                           slice_equals(key, "general.quantization_version") || slice_starts_with(key, "split.") ||
                           (blueprint->recipe.has_importance && slice_starts_with(key, "quantize.imatrix."));
        if (!stale)
            gguf_put_encoded(&blueprint->writer, entry);
    }
    int64_t alignment = 0;
    const bool ok = gguf_integer(gguf, "general.alignment", &alignment, err);
    blueprint->writer.alignment = (uint64_t)alignment;
    return ok;
}

// The size of a type that heron cannot read is unknown, so all is taken up to the next tensor.
static uint64_t room_of(const TensorTable *table, const StoredTensor *stored) {
    uint64_t end = stored->file->size;
    for (size_t i = 0; i < table->count; i++)
        if (table->tensors[i].offset > stored->offset)
            end = MIN(end, table->tensors[i].offset);
    return end - stored->offset;
}

static const char *after_block(const char *name) {
    const char *dot = strncmp(name, "blk.", strlen("blk.")) == 0 ? strchr(name + strlen("blk."), '.') : NULL;
    return dot ? dot + 1 : name;
}

// A matrix counts in any block, since a file may hold more MTP blocks than are run.
static bool names_matrix(const Checkpoint *checkpoint, const char *name) {
    const char *part = after_block(name);
    EACH_WEIGHT (weight, &checkpoint->graph)
        if (weight_is_quantisable(weight) && strcmp(after_block(weight->tensor.name), part) == 0)
            return true;
    return false;
}

// A lone MTP head keeps its model's embedding and output head, for other programs.
static bool is_matrix(const Checkpoint *input, const Checkpoint *mtp, const char *name) {
    return names_matrix(input, name) || (mtp && names_matrix(mtp, name)) || strcmp(name, "token_embd.weight") == 0 ||
           strcmp(name, "output.weight") == 0;
}

static bool add_tensor(Blueprint *blueprint, const TensorTable *table, const StoredTensor *stored, bool takes_type,
                       Error *err) {
    StoredTensor written = *stored;
    Tensor source = {.file = stored->file, .name = stored->name, .offset = stored->offset};
    const uint64_t most_rows = stored->rank == 2 ? MAX_VOCABULARY : stored->rank == 3 ? MAX_EXPERTS * 2 * MAX_WIDTH : 0;
    const bool fits = stored->bytes && stored->rows <= most_rows && stored->columns <= 2 * MAX_WIDTH;
    if (*stored->foreign_type) {
        written.bytes = room_of(table, stored);
    } else if (fits && takes_type) {
        source.type = stored->type;
        source.rows = (int)stored->rows;
        source.columns = (int)stored->columns;
        tensor_convert(&source, type_rules_choose(blueprint->rules, &blueprint->recipe, stored->name, source.columns,
                                                  stored->type));
        written.gguf_type = source.type;
        written.bytes = weights_size(source.type, stored->rows * stored->columns);
    }
    return blueprint_add(blueprint, &written, (Piece){.source = source}, err);
}

bool blueprint_from_gguf(Blueprint *blueprint, const Checkpoint *input, const Checkpoint *mtp, Error *err) {
    bool ok = copy_keys(blueprint, input->gguf, err);
    for (int part = 0; ok && part < input->files->part_count; part++) {
        const TensorTable *table = gguf_tensors(input->files->parts[part]);
        for (size_t i = 0; ok && i < table->count; i++)
            ok = add_tensor(blueprint, table, &table->tensors[i], is_matrix(input, mtp, table->tensors[i].name), err);
    }
    return ok;
}
