#include "model/drafter.h"

static bool expect_same(const char *what, int own, int targets, Error *err) {
    return own == targets || FAIL(err, ERROR_INVALID, "its %s is %d, but the model's is %d", what, own, targets);
}

// The last layer's residual is no tap: the authors' code is given the normed state there.
static bool check_taps(const DflashConfig *dflash, int layers, Error *err) {
    if (dflash->target_layers && !expect_same("target's layer count", dflash->target_layers, layers, err))
        return false;
    for (int i = 0; i < dflash->tap_count; i++)
        if (dflash->taps[i] >= layers - 1)
            return FAIL(err, ERROR_INVALID, "it taps layer %d, but the model has only layers 0 to %d to tap",
                        dflash->taps[i], layers - 2);
    return true;
}

// It also takes the model's RoPE, which the user may have overridden.
static bool check_mtp(ModelConfig *own, const ModelConfig *target, Error *err) {
    if (target->family != FAMILY_QWEN35)
        return FAIL(err, ERROR_INVALID, "it is an MTP head for Qwen3.5, but the model is %s",
                    config_architecture(target));
    const bool same = expect_same("head count", own->attention.heads, target->attention.heads, err) &&
                      expect_same("KV head count", own->attention.kv_heads, target->attention.kv_heads, err) &&
                      expect_same("head size", own->attention.head_dim, target->attention.head_dim, err);
    if (same)
        own->attention = target->attention, own->rope = target->rope;
    return same;
}

bool drafter_check(const Checkpoint *model, Checkpoint *drafter, Error *err) {
    ModelConfig *own = &drafter->config;
    const ModelConfig *target = &model->config;
    return drafter->kind == CHECKPOINT_MODEL ||
           (expect_same("hidden size", own->width, target->width, err) &&
            expect_same("vocabulary", own->vocabulary, target->vocabulary, err) &&
            (drafter->kind == CHECKPOINT_MTP ? check_mtp(own, target, err)
                                             : check_taps(&drafter->dflash, target->layers, err))) ||
           FAIL_IN(err, "the drafter %s does not fit %s", drafter->name, model->name);
}

bool drafter_attach(Checkpoint *model, Checkpoint *drafter, Error *err) {
    model->drafter = drafter;
    return drafter_check(model, drafter, err);
}

const char *drafter_kind_name(const Checkpoint *drafter) {
    if (drafter->kind == CHECKPOINT_DFLASH)
        return drafter->dflash.selector_candidates ? "DFlash2" : "DFlash";
    return drafter->kind == CHECKPOINT_MTP ? "MTP" : "a smaller model";
}
