// Moves pages and slots. Each layer has its own array of them, and a block is one element of every such array.
#include "model/parts.h"

// The layer's array of that kind, or NULL; and the size of an element.
static DeviceBuffer *part_of(const Model *model, int layer, BlockKind kind, size_t *bytes) {
    const ModelConfig *config = &model->config;
    if (config->mixers[layer] == MIXER_GDN) {
        *bytes = gdn_slot_bytes(&config->gdn);
        return kind == BLOCK_SLOT ? model->layers[layer].gdn.slots : NULL;
    }
    *bytes = attention_page_bytes(&config->attention);
    return kind == BLOCK_PAGE ? model->layers[layer].attention.pages : NULL;
}

void model_copy_block(Model *model, BlockKind kind, int from, int to) {
    size_t bytes;
    for (int layer = 0; layer < model->config.layers; layer++) {
        DeviceBuffer *array = part_of(model, layer, kind, &bytes);
        if (array)
            model->device->copy(model->device, array, from * bytes, to * bytes, bytes);
    }
}

void model_save_block(Model *model, BlockKind kind, int index, void *out) {
    size_t bytes;
    for (int layer = 0; layer < model->config.layers; layer++) {
        const DeviceBuffer *array = part_of(model, layer, kind, &bytes);
        if (array) {
            model->device->read(model->device, array, index * bytes, out, bytes);
            out = (char *)out + bytes;
        }
    }
}

void model_load_block(Model *model, BlockKind kind, int index, const void *in) {
    size_t bytes;
    for (int layer = 0; layer < model->config.layers; layer++) {
        DeviceBuffer *array = part_of(model, layer, kind, &bytes);
        if (array) {
            model->device->write(model->device, array, index * bytes, in, bytes);
            in = (const char *)in + bytes;
        }
    }
}
