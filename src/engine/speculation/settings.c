#include "engine/speculation/settings.h"

#include "base/log.h"
#include "model/drafter.h"

enum {
    NAMED_DRAFTS = 3,   // as llama.cpp has it
    PACED_DRAFTS = 7,   // by a drafter that takes a pass for each
    LOOKUP_DRAFTS = 15, // with their anchor, one tile of a GPU
    // The most sequences and rows that paced drafting takes. Each sequence needs a journal, and each row logits, and
    // with more a step is no longer bound by memory.
    PACED_SEQUENCES = 8,
    PACED_ROWS = 48,
};

static unsigned type_of(const Checkpoint *drafter) {
    if (drafter->kind == CHECKPOINT_DFLASH)
        return drafter->graph.query_head ? SPECULATE_DFLASH | SPECULATE_DFLASH2 : SPECULATE_DFLASH;
    return drafter->kind == CHECKPOINT_MTP ? SPECULATE_MTP : SPECULATE_SMALL_MODEL;
}

// A head that cannot be used is no reason to refuse a model when nobody asked for it.
static void try_own_head(Checkpoint *model, const char *path, const ConfigOverrides *overrides) {
    Error err;
    Checkpoint *head = checkpoint_open_mtp(path, overrides, &err);
    if (head && drafter_attach(model, head, &err))
        return;
    log_line(LOG_WARNING, "the model's MTP head is not used: %s", err.message);
    checkpoint_close(head);
    model->drafter = NULL;
}

bool speculation_open_drafter(Checkpoint *model, const char *path, const SpeculationOptions *options, Error *err) {
    const ConfigOverrides overrides = {model->config.attention.key_type,
                                       .value_type = model->config.attention.value_type};
    const unsigned named = options->types & SPECULATE_WITH_WEIGHTS;
    const char *file = options->draft_model ?: options->spare_drafter;
    if (!named && !(options->types & SPECULATE_AUTO)) {
        if (file)
            log_line(LOG_WARNING, "--spec-type names no drafter that has weights, so --model-draft is ignored");
        return true;
    }
    if (!named && !file) {
        if (model->has_mtp)
            try_own_head(model, path, &overrides);
        return true;
    }
    if (!file && named != SPECULATE_MTP)
        return FAIL(err, ERROR_INVALID, "this --spec-type needs a drafter; give it with --model-draft");
    Checkpoint *drafter =
        (named == SPECULATE_MTP ? checkpoint_open_mtp : checkpoint_open_any)(file ? file : path, &overrides, err);
    return drafter && drafter_attach(model, drafter, err) &&
           (!named || (named & type_of(drafter)) ||
            FAIL(err, ERROR_INVALID, "%s is %s, not what --spec-type names", file, drafter_kind_name(drafter)));
}

// A block may be longer than the drafter was trained on, up to a tile. Its last guesses are then often still right in
// code, and the pacer finds out whether they pay.
static int model_drafts(const Checkpoint *drafter, bool paced, int asked) {
    const int block = drafter->config.block_size;
    const int usual = !paced ? NAMED_DRAFTS : block ? LOOKUP_DRAFTS : PACED_DRAFTS, drafts = asked ? asked : usual;
    return block ? MIN(drafts, MAX(block - 1, LOOKUP_DRAFTS)) : drafts;
}

SpeculationSettings speculation_settings(const Checkpoint *model, const SpeculationOptions *options, int parallel) {
    if (options->max_drafts == NO_DRAFTS || model->config.only_embeds)
        return (SpeculationSettings){0};
    const int asked = MIN(options->max_drafts, MAX_DRAFTS);
    SpeculationSettings settings = {.paced = options->types & SPECULATE_AUTO};
    if (options->types & (SPECULATE_AUTO | SPECULATE_LOOKUP))
        settings.lookup_drafts = asked ? asked : LOOKUP_DRAFTS;
    if (options->types && model->drafter)
        settings.model_drafts = model_drafts(model->drafter, settings.paced, asked);
    settings.sequences = settings.paced ? MIN(parallel, PACED_SEQUENCES) : parallel;
    settings.rows =
        MIN(settings.sequences * speculation_drafts(&settings), settings.paced ? PACED_ROWS : MAX_DRAFT_ROWS);
    return settings;
}
