// Puts a checkpoint's tensors on a device, and makes room there for state and activations.
#include <stdlib.h>

#include "model/parts.h"

// After a failure every later call does nothing, so that loading reads as a plain list.
typedef struct {
    Device *device;
    Error *err;
    bool failed;
    int max_columns;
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
    return new_buffer(loader, sizeof(float) * rows * width, NULL);
}

static const DeviceMatrix *load_matrix(Loader *loader, const Tensor *tensor) {
    Device *device = loader->device;
    loader->max_columns = MAX(loader->max_columns, tensor->columns);
    return loader->failed ? NULL : checked(loader, device->new_matrix(device, tensor, loader->err));
}

// As floats, [columns, rows]: a vector as it is, and the convolution with each tap's channels side by side.
static const DeviceBuffer *load_transposed(Loader *loader, const Tensor *tensor) {
    if (loader->failed || !tensor->file)
        return NULL;
    const size_t rows = (size_t)tensor->rows, columns = (size_t)tensor->columns, count = rows * columns;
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

// Matrices load in the order that they run, so that a step reads memory from one end to the other.
static void load_attention(Loader *loader, const LayerTensors *tensors, size_t page_bytes, AttentionLayer *layer) {
    layer->query = load_matrix(loader, &tensors->query);
    layer->key = load_matrix(loader, &tensors->key);
    layer->value = load_matrix(loader, &tensors->value);
    layer->out = load_matrix(loader, &tensors->attention_out);
    layer->query_bias = load_transposed(loader, &tensors->query_bias);
    layer->key_bias = load_transposed(loader, &tensors->key_bias);
    layer->value_bias = load_transposed(loader, &tensors->value_bias);
    layer->query_norm = load_transposed(loader, &tensors->query_norm);
    layer->key_norm = load_transposed(loader, &tensors->key_norm);
    layer->pages = new_buffer(loader, page_bytes, NULL);
}

static void load_gdn(Loader *loader, const LayerTensors *tensors, size_t slot_bytes, GdnLayer *layer) {
    layer->qkv = load_matrix(loader, &tensors->gdn_qkv);
    layer->gate = load_matrix(loader, &tensors->gdn_gate);
    layer->alpha = load_matrix(loader, &tensors->gdn_alpha);
    layer->beta = load_matrix(loader, &tensors->gdn_beta);
    layer->out = load_matrix(loader, &tensors->gdn_out);
    layer->conv = load_transposed(loader, &tensors->gdn_conv);
    layer->decay_rate = load_transposed(loader, &tensors->gdn_decay_rate);
    layer->dt_bias = load_transposed(loader, &tensors->gdn_dt_bias);
    layer->norm = load_transposed(loader, &tensors->gdn_norm);
    layer->slots = new_buffer(loader, slot_bytes, NULL);
}

static void load_layers(Loader *loader, const Checkpoint *checkpoint, const ModelLimits *limits, Layer *layers) {
    const ModelConfig *config = &checkpoint->config;
    for (int i = 0; i < config->layers; i++) {
        const LayerTensors *tensors = &checkpoint->layers[i];
        Layer *layer = &layers[i];
        layer->mixer_norm = load_transposed(loader, &tensors->mixer_norm);
        if (config->mixers[i] == MIXER_GDN)
            load_gdn(loader, tensors, gdn_slot_bytes(&config->gdn) * limits->slots, &layer->gdn);
        else
            load_attention(loader, tensors, attention_page_bytes(&config->attention) * limits->pages,
                           &layer->attention);
        layer->ffn.norm = load_transposed(loader, &tensors->ffn_norm);
        layer->ffn.gate = load_matrix(loader, &tensors->ffn_gate);
        layer->ffn.up = load_matrix(loader, &tensors->ffn_up);
        layer->ffn.down = load_matrix(loader, &tensors->ffn_down);
    }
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
}

Model *model_load(const Checkpoint *checkpoint, Device *device, const ModelLimits *limits, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    Model *model = calloc(1, sizeof *model + sizeof(Layer) * config->layers);
    if (!model) {
        error_out_of_memory(err);
        return NULL;
    }
    model->config = *config;
    model->device = device;

    Loader loader = {.device = device, .err = err};
    load_layers(&loader, checkpoint, limits, model->layers);
    model->final_norm = load_transposed(&loader, &checkpoint->final_norm);
    model->embedding = load_matrix(&loader, &checkpoint->embedding);
    model->head = checkpoint->head.file ? load_matrix(&loader, &checkpoint->head) : model->embedding;
    make_activations(&loader, config, limits->picks, &model->activations);

    const DeviceLimits needs = {loader.max_columns, limits->context, config->attention.heads,
                                config->attention.head_dim};
    if (loader.failed || !device->reserve(device, &needs, err)) {
        model_free(model);
        return NULL;
    }
    return model;
}

void model_free(Model *model) {
    free(model);
}
