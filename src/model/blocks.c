// Moves pages and slots. Each layer has its own array of them, and a block is one element of every such array.
#include "model/drafters.h"

typedef struct {
    Device *device;
    DeviceBuffer *array; // NULL if the layer has none of that kind
    size_t bytes;        // of an element
} Part;

static Part layer_part(const Model *model, int layer, BlockKind kind) {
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

// The model's layers come first, then its drafter's, then an MTP head's hidden states.
static int part_count(const Model *model) {
    return model->config.layers + (model->drafter ? model->drafter->body.config.layers + 1 : 0);
}

static Part part_of(const Model *model, int index, BlockKind kind) {
    const DraftModel *drafter = model->drafter;
    if (index < model->config.layers || !drafter)
        return layer_part(model, index, kind);
    if (index < part_count(model) - 1)
        return layer_part(&drafter->body, index - model->config.layers, kind);
    return kind == BLOCK_SLOT && drafter->last_hidden
               ? (Part){last_shard(model)->device, drafter->last_hidden, sizeof(float) * model->config.width}
               : (Part){0};
}

void model_copy_block(Model *model, BlockKind kind, int from, int to) {
    drafter_catch_up(model);
    for (int i = 0; i < part_count(model); i++) {
        const Part part = part_of(model, i, kind);
        if (part.array)
            part.device->copy(part.device, part.array, from * part.bytes, to * part.bytes, part.bytes);
    }
}

bool model_save_block(Model *model, BlockKind kind, int index, void *out) {
    drafter_catch_up(model);
    for (int i = 0; i < part_count(model); i++) {
        const Part part = part_of(model, i, kind);
        if (part.array && !part.device->read(part.device, part.array, index * part.bytes, out, part.bytes))
            return false;
        out = (char *)out + part.bytes;
    }
    return true;
}

void model_load_block(Model *model, BlockKind kind, int index, const void *in) {
    drafter_catch_up(model);
    for (int i = 0; i < part_count(model); i++) {
        const Part part = part_of(model, i, kind);
        if (part.array)
            part.device->write(part.device, part.array, index * part.bytes, in, part.bytes);
        in = (const char *)in + part.bytes;
    }
}
