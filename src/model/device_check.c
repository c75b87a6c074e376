// Describes a checkpoint's ops to the quick check that comes before a model is loaded.
#include "model/model.h"

enum { MOST_OPS = 4 * WEIGHT_TYPE_LIMIT + 16 };

typedef struct {
    DeviceMatrix matrices[WEIGHT_TYPE_LIMIT];
    bool dense[WEIGHT_TYPE_LIMIT], routed[WEIGHT_TYPE_LIMIT];
    Op ops[MOST_OPS];
    size_t count;
} Outline;

static void add(Outline *outline, Op op) {
    outline->ops[outline->count++] = op;
}

static void add_matmul(Outline *outline, WeightType type, int shortlist_runs) {
    add(outline, (Op){OP_MATMUL, .matmul = {.activation = ACTIVATION_SILU,
                                            .products = {{.weights = &outline->matrices[type]}},
                                            .shortlist_runs = shortlist_runs}});
}

static void add_layers(Outline *outline, const Checkpoint *checkpoint) {
    const ModelConfig *config = &checkpoint->config;
    bool seen[2] = {0};
    for (int i = 0; i < config->layers; i++) {
        const LayerTensors *l = &checkpoint->layers[i];
        const Tensor *matrices[] = {&l->experts_gate,
                                    &l->experts_up,
                                    &l->experts_down,
                                    &l->ffn_gate,
                                    &l->ffn_up,
                                    &l->ffn_down,
                                    &l->query,
                                    &l->key,
                                    &l->value,
                                    &l->attention_out,
                                    &l->gdn_qkv,
                                    &l->gdn_gate,
                                    &l->gdn_alpha,
                                    &l->gdn_beta,
                                    &l->gdn_out,
                                    &l->router,
                                    &l->shared_router,
                                    &l->mixer_convolution.projection,
                                    &l->ffn_convolution.projection,
                                    checkpoint_head(checkpoint),
                                    &checkpoint->fuse,
                                    &checkpoint->selector};
        for (size_t j = 0; j < COUNT_OF(matrices); j++)
            (j < 6 && l->router.file ? outline->routed : outline->dense)[matrices[j]->type] |=
                matrices[j]->file != NULL;
        const bool is_gdn = config->mixers[i] == MIXER_GDN;
        if (seen[is_gdn])
            continue;
        seen[is_gdn] = true;
        add(outline, is_gdn ? (Op){OP_GDN, .gdn.config = config->gdn}
                            : (Op){OP_ATTENTION, .attention = {config->attention, checkpoint->dflash.visibility[i],
                                                               .rope = &config->rope}});
        add_matmul(outline, is_gdn ? l->gdn_out.type : l->attention_out.type, 0);
    }
}

bool device_check_model(const CheckTarget *target, const Checkpoint *checkpoint, Error *err) {
    Outline outline = {0};
    add_layers(&outline, checkpoint);
    if (checkpoint->drafter) {
        add_layers(&outline, checkpoint->drafter);
        add_matmul(&outline, checkpoint_head(checkpoint)->type, 1);
        add(&outline, (Op){.kind = OP_NORM});
        add(&outline, (Op){.kind = OP_SHIFT});
    }
    for (WeightType type = 0; type < (WeightType)WEIGHT_TYPE_LIMIT; type++) {
        DeviceMatrix *matrix = &outline.matrices[type];
        matrix->type = type;
        if (outline.dense[type])
            add_matmul(&outline, type, 0);
        if (outline.routed[type])
            add(&outline, (Op){OP_EXPERTS, .experts.banks = {{NULL, matrix, matrix, matrix}}});
    }
    add(&outline, (Op){OP_EMBED, .embed.matrix = &outline.matrices[checkpoint->embedding.type]});
    add(&outline, (Op){OP_TOP_K, .top_k.width = checkpoint->config.vocabulary});
    return device_check_ops(target, outline.ops, outline.count, err);
}
