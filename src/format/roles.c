#include "format/roles.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/sizes.h"
#include "format/rope.h"

typedef enum {
    ONE,
    WIDTH,
    FFN_WIDTH,
    VOCABULARY,
    HEAD_DIM,
    QUERIES, // with their gates
    KEYS,
    ATTENDED,
    GDN_CHANNELS,
    GDN_VALUES,
    GDN_HEADS,
    GDN_VALUE_DIM,
    GDN_TAPS,
    EXTENT_LIMIT,
} Extent;

// Which layers have a role.
typedef enum {
    IN_ALL,
    IN_QWEN35,
    IN_OLDER, // families before Qwen3.5
    IN_ATTENTION,
    IN_BIASED_ATTENTION,
    IN_NORMED_ATTENTION,
    IN_GDN,
    PLACE_LIMIT,
} Place;

// How some files differ from the checkpoint's convention.
typedef enum {
    PLAIN,
    NORM,       // centred on zero in Qwen3.5 folders
    DECAY_RATE, // a logarithm in folders
    ROTATED,    // RoPE pairs are adjacent in Llama GGUFs
} Quirk;

typedef struct {
    size_t field; // the Tensor's offset in its struct
    Place place;
    const char *gguf_name, *folder_name;
    Extent rows, columns;
    Quirk quirk;
} Role;

#define MODEL(field) offsetof(Checkpoint, field)
#define LAYER(field) offsetof(LayerTensors, field)

static const Role EMBEDDING = {
    MODEL(embedding), IN_ALL, "token_embd.weight", "embed_tokens.weight", VOCABULARY, WIDTH, PLAIN};
static const Role FINAL_NORM = {MODEL(final_norm), IN_ALL, "output_norm.weight", "norm.weight", ONE, WIDTH, NORM};
static const Role HEAD = {MODEL(head), IN_ALL, "output.weight", "lm_head.weight", VOCABULARY, WIDTH, PLAIN};

static const Role LAYER_ROLES[] = {
    {LAYER(mixer_norm), IN_ALL, "attn_norm.weight", "input_layernorm.weight", ONE, WIDTH, NORM},
    {LAYER(ffn_norm), IN_OLDER, "ffn_norm.weight", "post_attention_layernorm.weight", ONE, WIDTH, NORM},
    {LAYER(ffn_norm), IN_QWEN35, "post_attention_norm.weight", "post_attention_layernorm.weight", ONE, WIDTH, NORM},

    {LAYER(query), IN_ATTENTION, "attn_q.weight", "self_attn.q_proj.weight", QUERIES, WIDTH, ROTATED},
    {LAYER(key), IN_ATTENTION, "attn_k.weight", "self_attn.k_proj.weight", KEYS, WIDTH, ROTATED},
    {LAYER(value), IN_ATTENTION, "attn_v.weight", "self_attn.v_proj.weight", KEYS, WIDTH, PLAIN},
    {LAYER(query_bias), IN_BIASED_ATTENTION, "attn_q.bias", "self_attn.q_proj.bias", ONE, QUERIES, PLAIN},
    {LAYER(key_bias), IN_BIASED_ATTENTION, "attn_k.bias", "self_attn.k_proj.bias", ONE, KEYS, PLAIN},
    {LAYER(value_bias), IN_BIASED_ATTENTION, "attn_v.bias", "self_attn.v_proj.bias", ONE, KEYS, PLAIN},
    {LAYER(query_norm), IN_NORMED_ATTENTION, "attn_q_norm.weight", "self_attn.q_norm.weight", ONE, HEAD_DIM, NORM},
    {LAYER(key_norm), IN_NORMED_ATTENTION, "attn_k_norm.weight", "self_attn.k_norm.weight", ONE, HEAD_DIM, NORM},
    {LAYER(attention_out), IN_ATTENTION, "attn_output.weight", "self_attn.o_proj.weight", WIDTH, ATTENDED, PLAIN},

    {LAYER(gdn_qkv), IN_GDN, "attn_qkv.weight", "linear_attn.in_proj_qkv.weight", GDN_CHANNELS, WIDTH, PLAIN},
    {LAYER(gdn_gate), IN_GDN, "attn_gate.weight", "linear_attn.in_proj_z.weight", GDN_VALUES, WIDTH, PLAIN},
    {LAYER(gdn_alpha), IN_GDN, "ssm_alpha.weight", "linear_attn.in_proj_a.weight", GDN_HEADS, WIDTH, PLAIN},
    {LAYER(gdn_beta), IN_GDN, "ssm_beta.weight", "linear_attn.in_proj_b.weight", GDN_HEADS, WIDTH, PLAIN},
    {LAYER(gdn_conv), IN_GDN, "ssm_conv1d.weight", "linear_attn.conv1d.weight", GDN_CHANNELS, GDN_TAPS, PLAIN},
    {LAYER(gdn_decay_rate), IN_GDN, "ssm_a", "linear_attn.A_log", ONE, GDN_HEADS, DECAY_RATE},
    {LAYER(gdn_dt_bias), IN_GDN, "ssm_dt.bias", "linear_attn.dt_bias", ONE, GDN_HEADS, PLAIN},
    {LAYER(gdn_norm), IN_GDN, "ssm_norm.weight", "linear_attn.norm.weight", ONE, GDN_VALUE_DIM, PLAIN},
    {LAYER(gdn_out), IN_GDN, "ssm_out.weight", "linear_attn.out_proj.weight", WIDTH, GDN_VALUES, PLAIN},

    {LAYER(ffn_gate), IN_ALL, "ffn_gate.weight", "mlp.gate_proj.weight", FFN_WIDTH, WIDTH, PLAIN},
    {LAYER(ffn_up), IN_ALL, "ffn_up.weight", "mlp.up_proj.weight", FFN_WIDTH, WIDTH, PLAIN},
    {LAYER(ffn_down), IN_ALL, "ffn_down.weight", "mlp.down_proj.weight", WIDTH, FFN_WIDTH, PLAIN},
};

// A GGUF tensor that holds several roles, one after another.
typedef struct {
    const char *name;
    Place place;
    bool vectors; // they make one long row, where matrices stack
    size_t count, fields[3];
} Join;

static const Join JOINS[] = {
    {"attn_qkv.weight", IN_ATTENTION, false, 3, {LAYER(query), LAYER(key), LAYER(value)}},
    {"attn_qkv.bias", IN_BIASED_ATTENTION, true, 3, {LAYER(query_bias), LAYER(key_bias), LAYER(value_bias)}},
    {"attn_qkv_gate.weight", IN_GDN, false, 2, {LAYER(gdn_qkv), LAYER(gdn_gate)}},
    {"ssm_beta_alpha.weight", IN_GDN, false, 2, {LAYER(gdn_beta), LAYER(gdn_alpha)}},
};

// Tensors that play no part in a text model's logits: vision, the MTP head, scales for an 8-bit KV cache, and
// frequencies that old exports saved.
static const char *const IGNORED[] = {
    "model.visual.*", "visual.*", "mtp.*", "model.mtp.*", "*.k_scale", "*.v_scale", "*.rotary_emb.inv_freq"};

typedef struct {
    Checkpoint *checkpoint;
    const TensorTable *table;
    int extents[EXTENT_LIMIT];
} Assignment;

typedef struct {
    char text[MAX_TENSOR_NAME];
} Name;

static Name join_name(const char *prefix, const char *rest) {
    Name name;
    snprintf(name.text, sizeof name.text, "%s%s", prefix, rest);
    return name;
}

static Name role_name(const Assignment *self, const char *prefix, const Role *role) {
    return join_name(prefix, self->checkpoint->gguf ? role->gguf_name : role->folder_name);
}

static Tensor *tensor_at(void *owner, size_t field) {
    return (Tensor *)((char *)owner + field);
}

// Everything about a role's tensor but where it is and its type.
static Tensor describe(const Assignment *self, const Role *role) {
    const ModelConfig *config = &self->checkpoint->config;
    const bool in_gguf = self->checkpoint->gguf != NULL;
    Tensor tensor = {.rows = self->extents[role->rows], .columns = self->extents[role->columns]};
    if (role->quirk == NORM && !in_gguf && config->family == FAMILY_QWEN35)
        tensor.transform = VALUES_PLUS_ONE;
    if (role->quirk == DECAY_RATE && !in_gguf)
        tensor.transform = VALUES_NEGATIVE_EXP;
    if (role->quirk == ROTATED && in_gguf && config->family == FAMILY_LLAMA)
        tensor.interleaved_head = config->attention.head_dim;
    return tensor;
}

// Points a described tensor at the stored one of this name.
static bool locate(const Assignment *self, const char *name, Tensor *tensor, Error *err) {
    StoredTensor *stored = tensor_table_find(self->table, name);
    if (!stored)
        return FAIL(err, ERROR_BAD_FILE, "tensor %s is missing", name);
    if (*stored->foreign_type)
        return FAIL(err, ERROR_UNSUPPORTED, "tensor %s has type %s, which is not supported; %s", name,
                    stored->foreign_type,
                    self->checkpoint->gguf ? "use a Q4_K_M, Q5_K_M, Q6_K, Q8_0, Q4_0 or 16-bit file"
                                           : "a folder must hold F32, F16 or BF16");
    if (stored->rows != (uint64_t)tensor->rows || stored->columns != (uint64_t)tensor->columns)
        return FAIL(err, ERROR_BAD_FILE,
                    "tensor %s has shape [%" PRIu64 ", %" PRIu64 "], but the configuration calls for [%d, %d]", name,
                    stored->rows, stored->columns, tensor->rows, tensor->columns);
    stored->used = true;
    tensor->file = stored->file;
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

static bool assign_model_role(const Assignment *self, const char *prefix, const Role *role, Error *err) {
    const Name name = role_name(self, prefix, role);
    Tensor *tensor = tensor_at(self->checkpoint, role->field);
    *tensor = describe(self, role);
    return locate_weights(self, name.text, tensor, err);
}

static bool locate_joined(const Assignment *self, const char *name, const Join *join, LayerTensors *layer, Error *err) {
    Tensor whole = *tensor_at(layer, join->fields[0]);
    for (size_t i = 1; i < join->count; i++) {
        const Tensor *part = tensor_at(layer, join->fields[i]);
        whole.columns += join->vectors ? part->columns : 0;
        whole.rows += join->vectors ? 0 : part->rows;
    }
    if (!locate_weights(self, name, &whole, err))
        return false;
    if (join->vectors && weight_type_info(whole.type)->block_weights > 1)
        return FAIL(err, ERROR_UNSUPPORTED, "tensor %s is quantised; a joined bias must hold floats", name);
    for (size_t i = 0; i < join->count; i++) {
        Tensor *part = tensor_at(layer, join->fields[i]);
        part->file = whole.file;
        part->type = whole.type;
        part->offset = whole.offset;
        whole.offset += weights_size(part->type, (size_t)part->rows * (size_t)part->columns);
    }
    return true;
}

static bool assign_layer(const Assignment *self, const char *prefix, int index, Error *err) {
    const Family family = self->checkpoint->config.family;
    const bool attends = self->checkpoint->config.mixers[index] == MIXER_ATTENTION;
    const bool here[PLACE_LIMIT] = {
        [IN_ALL] = true,
        [IN_QWEN35] = family == FAMILY_QWEN35,
        [IN_OLDER] = family != FAMILY_QWEN35,
        [IN_ATTENTION] = attends,
        [IN_BIASED_ATTENTION] = attends && family == FAMILY_QWEN2,
        [IN_NORMED_ATTENTION] = attends && (family == FAMILY_QWEN3 || family == FAMILY_QWEN35),
        [IN_GDN] = !attends,
    };
    LayerTensors *layer = &self->checkpoint->layers[index];
    const Role *const end = LAYER_ROLES + COUNT_OF(LAYER_ROLES);
    for (const Role *role = LAYER_ROLES; role < end; role++)
        if (here[role->place])
            *tensor_at(layer, role->field) = describe(self, role);
    for (const Join *join = JOINS; join < JOINS + COUNT_OF(JOINS); join++) {
        const Name name = join_name(prefix, join->name);
        if (self->checkpoint->gguf && here[join->place] && tensor_table_find(self->table, name.text) &&
            !locate_joined(self, name.text, join, layer, err))
            return false;
    }
    for (const Role *role = LAYER_ROLES; role < end; role++) {
        const Name name = role_name(self, prefix, role);
        Tensor *tensor = tensor_at(layer, role->field);
        if (here[role->place] && !tensor->file && !locate_weights(self, name.text, tensor, err))
            return false;
    }
    return true;
}

static bool assign_layers(const Assignment *self, const char *model_prefix, Error *err) {
    for (int index = 0; index < self->checkpoint->config.layers; index++) {
        char prefix[64];
        snprintf(prefix, sizeof prefix, "%s%s.%d.", model_prefix, self->checkpoint->gguf ? "blk" : "layers", index);
        if (!assign_layer(self, prefix, index, err))
            return false;
    }
    return true;
}

// A head that is present wins over tying, since a fine-tune may have trained it and kept the setting.
static bool assign_head(const Assignment *self, bool tied, Error *err) {
    const Name name = role_name(self, "", &HEAD);
    return (tied && !tensor_table_find(self->table, name.text)) || assign_model_role(self, "", &HEAD, err);
}

static bool apply_rope_divisors(const Assignment *self, Error *err) {
    static const char NAME[] = "rope_freqs.weight";
    AttentionConfig *attention = &self->checkpoint->config.attention;
    Tensor divisors = {.rows = 1, .columns = attention->rotary_dim / 2};
    return !self->checkpoint->gguf || !tensor_table_find(self->table, NAME) ||
           (locate(self, NAME, &divisors, err) && rope_divide_frequencies(attention, &divisors, err));
}

// Multimodal folders, text-only ones, and those of a model saved without its head.
static const char *find_model_prefix(const Assignment *self) {
    static const char *const PREFIXES[] = {"model.language_model.", "model.", ""};
    for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
        const Name name = role_name(self, PREFIXES[i], &EMBEDDING);
        if (tensor_table_find(self->table, name.text))
            return PREFIXES[i];
    }
    return self->checkpoint->gguf ? "" : "model.";
}

static bool is_ignored(const char *name, int layers, int mtp_blocks) {
    for (size_t i = 0; i < COUNT_OF(IGNORED); i++)
        if (fnmatch(IGNORED[i], name, 0) == 0)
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

bool roles_assign(Checkpoint *checkpoint, const TensorTable *table, const ConfigReading *reading, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    const AttentionConfig *attention = &config->attention;
    const Assignment self = {
        .checkpoint = checkpoint,
        .table = table,
        .extents =
            {
                [ONE] = 1,
                [WIDTH] = config->width,
                [FFN_WIDTH] = config->ffn_width,
                [VOCABULARY] = config->vocabulary,
                [HEAD_DIM] = attention->head_dim,
                [QUERIES] = (attention->gated ? 2 : 1) * attention->heads * attention->head_dim,
                [KEYS] = attention->kv_heads * attention->head_dim,
                [ATTENDED] = attention->heads * attention->head_dim,
                [GDN_CHANNELS] = gdn_channels(&config->gdn),
                [GDN_VALUES] = config->gdn.value_heads * config->gdn.value_dim,
                [GDN_HEADS] = config->gdn.value_heads,
                [GDN_VALUE_DIM] = config->gdn.value_dim,
                [GDN_TAPS] = config->gdn.conv_taps,
            },
    };
    if (reading->mtp_blocks && !tensor_table_find(table, "blk.0.attn_norm.weight") &&
        !tensor_table_find(table, "blk.0.ffn_up.weight"))
        return FAIL(err, ERROR_INVALID, "holds only an MTP head; give the model's own GGUF");
    const char *prefix = find_model_prefix(&self);
    return assign_model_role(&self, prefix, &EMBEDDING, err) && assign_layers(&self, prefix, err) &&
           assign_model_role(&self, prefix, &FINAL_NORM, err) && assign_head(&self, reading->tied, err) &&
           apply_rope_divisors(&self, err) && refuse_leftovers(table, config->layers, reading->mtp_blocks, err);
}
