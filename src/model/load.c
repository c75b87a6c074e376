// Puts a checkpoint's tensors on a device, and makes room there for state and activations.
#include <stdlib.h>

#include "model/parts.h"

// After a failure every later call only counts, so that loading reads as a plain list. Measuring is loading that has
// failed from the start.
typedef struct {
    Device *device;
    Error *err;
    bool failed;
    int max_columns;
    ModelSizes sizes;
} Loader;

static void *checked(Loader *loader, void *result) {
    loader->failed = !result;
    return result;
}

static DeviceBuffer *new_buffer(Loader *loader, size_t bytes, const void *contents) {
    Device *device = loader->device;
    return loader->failed ? NULL : checked(loader, device->new_buffer(device, bytes, contents, loader->err));
}

static DeviceBuffer *new_rows(Loader *loader, int rows, int width) {
    loader->sizes.scratch += sizeof(float) * rows * width;
    return new_buffer(loader, sizeof(float) * rows * width, NULL);
}

static const DeviceMatrix *load_matrix(Loader *loader, const Tensor *tensor) {
    Device *device = loader->device;
    loader->max_columns = MAX(loader->max_columns, tensor->columns);
    loader->sizes.weights += device->matrix_bytes(device, tensor);
    return loader->failed ? NULL : checked(loader, device->new_matrix(device, tensor, loader->err));
}

// As floats, [columns, rows]: a vector as it is, and the convolution with each tap's channels side by side.
static const DeviceBuffer *load_transposed(Loader *loader, const Tensor *tensor) {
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
        buffer = new_buffer(loader, count * sizeof *stored, transposed);
    }
    free(stored);
    return buffer;
}

static DeviceBuffer *new_blocks(Loader *loader, BlockKind kind, size_t bytes, int count) {
    loader->sizes.block_bytes[kind] += bytes;
    return new_buffer(loader, bytes * count, NULL);
}

// Matrices load in the order that they run, so that a step reads memory from one end to the other.
static void load_attention(Loader *loader, const LayerTensors *tensors, AttentionLayer *layer) {
    layer->query = load_matrix(loader, &tensors->query);
    layer->key = load_matrix(loader, &tensors->key);
    layer->value = load_matrix(loader, &tensors->value);
    layer->out = load_matrix(loader, &tensors->attention_out);
    layer->query_bias = load_transposed(loader, &tensors->query_bias);
    layer->key_bias = load_transposed(loader, &tensors->key_bias);
    layer->value_bias = load_transposed(loader, &tensors->value_bias);
    layer->query_norm = load_transposed(loader, &tensors->query_norm);
    layer->key_norm = load_transposed(loader, &tensors->key_norm);
}

static void load_gdn(Loader *loader, const LayerTensors *tensors, GdnLayer *layer) {
    layer->qkv = load_matrix(loader, &tensors->gdn_qkv);
    layer->gate = load_matrix(loader, &tensors->gdn_gate);
    layer->alpha = load_matrix(loader, &tensors->gdn_alpha);
    layer->beta = load_matrix(loader, &tensors->gdn_beta);
    layer->out = load_matrix(loader, &tensors->gdn_out);
    layer->conv = load_transposed(loader, &tensors->gdn_conv);
    layer->decay_rate = load_transposed(loader, &tensors->gdn_decay_rate);
    layer->dt_bias = load_transposed(loader, &tensors->gdn_dt_bias);
    layer->norm = load_transposed(loader, &tensors->gdn_norm);
}

static Layer load_layer(Loader *loader, const Checkpoint *checkpoint, int index, const ModelLimits *limits) {
    const ModelConfig *config = &checkpoint->config;
    const LayerTensors *tensors = &checkpoint->layers[index];
    Layer layer = {.mixer_norm = load_transposed(loader, &tensors->mixer_norm)};
    if (config->mixers[index] == MIXER_GDN) {
        load_gdn(loader, tensors, &layer.gdn);
        layer.gdn.slots = new_blocks(loader, BLOCK_SLOT, gdn_slot_bytes(&config->gdn), limits->slots);
    } else {
        load_attention(loader, tensors, &layer.attention);
        layer.attention.pages = new_blocks(loader, BLOCK_PAGE, attention_page_bytes(&config->attention), limits->pages);
    }
    layer.ffn.norm = load_transposed(loader, &tensors->ffn_norm);
    layer.ffn.gate = load_matrix(loader, &tensors->ffn_gate);
    layer.ffn.up = load_matrix(loader, &tensors->ffn_up);
    layer.ffn.down = load_matrix(loader, &tensors->ffn_down);
    return layer;
}

static void make_activations(Loader *loader, const ModelConfig *config, int picks, Activations *a) {
    const AttentionConfig *attention = &config->attention;
    const GdnConfig *gdn = &config->gdn;
    const int heads_width = attention->heads * attention->head_dim,
              kv_width = attention->kv_heads * attention->head_dim;
    const int query_width = heads_width * (attention->gated ? 2 : 1), values_width = gdn->value_heads * gdn->value_dim;
    a->residual = new_rows(loader, MAX_STEP_ROWS, config->width);
    a->rotations = new_rows(loader, MAX_STEP_ROWS, attention->rotary_dim);
    a->projected[0] = new_rows(loader, MAX_STEP_ROWS, MAX(config->ffn_width, MAX(query_width, gdn_channels(gdn))));
    a->projected[1] = new_rows(loader, MAX_STEP_ROWS, MAX(kv_width, values_width));
    a->projected[2] = new_rows(loader, MAX_STEP_ROWS, MAX(kv_width, gdn->value_heads));
    a->projected[3] = new_rows(loader, MAX_STEP_ROWS, gdn->value_heads);
    a->mixed = new_rows(loader, MAX_STEP_ROWS, MAX(heads_width, values_width));
    a->picked = new_rows(loader, picks, config->width);
    a->logits = new_rows(loader, picks, config->vocabulary);
    a->selections = new_rows(loader, picks, sizeof(Selection) / sizeof(float));
}

static void arrange(Model *model, const ModelConfig *config, Placement placement) {
    model->config = *config;
    if (placement.front_layers)
        model->shards[model->shard_count++] =
            (Shard){&model->config, placement.front, .end_layer = placement.front_layers};
    model->shards[model->shard_count++] =
        (Shard){&model->config, placement.device, placement.front_layers, .end_layer = config->layers};
}

// Loads it if there is an `err` to report to, and otherwise only measures it.
static bool load_shard(Model *model, Shard *shard, const Checkpoint *checkpoint, const ModelLimits *limits,
                       ModelSizes *sizes, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    const bool first = shard == model->shards, last = shard == last_shard(model);
    Loader loader = {.device = shard->device, .err = err, .failed = !err};
    for (int i = shard->first_layer; i < shard->end_layer; i++)
        model->layers[i] = load_layer(&loader, checkpoint, i, limits);
    if (first)
        model->embedding = load_matrix(&loader, &checkpoint->embedding);
    if (last) {
        const Tensor *head = checkpoint->head.file ? &checkpoint->head : &checkpoint->embedding;
        model->final_norm = load_transposed(&loader, &checkpoint->final_norm);
        model->head = first && head == &checkpoint->embedding ? model->embedding : load_matrix(&loader, head);
    }
    make_activations(&loader, config, last ? limits->picks : 0, &shard->activations);

    const DeviceLimits needs = {
        .columns = loader.max_columns,
        .context = limits->context,
        .heads = config->attention.heads,
        .head_dim = config->attention.head_dim,
        .gdn = config->gdn,
        .picks = limits->picks,
        .vocabulary = config->vocabulary,
        .pages = MIN(limits->picks, MAX_STEP_SPANS) * DIVIDE_UP(limits->context, PAGE_TOKENS),
    };
    *sizes = loader.sizes;
    sizes->scratch += shard->device->scratch_bytes(shard->device, &needs);
    return !loader.failed && shard->device->reserve(shard->device, &needs, err);
}

ModelSizes model_measure(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits,
                         ModelSizes *front) {
    Model unused = {0};
    ModelSizes sizes = {0};
    arrange(&unused, &checkpoint->config, placement);
    for (int i = 0; i < unused.shard_count; i++) {
        *front = sizes;
        load_shard(&unused, &unused.shards[i], checkpoint, limits, &sizes, NULL);
    }
    return sizes;
}

Model *model_load(const Checkpoint *checkpoint, Placement placement, const ModelLimits *limits, Error *err) {
    Model *model = calloc(1, sizeof *model);
    if (!model) {
        error_out_of_memory(err);
        return NULL;
    }
    arrange(model, &checkpoint->config, placement);
    ModelSizes sizes;
    for (int i = 0; i < model->shard_count; i++)
        if (!load_shard(model, &model->shards[i], checkpoint, limits, &sizes, err)) {
            model_free(model);
            return NULL;
        }
    return model;
}

void model_free(Model *model) {
    free(model);
}
