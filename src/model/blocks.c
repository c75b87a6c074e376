// Moves pages and slots. Each shard of each layer has its own array of them, and a block is one element of every such
// array.
#include "model/drafters.h"

typedef struct {
    Device *device;
    DeviceBuffer *array;
    size_t bytes; // of an element
} Part;

// One of three things to do to every part of a block.
typedef struct {
    BlockKind kind;
    int index;
    int copy_to; // if there is neither of the next two
    char *out;   // each moves on with every part
    const char *in;
    bool failed;
} Move;

static void move_part(Move *move, Part part) {
    const size_t offset = move->index * part.bytes;
    if (move->out) {
        move->failed = move->failed || !part.device->read(part.device, part.array, offset, move->out, part.bytes);
        move->out += part.bytes;
    } else if (move->in) {
        part.device->write(part.device, part.array, offset, move->in, part.bytes);
        move->in += part.bytes;
    } else {
        part.device->copy(part.device, part.array, offset, move->copy_to * part.bytes, part.bytes);
    }
}

static void move_layers(Move *move, const Model *model) {
    for (const Shard *shard = model->shards; shard <= last_shard(model); shard++)
        for (int i = shard->first_layer; i < shard->end_layer; i++) {
            const ModelConfig *config = &shard->config;
            const Layer *layer = &shard->layers[i];
            if (config->mixers[i] == MIXER_GDN && move->kind == BLOCK_STATE)
                move_part(move, (Part){shard->device, layer->gdn.states, gdn_state_bytes(&config->gdn)});
            if (config->mixers[i] == MIXER_ATTENTION && move->kind == BLOCK_PAGE)
                move_part(move,
                          (Part){shard->device, layer->attention.pages, attention_page_bytes(&config->attention)});
        }
}

// The model's layers come first, then its drafter's, then an MTP head's hidden states.
static bool move_block(Model *model, Move move) {
    const DraftModel *drafter = model->drafter;
    drafter_catch_up(model);
    move_layers(&move, model);
    if (drafter)
        move_layers(&move, &drafter->body);
    if (drafter && drafter->last_hidden && move.kind == BLOCK_STATE)
        move_part(&move, (Part){last_shard(model)->device, drafter->last_hidden, sizeof(float) * model->config.width});
    return !move.failed;
}

void model_copy_block(Model *model, BlockKind kind, int from, int to) {
    move_block(model, (Move){kind, from, .copy_to = to});
}

// What one device holds is wrong if an earlier one has failed.
bool model_save_block(Model *model, BlockKind kind, int index, void *out) {
    return model_settle(model) && move_block(model, (Move){kind, index, .out = out});
}

void model_load_block(Model *model, BlockKind kind, int index, const void *in) {
    move_block(model, (Move){kind, index, .in = in});
}
