// Moves pages and slots. Each layer has its own array of them, and a block is one element of every such array.
#include "model/parts.h"

typedef struct {
    Device *device;
    DeviceBuffer *array; // NULL if the layer has none of that kind
    size_t bytes;        // of an element
} Part;

static Part part_of(const Model *model, int layer, BlockKind kind) {
    const ModelConfig *config = &model->config;
    const Shard *shard = model->shards;
    while (shard < last_shard(model) && layer >= shard->end_layer)
        shard++;
    if (kind != (config->mixers[layer] == MIXER_GDN ? BLOCK_SLOT : BLOCK_PAGE))
        return (Part){0};
    return kind == BLOCK_SLOT
               ? (Part){shard->device, model->layers[layer].gdn.slots, gdn_slot_bytes(&config->gdn)}
               : (Part){shard->device, model->layers[layer].attention.pages, attention_page_bytes(&config->attention)};
}

void model_copy_block(Model *model, BlockKind kind, int from, int to) {
    for (int layer = 0; layer < model->config.layers; layer++) {
        const Part part = part_of(model, layer, kind);
        if (part.array)
            part.device->copy(part.device, part.array, from * part.bytes, to * part.bytes, part.bytes);
    }
}

bool model_save_block(Model *model, BlockKind kind, int index, void *out) {
    for (int layer = 0; layer < model->config.layers; layer++) {
        const Part part = part_of(model, layer, kind);
        if (part.array && !part.device->read(part.device, part.array, index * part.bytes, out, part.bytes))
            return false;
        out = (char *)out + part.bytes;
    }
    return true;
}

void model_load_block(Model *model, BlockKind kind, int index, const void *in) {
    for (int layer = 0; layer < model->config.layers; layer++) {
        const Part part = part_of(model, layer, kind);
        if (part.array)
            part.device->write(part.device, part.array, index * part.bytes, in, part.bytes);
        in = (const char *)in + part.bytes;
    }
}
