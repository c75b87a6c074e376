#include "model/roles.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "format/files.h"
#include "model/ollama.h"
#include "model/role_table.h"
#include "model/rope.h"

// Tensors that play no part in a text model's logits: vision, the MTP head, scales for an 8-bit KV cache, and
// frequencies that old exports saved.
static const char *const IGNORED[] = {
    "*.visual.*", "visual.*", "v.*", "mm.*", "mtp.*", "*.mtp.*", "*.k_scale", "*.v_scale", "*.rotary_emb.inv_freq"};

enum { LAYER_STACKS = 3 };

typedef struct {
    Checkpoint *checkpoint;
    const TensorTable *table;
} Assignment;

typedef struct {
    char text[MAX_TENSOR_NAME + 1]; // a name that was cut to fit is longer than any in a table
} Name;

static __attribute__((format(printf, 1, 2))) Name format_name(const char *format, ...) {
    Name name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    return name;
}

static Name join_name(const char *prefix, const char *rest) {
    return format_name("%s%s", prefix, rest);
}

static bool plays_no_part(const char *name) {
    for (size_t i = 0; i < COUNT_OF(IGNORED); i++)
        if (fnmatch(IGNORED[i], name, 0) == 0)
            return true;
    return false;
}

// A folder's names start with whatever modules the model lay in when it was saved: "model.language_model.", a
// trainer's "module." or "base_model.model.", or none. This finds those before `ending`; false leaves `prefix` alone.
static bool find_prefix(const TensorTable *table, const char *ending, Name *prefix) {
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++) {
        const int length = (int)strlen(stored->name) - (int)strlen(ending);
        if (length >= 0 && strcmp(stored->name + length, ending) == 0 && (!length || stored->name[length - 1] == '.') &&
            plays_no_part(stored->name) == plays_no_part(ending)) {
            *prefix = format_name("%.*s", length, stored->name);
            return true;
        }
    }
    return false;
}

static Name role_name(const Assignment *self, const char *prefix, const Role *role) {
    const Name usual = join_name(prefix, self->checkpoint->gguf ? role->gguf_name : role->folder_name);
    const Name ollamas = join_name(prefix, ollama_tensor_name(role->gguf_name));
    return self->checkpoint->gguf && tensor_table_find(self->table, ollamas.text) ? ollamas : usual;
}

bool roles_check_type(const StoredTensor *stored, bool in_gguf, Error *err) {
    return !*stored->foreign_type ||
           FAIL(err, ERROR_UNSUPPORTED, "tensor %s has type %s, which is not supported; %s", stored->name,
                stored->foreign_type,
                in_gguf ? "use a Q4_K_M file, or any other K, IQ, Q4, Q5, Q8_0, MXFP4 or 16-bit one"
                        : "a folder must hold F32, F16 or BF16");
}

// Points a described tensor at the stored one of this name.
static bool locate(const Assignment *self, const char *name, Tensor *tensor, Error *err) {
    StoredTensor *stored = tensor_table_find(self->table, name);
    if (!stored)
        return FAIL(err, ERROR_BAD_FILE, "tensor %s is missing", name);
    if (!roles_check_type(stored, self->checkpoint->gguf, err))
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

static bool locate_weights(const Assignment *self, const char *name, Tensor *tensor, Error *err) {
    if (!locate(self, name, tensor, err))
        return false;
    const size_t count = (size_t)tensor->rows * (size_t)tensor->columns;
    self->checkpoint->parameters += count;
    self->checkpoint->parameters_by_type[tensor->type] += count;
    self->checkpoint->weight_bytes += weights_size(tensor->type, count);
    return true;
}

static void take_source(Tensor *tensor, const Tensor *from) {
    tensor->file = from->file;
    tensor->name = from->name;
    tensor->type = from->type;
    tensor->offset = from->offset;
}

static bool locate_joined(const Assignment *self, const char *name, const Join *join, LayerTensors *layer, Error *err) {
    Tensor whole = *role_tensor(layer, join->fields[0]);
    for (size_t i = 1; i < join->count; i++) {
        const Tensor *part = role_tensor(layer, join->fields[i]);
        whole.columns += join->vectors ? part->columns : 0;
        whole.rows += join->vectors ? 0 : part->rows;
    }
    if (!locate_weights(self, name, &whole, err))
        return false;
    if (join->vectors && weight_type_info(whole.type)->block_weights > 1)
        return FAIL(err, ERROR_UNSUPPORTED, "tensor %s is quantised; a joined bias must hold floats", name);
    for (size_t i = 0; i < join->count; i++) {
        Tensor *part = role_tensor(layer, join->fields[i]);
        take_source(part, &whole);
        whole.offset += weights_size(part->type, (size_t)part->rows * (size_t)part->columns);
    }
    return true;
}

// `count` stacks from one tensor, in which each expert has its matrices one after another.
static bool locate_stacks(const Assignment *self, const char *name, Tensor *const *stacks, int count, Location *starts,
                          Error *err) {
    const int experts = self->checkpoint->config.experts.count;
    Tensor whole = {.rows = count * stacks[0]->rows, .columns = stacks[0]->columns};
    if (!locate_weights(self, name, &whole, err))
        return false;
    const size_t bytes = weights_size(whole.type, (size_t)stacks[0]->stack.rows * (size_t)whole.columns);
    for (int part = 0; part < count; part++, starts += experts) {
        take_source(stacks[part], &whole);
        stacks[part]->stack.starts = starts;
        for (int expert = 0; expert < experts; expert++)
            starts[expert] = (Location){whole.file, whole.offset + (size_t)(expert * count + part) * bytes};
    }
    return true;
}

static bool locate_each_expert(const Assignment *self, const char *prefix, const Role *role, Tensor *stack,
                               Location *starts, Error *err) {
    stack->stack.starts = starts;
    for (int expert = 0; expert < self->checkpoint->config.experts.count; expert++) {
        const Name name = format_name("%smlp.experts.%d.%s", prefix, expert, role->folder_name);
        Tensor matrix = {.rows = stack->stack.rows, .columns = stack->columns};
        if (!locate_weights(self, name.text, &matrix, err))
            return false;
        if (expert == 0)
            take_source(stack, &matrix);
        if (matrix.type != stack->type)
            return FAIL(err, ERROR_UNSUPPORTED, "tensor %s is %s, but %s is %s; a layer's experts must be of one type",
                        name.text, weight_type_info(matrix.type)->name, stack->name,
                        weight_type_info(stack->type)->name);
        starts[expert] = (Location){matrix.file, matrix.offset};
    }
    return true;
}

// Gate and up may be joined in either kind of file, and a folder that does not join them has each expert apart. The
// layers of one model may differ in this.
static bool locate_experts(const Assignment *self, const char *prefix, int index, Error *err) {
    const Checkpoint *checkpoint = self->checkpoint;
    const int experts = checkpoint->config.experts.count;
    LayerTensors *layer = &checkpoint->layers[index];
    CheckpointFiles *files = checkpoint->files;
    if (!files->expert_starts)
        files->expert_starts = calloc((size_t)checkpoint->config.layers * LAYER_STACKS * experts, sizeof(Location));
    if (!files->expert_starts)
        return FAIL_MEMORY(err);
    Location *starts = files->expert_starts + (size_t)index * LAYER_STACKS * experts;
    const Name joined = join_name(prefix, checkpoint->gguf ? JOINED_EXPERTS : "mlp.experts.gate_up_proj");
    const bool is_joined = tensor_table_find(self->table, joined.text);
    if (is_joined) {
        if (!locate_stacks(self, joined.text, (Tensor *[]){&layer->experts_gate, &layer->experts_up}, 2, starts, err))
            return false;
        starts += 2 * experts;
    }
    for (const Role *role = LAYER_ROLES; role->gguf_name; role++) {
        Tensor *stack = role_tensor(layer, role->field);
        if (role->quirk != STACKED || stack->file)
            continue;
        const Name whole = join_name(prefix, checkpoint->gguf ? role->gguf_name : "mlp.experts.down_proj");
        if (!(checkpoint->gguf || is_joined ? locate_stacks(self, whole.text, &stack, 1, starts, err)
                                            : locate_each_expert(self, prefix, role, stack, starts, err)))
            return false;
        starts += experts;
    }
    return true;
}

static bool assign_layer(const Assignment *self, const char *prefix, int index, Error *err) {
    const Checkpoint *checkpoint = self->checkpoint;
    LayerTensors *layer = &checkpoint->layers[index];
    for (const Role *role = LAYER_ROLES; role->gguf_name; role++)
        if (role_is_in(checkpoint, index, role->place))
            *role_tensor(layer, role->field) = role_describe(checkpoint, role);
    for (const Join *join = JOINS; join->name; join++) {
        const Name name = join_name(prefix, join->name);
        if (checkpoint->gguf && role_is_in(checkpoint, index, join->place) &&
            tensor_table_find(self->table, name.text) && !locate_joined(self, name.text, join, layer, err))
            return false;
    }
    if (role_is_in(checkpoint, index, IN_MIXTURE) && !locate_experts(self, prefix, index, err))
        return false;
    for (const Role *role = LAYER_ROLES; role->gguf_name; role++) {
        const Name name = role_name(self, prefix, role);
        Tensor *tensor = role_tensor(layer, role->field);
        if (role_is_in(checkpoint, index, role->place) && !tensor->file &&
            !locate_weights(self, name.text, tensor, err))
            return false;
    }
    return true;
}

static Name layer_prefix(const Checkpoint *checkpoint, const char *model_prefix, int index) {
    return format_name("%s%s.%d.", model_prefix, checkpoint->gguf ? "blk" : "layers", index);
}

static bool assign_layers(const Assignment *self, const char *model_prefix, Error *err) {
    for (int index = 0; index < self->checkpoint->config.layers; index++) {
        const Name prefix = layer_prefix(self->checkpoint, model_prefix, index);
        if (!assign_layer(self, prefix.text, index, err))
            return false;
    }
    return true;
}

// A model's head is outside its prefix. A folder may name a codebook as PyTorch does, and a GGUF's MTP head may share
// the model's last norm.
static Name own_name(const Assignment *self, const char *prefix, const Role *role) {
    const bool is_head = role->place == IN_MODEL && role->field == offsetof(Checkpoint, head);
    const bool is_mtp_norm = role->place == IN_MTP && role->field == offsetof(Checkpoint, final_norm);
    Name head_prefix = {""};
    if (is_head && !self->checkpoint->gguf)
        find_prefix(self->table, role->folder_name, &head_prefix);
    const Name usual = role_name(self, is_head ? head_prefix.text : prefix, role);
    const Name other = is_mtp_norm ? join_name("", "output_norm.weight") : join_name(usual.text, ".weight");
    return !tensor_table_find(self->table, usual.text) && tensor_table_find(self->table, other.text) ? other : usual;
}

// A head that is present wins over tying, since a fine-tune may have trained it and kept the setting.
static bool assign_own_roles(const Assignment *self, const char *prefix, bool tied, Error *err) {
    for (const Role *role = CHECKPOINT_ROLES; role->gguf_name; role++) {
        const Name name = own_name(self, prefix, role);
        const bool may_lack =
            role->quirk == OPTIONAL && (tied || self->checkpoint->config.pooling || role->place != IN_MODEL);
        if (!role_is_in(self->checkpoint, 0, role->place) || (may_lack && !tensor_table_find(self->table, name.text)))
            continue;
        Tensor *tensor = role_tensor(self->checkpoint, role->field);
        *tensor = role_describe(self->checkpoint, role);
        if (!locate_weights(self, name.text, tensor, err))
            return false;
    }
    return true;
}

static bool apply_rope_divisors(const Assignment *self, Error *err) {
    static const char NAME[] = "rope_freqs.weight";
    RopeTable *attention = &self->checkpoint->config.rope;
    Tensor divisors = {.rows = 1, .columns = attention->rotary_dim / 2};
    return !self->checkpoint->gguf || !tensor_table_find(self->table, NAME) ||
           (locate(self, NAME, &divisors, err) && rope_divide_frequencies(attention, &divisors, err));
}

// A DFlash drafter may have no embedding.
static Name find_model_prefix(const Assignment *self) {
    Name prefix = format_name("%s", self->checkpoint->gguf ? "" : "model.");
    if (!self->checkpoint->gguf && !find_prefix(self->table, "embed_tokens.weight", &prefix))
        find_prefix(self->table, "fc.weight", &prefix);
    return prefix;
}

static bool is_ignored(const char *name, int layers, int mtp_blocks) {
    if (plays_no_part(name))
        return true;
    for (int block = layers; block < layers + mtp_blocks; block++) {
        char pattern[32];
        snprintf(pattern, sizeof pattern, "blk.%d.*", block);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

// An extra tensor usually changes the arithmetic, so running without it would give wrong text.
static bool refuse_leftovers(const TensorTable *table, int layers, int mtp_blocks, Error *err) {
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++)
        if (!stored->used && !is_ignored(stored->name, layers, mtp_blocks))
            return FAIL(err, ERROR_UNSUPPORTED, "tensor %s has no place in this architecture as heron runs it",
                        stored->name);
    return true;
}

bool roles_refuse_look_alikes(const TensorTable *table, Error *err) {
    static const struct {
        const char *pattern, *design;
    } SIGNS[] = {{"*markov*", "DSpark's design"},
                 {"*lilicorr*", "LiliCorr's design"},
                 {"d2t*", "a reduced vocabulary"},
                 {"*sink*", "attention sinks"},
                 {"*post_ffw_norm*", "a backbone other than Qwen3's"}};
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++)
        for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
            if (fnmatch(SIGNS[i].pattern, stored->name, 0) == 0)
                return FAIL(err, ERROR_UNSUPPORTED, "tensor %s marks a drafter with %s, which is not supported",
                            stored->name, SIGNS[i].design);
    return true;
}

// In a GGUF the head is the block after the model's last.
static Name mtp_prefix(const Checkpoint *checkpoint, const TensorTable *table) {
    if (checkpoint->gguf)
        return layer_prefix(checkpoint, "", checkpoint->config.layers);
    Name outer = {""};
    find_prefix(table, "mtp.fc.weight", &outer);
    return join_name(outer.text, "mtp.");
}

bool roles_find_mtp(const Checkpoint *checkpoint, const TensorTable *table) {
    const Name prefix = mtp_prefix(checkpoint, table);
    const Name name = join_name(prefix.text, checkpoint->gguf ? "nextn.eh_proj.weight" : "fc.weight");
    return checkpoint->config.family == FAMILY_QWEN35 && tensor_table_find(table, name.text);
}

static bool assign_mtp(const Assignment *self, Error *err) {
    ModelConfig *config = &self->checkpoint->config;
    const Name prefix = mtp_prefix(self->checkpoint, self->table);
    const Name layer = self->checkpoint->gguf ? prefix : layer_prefix(self->checkpoint, prefix.text, 0);
    config->layers = 1;
    config->mixers[0] = MIXER_ATTENTION;
    config->gdn = (GdnConfig){0};
    return assign_own_roles(self, prefix.text, true, err) && assign_layer(self, layer.text, 0, err);
}

bool roles_assign(Checkpoint *checkpoint, const TensorTable *table, const ConfigReading *reading, Error *err) {
    const Assignment self = {checkpoint, table};
    if (checkpoint->kind == CHECKPOINT_MTP)
        return assign_mtp(&self, err);
    const Name prefix = find_model_prefix(&self);
    return (checkpoint->kind != CHECKPOINT_DFLASH || roles_refuse_look_alikes(table, err)) &&
           assign_own_roles(&self, prefix.text, reading->tied, err) && assign_layers(&self, prefix.text, err) &&
           apply_rope_divisors(&self, err) &&
           (reading->keeps_leftovers || refuse_leftovers(table, checkpoint->config.layers, reading->mtp_blocks, err));
}
