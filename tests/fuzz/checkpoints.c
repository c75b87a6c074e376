#include "checkpoints.h"
#include "model/checkpoint.h"

#include <stdlib.h>

static void read_last_row(const Tensor *tensor) {
    if (!tensor->file)
        return;
    REQUIRE(tensor->rows > 0 && tensor->columns > 0);
    void *row = calloc((size_t)tensor->columns, sizeof(float)); // no type is wider
    Error err;
    REQUIRE(row && tensor_read_rows(tensor, tensor->rows - 1, 1, row, &err));
    free(row);
}

bool check_checkpoint(const char *path) {
    Error err = {0};
    Checkpoint *checkpoint = checkpoint_open_any(path, &(ConfigOverrides){0}, &err);
    if (!accepted(checkpoint, &err))
        return false;
    const ModelConfig *config = &checkpoint->config;
    REQUIRE(config->layers > 0 && config->layers <= MAX_LAYERS && config->width > 0 && config->width <= MAX_WIDTH);
    REQUIRE(config->attention.heads % config->attention.kv_heads == 0);
    REQUIRE(config->rope.rotary_dim % 2 == 0 && config->rope.rotary_dim <= config->attention.head_dim);
    REQUIRE(__builtin_isfinite(config->norm_epsilon) && __builtin_isfinite(config->rope.amplitude));
    for (int i = 0; i < config->rope.rotary_dim / 2; i++)
        REQUIRE(__builtin_isfinite(config->rope.frequencies[i]));
    read_last_row(&checkpoint->embedding);
    read_last_row(&checkpoint->head);
    read_last_row(&checkpoint->fuse);
    for (int i = 0; i < config->layers; i++) {
        const LayerTensors *layer = &checkpoint->layers[i];
        const Tensor *tensors[] = {&layer->query,    &layer->key,      &layer->value,    &layer->attention_out,
                                   &layer->gdn_qkv,  &layer->gdn_conv, &layer->gdn_out,  &layer->mixer_norm,
                                   &layer->ffn_gate, &layer->ffn_up,   &layer->ffn_down, NULL};
        for (const Tensor **tensor = tensors; *tensor; tensor++)
            read_last_row(*tensor);
    }
    if (checkpoint->has_mtp) {
        Checkpoint *head = checkpoint_open_mtp(path, &(ConfigOverrides){0}, &err);
        accepted(head, &err);
        checkpoint_close(head);
    }
    checkpoint_close(checkpoint);
    return true;
}
