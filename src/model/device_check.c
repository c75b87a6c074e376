// The quick check that comes before a model is loaded.
#include "device/check/ops.h"
#include "model/model.h"

// The long run passes the first segment of 256 keys, both in a large step and in small ones.
enum { LONG_ROWS = 262, SHORT_ROWS = 20 };
static const int CUTS[] = {1, 3, 253, 1, 0};

static void note_types(const Checkpoint *checkpoint, bool *used) {
    const Tensor *own[] = {checkpoint_head(checkpoint), &checkpoint->fuse, &checkpoint->selector};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        used[own[i]->type] |= own[i]->file != NULL;
    for (int i = 0; i < checkpoint->config.layers; i++) {
        const LayerTensors *layer = &checkpoint->layers[i];
        const Tensor *matrices[] = {&layer->query,
                                    &layer->key,
                                    &layer->value,
                                    &layer->attention_out,
                                    &layer->gdn_qkv,
                                    &layer->gdn_gate,
                                    &layer->gdn_alpha,
                                    &layer->gdn_beta,
                                    &layer->gdn_out,
                                    &layer->ffn_gate,
                                    &layer->ffn_up,
                                    &layer->ffn_down,
                                    &layer->router,
                                    &layer->shared_router,
                                    &layer->experts_gate,
                                    &layer->experts_up,
                                    &layer->experts_down,
                                    &layer->mixer_convolution.projection,
                                    &layer->ffn_convolution.projection};
        for (size_t j = 0; j < COUNT_OF(matrices); j++)
            used[matrices[j]->type] |= matrices[j]->file != NULL;
    }
}

static void check_matrices(Rig *rig, const Checkpoint *checkpoint) {
    bool used[WEIGHT_TYPE_LIMIT] = {0};
    note_types(checkpoint, used);
    if (checkpoint->drafter)
        note_types(checkpoint->drafter, used);
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    for (int type = 0; type < WEIGHT_TYPE_LIMIT; type++)
        if (used[type])
            check_matmul_briefly(rig, (WeightType)type);
    check_embedding(rig, checkpoint->embedding.type);
}

// Kernels depend on a head's width, not on how many heads there are, so few are run.
static void check_attention_layer(Rig *rig, AttentionConfig config, const LayerTensors *layer) {
    const int group = config.heads / config.kv_heads;
    const bool normalized = layer->query_norm.file != NULL;
    config.amplitude = 1; // the tolerance is for scores of about 1
    config.kv_heads = MIN(config.kv_heads, 2);
    config.heads = config.kv_heads * MIN(group, 8);
    check_attention(rig, config, normalized, (MixerRun){SHORT_ROWS, CUTS, .follower = layer->attention_out.type});
    config.heads = config.kv_heads = 1;
    check_attention(rig, config, normalized, (MixerRun){LONG_ROWS, CUTS, .follower = layer->attention_out.type});
}

static void check_gdn_layer(Rig *rig, GdnConfig config, const LayerTensors *layer) {
    const int group = config.value_heads / config.key_heads;
    config.key_heads = group == 1 ? 2 : 1;
    config.value_heads = 2;
    check_gdn(rig, config, (MixerRun){SHORT_ROWS, CUTS, .follower = layer->gdn_out.type});
}

static const LayerTensors *first_layer(const Checkpoint *checkpoint, MixerKind kind) {
    for (int i = 0; i < checkpoint->config.layers; i++)
        if (checkpoint->config.mixers[i] == kind)
            return &checkpoint->layers[i];
    return NULL;
}

static void check_mixers(Rig *rig, const Checkpoint *checkpoint) {
    const LayerTensors *attention = first_layer(checkpoint, MIXER_ATTENTION), *gdn = first_layer(checkpoint, MIXER_GDN);
    if (attention)
        check_attention_layer(rig, checkpoint->config.attention, attention);
    if (gdn)
        check_gdn_layer(rig, checkpoint->config.gdn, gdn);
}

static void note_expert_types(const Checkpoint *checkpoint, bool *used) {
    for (int i = 0; checkpoint && i < checkpoint->config.layers; i++) {
        const LayerTensors *layer = &checkpoint->layers[i];
        const Tensor *matrices[] = {&layer->experts_gate, &layer->experts_up, &layer->experts_down,
                                    &layer->ffn_gate,     &layer->ffn_up,     &layer->ffn_down};
        for (size_t j = 0; layer->router.file && j < COUNT_OF(matrices); j++)
            used[matrices[j]->type] |= matrices[j]->file != NULL;
    }
}

// The experts have code of their own for each type, and the types differ from layer to layer.
static void check_mixtures(Rig *rig, const Checkpoint *checkpoint) {
    bool used[WEIGHT_TYPE_LIMIT] = {0}, any = false;
    note_expert_types(checkpoint, used);
    note_expert_types(checkpoint->drafter, used);
    for (int type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        any |= used[type];
        if (used[type])
            check_experts_briefly(rig, (WeightType)type);
    }
    if (any)
        check_experts_of_a_prompt(rig);
}

// An MTP head's attention is its model's.
static void check_drafter(Rig *rig, const Checkpoint *target, const Checkpoint *drafter) {
    AttentionConfig attention = drafter->config.attention;
    attention.amplitude = 1;
    attention.heads = attention.kv_heads = 1;
    check_drafting_ops(rig, checkpoint_head(target)->type);
    if (drafter->kind == CHECKPOINT_DFLASH)
        check_draft_attention(rig, attention);
    if (drafter->kind == CHECKPOINT_MODEL)
        check_mixers(rig, drafter);
}

static void check_model(Rig *rig, const void *argument) {
    const Checkpoint *checkpoint = argument;
    check_matrices(rig, checkpoint);
    check_mixers(rig, checkpoint);
    check_mixtures(rig, checkpoint);
    check_select_briefly(rig, checkpoint->config.vocabulary);
    if (checkpoint->drafter)
        check_drafter(rig, checkpoint, checkpoint->drafter);
}

bool device_check_model(const CheckTarget *target, const Checkpoint *checkpoint, Error *err) {
    Error cause;
    if (rig_run(target, check_model, checkpoint, &cause))
        return true;
    *err = cause;
    return cause.code == ERROR_COMPUTE &&
           FAIL(err, ERROR_COMPUTE,
                "the device failed its check: %s; please report what 'heron doctor' prints, and use --cpu until it is "
                "fixed",
                cause.message);
}
