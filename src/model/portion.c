// Divides layers, heads and columns among devices.
#include "model/portion.h"

#include <math.h>

#include "quant/layout.h"

// In whole units and as near to `weights` as that allows, with at least one for each. The last has what is left over.
// Zeroed if there are too few.
static Share share_out(int total, int unit, const float *weights, int count, int index) {
    const int units = total / unit;
    if (units < count)
        return (Share){0};
    double all = 0, so_far = 0;
    for (int i = 0; i < count; i++)
        all += weights[i];
    int first = 0, end = 0;
    for (int i = 0; i <= index; i++) {
        so_far += weights[i];
        first = end;
        end = i == count - 1
                  ? total
                  : unit * MIN(MAX((int)lround(units * so_far / all), first / unit + 1), units - (count - 1 - i));
    }
    return (Share){first, end - first, total};
}

int placement_layers(const Placement *placement, int layers, int index) {
    const int total = layers - placement->front_layers, idle = MAX(0, placement->count - total);
    if (placement->tensor_parallel)
        return total;
    return index < idle ? 0
                        : share_out(total, 1, placement->shares + idle, placement->count - idle, index - idle).count;
}

// The widest blocks of one matrix, given by its offset in LayerTensors, over all layers.
static int block_columns(const Checkpoint *checkpoint, size_t matrix) {
    int widest = 1;
    for (int i = 0; i < checkpoint->config.layers; i++) {
        const Tensor *tensor = (const Tensor *)((const char *)&checkpoint->layers[i] + matrix);
        if (tensor->file)
            widest = MAX(widest, weight_type_info(tensor->type)->block_weights);
    }
    return widest;
}

// An output projection can be cut only between blocks, so heads go in runs that fill whole ones.
static Share share_heads(int heads, int columns_each, int block, const float *weights, int count, int index) {
    int unit = 1;
    while (unit * columns_each % block)
        unit++;
    return heads % unit ? (Share){0} : share_out(heads, unit, weights, count, index);
}

static void share_attention(const Placement *placement, const Checkpoint *checkpoint, int index, Portion *out) {
    const AttentionConfig *config = &checkpoint->config.attention;
    const int group = config->heads / config->kv_heads, sharers = placement->count / config->kv_heads;
    const int block = block_columns(checkpoint, offsetof(LayerTensors, attention_out));
    if (sharers < 2) {
        out->kv_heads =
            share_heads(config->kv_heads, group * config->head_dim, block, placement->shares, placement->count, index);
        out->heads = (Share){out->kv_heads.first * group, out->kv_heads.count * group, config->heads};
    } else if (placement->count % config->kv_heads == 0) {
        const int own = index / sharers;
        const Share queries =
            share_heads(group, config->head_dim, block, placement->shares + own * sharers, sharers, index % sharers);
        out->kv_heads = (Share){own, 1, config->kv_heads};
        out->heads = (Share){own * group + queries.first, queries.count, config->heads};
    }
}

// Columns of the output projection that one key head's values have side by side, and how often those come.
static Band value_heads(const GdnConfig *gdn, int size) {
    const int group = gdn->value_heads / gdn->key_heads;
    return gdn->tiled_heads ? (Band){size, group} : (Band){size * group, 1};
}

static Share share_columns(const Placement *placement, const Checkpoint *checkpoint, int width, size_t down,
                           int index) {
    const int least = MAX(block_columns(checkpoint, down), checkpoint->config.experts.count ? EXPERT_ALIGNMENT : 1);
    const int unit = width >= GROUP_COLUMNS * placement->count ? GROUP_COLUMNS : least; // which a GPU would pad to
    return share_out(width, unit, placement->shares, placement->count, index);
}

Portion portion_of(const Placement *placement, const Checkpoint *checkpoint, int index) {
    const ModelConfig *config = &checkpoint->config;
    Portion portion = {0};
    if (!placement->tensor_parallel || placement->count == 1)
        return portion;
    share_attention(placement, checkpoint, index, &portion);
    if (config->gdn.key_heads)
        portion.gdn_key_heads = share_heads(
            config->gdn.key_heads, value_heads(&config->gdn, config->gdn.value_dim).size,
            block_columns(checkpoint, offsetof(LayerTensors, gdn_out)), placement->shares, placement->count, index);
    portion.ffn_columns =
        share_columns(placement, checkpoint, config->ffn_width, offsetof(LayerTensors, ffn_down), index);
    portion.expert_columns =
        share_columns(placement, checkpoint, config->experts.width, offsetof(LayerTensors, experts_down), index);
    return portion;
}

bool placement_check(const Placement *placement, const Checkpoint *checkpoint, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    const Portion portion = portion_of(placement, checkpoint, 0);
    const struct {
        const char *name;
        int total, own;
    } parts[] = {{"attention heads", config->attention.heads, portion.heads.count},
                 {"GDN key heads", config->gdn.key_heads, portion.gdn_key_heads.count},
                 {"FFN columns", config->ffn_width, portion.ffn_columns.count},
                 {"columns of an expert", config->experts.width, portion.expert_columns.count}};
    for (size_t i = 0; placement->tensor_parallel && placement->count > 1 && i < COUNT_OF(parts); i++)
        if (parts[i].total && !parts[i].own)
            return FAIL(err, ERROR_UNSUPPORTED,
                        "the model's %d %s cannot be divided among %d cards in whole groups and %s blocks; use "
                        "--split-mode layer",
                        parts[i].total, parts[i].name, placement->count, checkpoint->type_name);
    return true;
}

ModelConfig portion_config(const Portion *portion, const ModelConfig *whole) {
    ModelConfig config = *whole;
    if (!portion->heads.of)
        return config;
    config.attention.heads = portion->heads.count;
    config.attention.kv_heads = portion->kv_heads.count;
    config.ffn_width = portion->ffn_columns.count;
    config.experts.width = portion->expert_columns.count;
    config.gdn.key_heads = portion->gdn_key_heads.count;
    if (whole->gdn.key_heads)
        config.gdn.value_heads = config.gdn.key_heads * (whole->gdn.value_heads / whole->gdn.key_heads);
    return config;
}

static Cut rows(Share share, Band band) {
    return (Cut){share, {band}, .of_columns = false};
}

static Cut columns(Share share, Band band) {
    return (Cut){share, {band}, .of_columns = true};
}

static void cut_attention(LayerTensors *layer, const AttentionConfig *config, const Portion *portion) {
    const Band head = {config->head_dim, 1}, query = {config->head_dim * (config->gated ? 2 : 1), 1};
    tensor_cut(&layer->query, rows(portion->heads, query));
    tensor_cut(&layer->key, rows(portion->kv_heads, head));
    tensor_cut(&layer->value, rows(portion->kv_heads, head));
    tensor_cut(&layer->query_bias, columns(portion->heads, query));
    tensor_cut(&layer->key_bias, columns(portion->kv_heads, head));
    tensor_cut(&layer->value_bias, columns(portion->kv_heads, head));
    tensor_cut(&layer->attention_out, columns(portion->heads, head));
}

static void cut_gdn(LayerTensors *layer, const GdnConfig *config, Share heads) {
    const Band values = value_heads(config, config->value_dim), scalars = value_heads(config, 1);
    const Cut channels = {heads, {{config->key_dim, 2}, values}, .of_columns = false};
    tensor_cut(&layer->gdn_qkv, channels);
    tensor_cut(&layer->gdn_conv, channels);
    tensor_cut(&layer->gdn_gate, rows(heads, values));
    tensor_cut(&layer->gdn_alpha, rows(heads, scalars));
    tensor_cut(&layer->gdn_beta, rows(heads, scalars));
    tensor_cut(&layer->gdn_decay_rate, columns(heads, scalars));
    tensor_cut(&layer->gdn_dt_bias, columns(heads, scalars));
    tensor_cut(&layer->gdn_out, columns(heads, values));
}

LayerTensors portion_tensors(const Portion *portion, const Checkpoint *checkpoint, int layer) {
    LayerTensors tensors = checkpoint->layers[layer];
    if (!portion->heads.of)
        return tensors;
    if (checkpoint->config.mixers[layer] == MIXER_GDN)
        cut_gdn(&tensors, &checkpoint->config.gdn, portion->gdn_key_heads);
    else
        cut_attention(&tensors, &checkpoint->config.attention, portion);
    tensor_cut(&tensors.ffn_gate, rows(portion->ffn_columns, (Band){1, 1}));
    tensor_cut(&tensors.ffn_up, rows(portion->ffn_columns, (Band){1, 1}));
    tensor_cut(&tensors.ffn_down, columns(portion->ffn_columns, (Band){1, 1}));
    const Band each_expert = {1, checkpoint->config.experts.count};
    tensor_cut(&tensors.experts_gate, rows(portion->expert_columns, each_expert));
    tensor_cut(&tensors.experts_up, rows(portion->expert_columns, each_expert));
    tensor_cut(&tensors.experts_down, columns(portion->expert_columns, (Band){1, 1}));
    return tensors;
}
