#include "checkpoints.h"
#include "model/checkpoint.h"

#include <stdlib.h>

static void read_last_row(const Tensor *tensor) {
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
    REQUIRE(__builtin_isfinite(config->norm_epsilon));
    for (RopeId id = 1; id < checkpoint->graph.rope_count; id++) {
        const RopeTable *rope = checkpoint->graph.ropes[id];
        REQUIRE(rope->rotary_dim % 2 == 0 && rope->rotary_dim <= config->attention.head_dim);
        REQUIRE(__builtin_isfinite(rope->amplitude));
        for (int i = 0; i < rope->rotary_dim / 2; i++)
            REQUIRE(__builtin_isfinite(rope->frequencies[i]));
    }
    EACH_WEIGHT (weight, &checkpoint->graph)
        read_last_row(&weight->tensor);
    if (checkpoint->has_mtp) {
        Checkpoint *head = checkpoint_open_mtp(path, &(ConfigOverrides){0}, &err);
        accepted(head, &err);
        checkpoint_close(head);
    }
    checkpoint_close(checkpoint);
    return true;
}
