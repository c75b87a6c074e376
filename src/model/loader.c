#include "model/loader.h"

#include <stdlib.h>

#include "quant/layout.h"

void loader_out_of_memory(Loader *loader) {
    error_out_of_memory(loader->err);
    loader->failed = true;
}

// `result`, which is NULL for a failure.
static void *checked(Loader *loader, void *result) {
    loader->failed = !result;
    return result;
}

static DeviceBuffer *new_buffer(Loader *loader, size_t bytes, const void *contents) {
    Device *device = loader->device;
    return loader->failed ? NULL : checked(loader, device->new_buffer(device, bytes, contents, loader->err));
}

void *loader_host_memory(Loader *loader, size_t bytes) {
    loader->host_sizes.weights += bytes;
    void *memory = loader->failed ? NULL : malloc(bytes);
    if (!memory && !loader->failed)
        loader_out_of_memory(loader);
    return memory;
}

DeviceBuffer *loader_rows(Loader *loader, int rows, int width) {
    loader->sizes.scratch += sizeof(float) * rows * width;
    return new_buffer(loader, sizeof(float) * rows * width, NULL);
}

const DeviceMatrix *loader_matrix(Loader *loader, const Tensor *tensor) {
    Device *device = loader->device;
    if (!tensor->file)
        return NULL;
    loader->needs.columns = MAX(loader->needs.columns, tensor->columns);
    loader->sizes.weights += device->matrix_bytes(device, tensor);
    loader->sizes.widening += layout_widening(tensor->type, (uint64_t)tensor->rows * (uint64_t)tensor->columns);
    return loader->failed ? NULL : checked(loader, device->new_matrix(device, tensor, loader->err));
}

static const DeviceBuffer *load_floats(Loader *loader, const Tensor *tensor, bool transposes) {
    const size_t rows = (size_t)tensor->rows, columns = (size_t)tensor->columns, count = rows * columns;
    loader->sizes.weights += count * sizeof(float);
    if (loader->failed || !tensor->file)
        return NULL;
    float *stored = calloc(2 * count, sizeof *stored);
    const DeviceBuffer *buffer = NULL;
    loader->failed = !(stored ? tensor_read_floats(tensor, stored, loader->err) : FAIL_MEMORY(loader->err));
    if (!loader->failed) {
        float *transposed = stored + count;
        for (size_t i = 0; i < count; i++)
            transposed[i % columns * rows + i / columns] = stored[i];
        buffer = new_buffer(loader, count * sizeof *stored, transposes ? transposed : stored);
    }
    free(stored);
    return buffer;
}

const DeviceBuffer *loader_floats(Loader *loader, const Tensor *tensor) {
    return load_floats(loader, tensor, false);
}

DeviceBuffer *loader_blocks(Loader *loader, BlockKind kind, size_t bytes, int spares) {
    const int count = kind == BLOCK_PAGE ? loader->limits->pages : loader->limits->states;
    loader->sizes.block_bytes[kind] += bytes;
    loader->sizes.scratch += bytes * spares;
    return new_buffer(loader, bytes * (count + spares), NULL);
}

Journals loader_logs(Loader *loader, int entry_floats) {
    const ModelLimits *limits = loader->limits;
    return limits->drafts
               ? (Journals){loader_rows(loader, limits->journals * limits->drafts, entry_floats), limits->drafts}
               : (Journals){0};
}

// The device chooses which memory it lies in, so it counts against both.
Outbox loader_outbox(Loader *loader, int width) {
    const size_t bytes = sizeof(float) * DEFAULT_STEP_ROWS * width;
    Outbox outbox = {0};
    loader->sizes.scratch += bytes;
    loader->host_sizes.scratch += bytes;
    loader->failed = loader->failed || !loader->device->new_outbox(loader->device, bytes, &outbox, loader->err);
    return outbox;
}

// Matrices load in the order that they run, so that a step reads memory from one end to the other.
static void load_attention(Loader *loader, const LayerTensors *tensors, AttentionLayer *layer) {
    layer->query = loader_matrix(loader, &tensors->query);
    layer->key = loader_matrix(loader, &tensors->key);
    layer->value = loader_matrix(loader, &tensors->value);
    layer->out = loader_matrix(loader, &tensors->attention_out);
    layer->query_bias = loader_floats(loader, &tensors->query_bias);
    layer->key_bias = loader_floats(loader, &tensors->key_bias);
    layer->value_bias = loader_floats(loader, &tensors->value_bias);
    layer->query_norm = loader_floats(loader, &tensors->query_norm);
    layer->key_norm = loader_floats(loader, &tensors->key_norm);
}

static void load_gdn(Loader *loader, const LayerTensors *tensors, GdnLayer *layer) {
    layer->qkv = loader_matrix(loader, &tensors->gdn_qkv);
    layer->gate = loader_matrix(loader, &tensors->gdn_gate);
    layer->alpha = loader_matrix(loader, &tensors->gdn_alpha);
    layer->beta = loader_matrix(loader, &tensors->gdn_beta);
    layer->out = loader_matrix(loader, &tensors->gdn_out);
    layer->conv = load_floats(loader, &tensors->gdn_conv, true); // each tap's channels side by side
    layer->decay_rate = loader_floats(loader, &tensors->gdn_decay_rate);
    layer->dt_bias = loader_floats(loader, &tensors->gdn_dt_bias);
    layer->norm = loader_floats(loader, &tensors->gdn_norm);
}

static Convolution load_convolution(Loader *loader, const ConvolutionTensors *tensors) {
    const DeviceBuffer *base = loader_floats(loader, &tensors->base);
    return (Convolution){base, loader_matrix(loader, &tensors->projection)};
}

static FfnMatrices load_ffn_matrices(Loader *loader, const Tensor *gate, const Tensor *up, const Tensor *down) {
    FfnMatrices matrices = {.gate = loader_matrix(loader, gate)};
    matrices.up = loader_matrix(loader, up);
    matrices.down = loader_matrix(loader, down);
    return matrices;
}

static FfnMatrices load_bank(Loader *loader, int experts, int used, const Tensor *gate, const Tensor *up,
                             const Tensor *down) {
    ExpertLimits *needs = &loader->needs.experts;
    if (gate->file)
        *needs = (ExpertLimits){MAX(needs->count, experts), MAX(needs->used, used), MAX(needs->columns, gate->columns),
                                MAX(needs->width, down->columns),
                                needs->layouts | 1U << layout_of(gate->type) | 1U << layout_of(up->type) |
                                    1U << layout_of(down->type)};
    return load_ffn_matrices(loader, gate, up, down);
}

static FeedForward load_ffn(Loader *loader, const LayerTensors *tensors, const ExpertsConfig *config, bool on_host) {
    FeedForward ffn = {.norm = loader_floats(loader, &tensors->ffn_norm)};
    if (!config->count) {
        ffn.dense = load_ffn_matrices(loader, &tensors->ffn_gate, &tensors->ffn_up, &tensors->ffn_down);
        return ffn;
    }
    Loader *owner = on_host ? loader->host : loader;
    ffn.router = loader_matrix(loader, &tensors->router);
    ffn.shared_router = loader_matrix(loader, &tensors->shared_router);
    owner->failed |= loader->failed;
    ffn.host_norm = on_host ? loader_floats(owner, &tensors->ffn_norm) : NULL;
    ffn.experts = load_bank(owner, config->count, config->used, &tensors->experts_gate, &tensors->experts_up,
                            &tensors->experts_down);
    loader->failed |= owner->failed;
    ffn.dense = load_bank(loader, 1, 0, &tensors->ffn_gate, &tensors->ffn_up, &tensors->ffn_down);
    return ffn;
}

static Layer load_layer(Loader *loader, const Checkpoint *checkpoint, const Shard *shard, int index, int spare_slots) {
    const ModelConfig *config = &shard->config;
    const LayerTensors own = portion_tensors(&shard->portion, checkpoint, index), *tensors = &own;
    Layer layer = {.mixer_norm = loader_floats(loader, &tensors->mixer_norm)};
    layer.mixer_convolution = load_convolution(loader, &tensors->mixer_convolution);
    if (config->mixers[index] == MIXER_GDN) {
        load_gdn(loader, tensors, &layer.gdn);
        layer.gdn.states = loader_blocks(loader, BLOCK_STATE, gdn_state_bytes(&config->gdn), spare_slots);
        layer.gdn.journals = loader_logs(loader, gdn_journal_entry(&config->gdn).floats);
    } else {
        load_attention(loader, tensors, &layer.attention);
        layer.attention.pages = loader_blocks(loader, BLOCK_PAGE, attention_page_bytes(&config->attention), 0);
        layer.attention.visibility = checkpoint->dflash.visibility[index];
    }
    layer.ffn_convolution = load_convolution(loader, &tensors->ffn_convolution);
    layer.ffn = load_ffn(loader, tensors, &config->experts, shard->host_experts && index < shard->host_experts->layers);
    return layer;
}

void loader_layers(Loader *loader, const Checkpoint *checkpoint, Shard *shard, int spare_slots) {
    if (!loader->failed) {
        shard->layers = calloc((size_t)shard->end_layer, sizeof *shard->layers);
        if (!shard->layers)
            loader_out_of_memory(loader);
    }
    for (int i = shard->first_layer; i < shard->end_layer; i++) {
        const Layer layer = load_layer(loader, checkpoint, shard, i, spare_slots);
        if (shard->layers)
            shard->layers[i] = layer;
    }
}

// A model and its drafter share the device's scratch.
static void widen_needs(DeviceLimits *needs, const ModelConfig *config, int logits) {
    needs->heads = MAX(needs->heads, config->attention.heads);
    needs->columns = MAX(needs->columns, config->width);
    needs->head_entries =
        MAX(needs->head_entries, config->attention.heads * ROUND_UP(config->attention.head_dim, HEAD_ALIGNMENT));
    needs->gdn.key_heads = MAX(needs->gdn.key_heads, config->gdn.key_heads);
    needs->gdn.value_heads = MAX(needs->gdn.value_heads, config->gdn.value_heads);
    needs->gdn.key_dim = MAX(needs->gdn.key_dim, config->gdn.key_dim);
    needs->gdn.value_dim = MAX(needs->gdn.value_dim, config->gdn.value_dim);
    needs->vocabulary = MAX(needs->vocabulary, logits);
}

Activations loader_activations(Loader *loader, const ModelConfig *config, int output_rows, int logits) {
    const AttentionConfig *attention = &config->attention;
    const GdnConfig *gdn = &config->gdn;
    const int heads_width = attention->heads * attention->head_dim,
              kv_width = attention->kv_heads * attention->head_dim;
    const int query_width = heads_width * (attention->gated ? 2 : 1), values_width = gdn->value_heads * gdn->value_dim;
    const int ffn_width = config->experts.count ?: config->ffn_width; // a mixture keeps only its scores here
    Activations a = {0};
    a.residual = loader_rows(loader, DEFAULT_STEP_ROWS, config->width);
    a.rotations = loader_rows(loader, DEFAULT_STEP_ROWS, rotation_floats(&config->rope));
    a.projected[0] = loader_rows(loader, DEFAULT_STEP_ROWS, MAX(ffn_width, MAX(query_width, gdn_channels(gdn))));
    a.projected[1] = loader_rows(loader, DEFAULT_STEP_ROWS, MAX(kv_width, values_width));
    a.projected[2] = loader_rows(loader, DEFAULT_STEP_ROWS, MAX(kv_width, gdn->value_heads));
    a.projected[3] = loader_rows(loader, DEFAULT_STEP_ROWS, gdn->value_heads);
    a.mixed = loader_rows(loader, DEFAULT_STEP_ROWS, MAX(heads_width, values_width));
    a.output_rows_only = loader_rows(loader, output_rows, config->width);
    a.logits = loader_rows(loader, output_rows, logits);
    a.top_logits = loader_rows(loader, output_rows, sizeof(TopLogits) / sizeof(float));
    widen_needs(&loader->needs, config, logits);
    return a;
}
