#include "model/drafter.h"

#include "model/family.h"

static bool expect_same(const char *what, int own, int targets, Error *err) {
    return own == targets || FAIL(err, ERROR_INVALID, "its %s is %d, but the model's is %d", what, own, targets);
}

// The last layer's residual is no tap: the authors' code is given the normed state there.
static bool check_taps(const Graph *graph, int layers, Error *err) {
    if (graph->target_layers && !expect_same("target's layer count", graph->target_layers, layers, err))
        return false;
    for (int i = 0; i < graph->tap_count; i++)
        if (graph->taps[i] >= layers - 1)
            return FAIL(err, ERROR_INVALID, "it taps layer %d, but the model has only layers 0 to %d to tap",
                        graph->taps[i], layers - 2);
    return true;
}

// It also takes the model's RoPE, which the user may have overridden.
static bool check_mtp(Checkpoint *head, const Checkpoint *model, Error *err) {
    const AttentionConfig *own = &head->config.attention, *targets = &model->config.attention;
    if (head->family->mtp != model->family->mtp)
        return FAIL(err, ERROR_INVALID, "it is an MTP head for %s, but the model is %s", head->config.architecture,
                    model->config.architecture);
    const bool same = expect_same("head count", own->heads, targets->heads, err) &&
                      expect_same("KV head count", own->kv_heads, targets->kv_heads, err) &&
                      expect_same("head size", own->head_dim, targets->head_dim, err);
    if (same)
        head->config.rope = model->config.rope;
    return same;
}

bool drafter_check(const Checkpoint *model, Checkpoint *drafter, Error *err) {
    const ModelConfig *own = &drafter->config, *target = &model->config;
    if (own->bidirectional || target->bidirectional)
        return FAIL(err, ERROR_INVALID, "%s is an encoder, which writes no text to draft",
                    own->bidirectional ? drafter->name : model->name);
    return drafter->kind == CHECKPOINT_MODEL ||
           (expect_same("hidden size", own->width, target->width, err) &&
            expect_same("vocabulary", own->vocabulary, target->vocabulary, err) &&
            (drafter->kind == CHECKPOINT_MTP ? check_mtp(drafter, model, err)
                                             : check_taps(&drafter->graph, target->layers, err))) ||
           FAIL_IN(err, "the drafter %s does not fit %s", drafter->name, model->name);
}

bool drafter_attach(Checkpoint *model, Checkpoint *drafter, Error *err) {
    model->drafter = drafter;
    return drafter_check(model, drafter, err);
}

const char *drafter_kind_name(const Checkpoint *drafter) {
    if (drafter->kind == CHECKPOINT_DFLASH)
        return drafter->graph.query_head ? "DFlash2" : "DFlash";
    return drafter->kind == CHECKPOINT_MTP ? "MTP" : "a smaller model";
}
