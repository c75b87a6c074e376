// Finding a model together with its drafter, which may lie beside it in a repository on the hub.
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/sizes.h"
#include "cli/locate.h"
#include "cli/progress.h"
#include "hub/gguf_tags.h"
#include "hub/lookup.h"
#include "model/drafter.h"

typedef enum { REACH_CACHE, REACH_IF_MISSING, REACH_NEWEST } Reach;

// What a model's header says about the drafters that could serve it. Zeroed if it cannot be opened.
typedef struct {
    int width;
    bool has_mtp;
} Outline;

static Outline outline_of(const Buffer *path) {
    Error reported_at_load;
    Checkpoint *checkpoint = checkpoint_open_any(buffer_string(path), &(ConfigOverrides){0}, &reported_at_load);
    const Outline outline = checkpoint ? (Outline){checkpoint->config.width, checkpoint->has_mtp} : (Outline){0};
    checkpoint_close(checkpoint);
    return outline;
}

static HubName with_part(const HubName *name, HubPart part) {
    HubName changed = *name;
    changed.part = part;
    return changed;
}

// HUB_MODEL unless they name a drafter that repositories keep beside a model.
static HubPart part_named(unsigned types) {
    return types & SPECULATE_MTP ? HUB_MTP : types & (SPECULATE_DFLASH | SPECULATE_DFLASH2) ? HUB_DFLASH : HUB_MODEL;
}

static bool get_model(const HubName *name, Reach reach, Buffer *path, Error *err) {
    return reach == REACH_NEWEST ? pull_with_progress(name, path, err)
                                 : locate_on_hub(name, reach == REACH_IF_MISSING, path, err);
}

// Appends nothing if there is none within reach.
static bool get_drafter(const HubName *model, HubPart kind, Reach reach, Buffer *path, Error *err) {
    const HubName name = with_part(model, kind);
    return (reach != REACH_NEWEST && hub_lookup(&name, path)) || reach == REACH_CACHE ||
           pull_with_progress(&name, path, err);
}

// A drafter that nobody asked for.

static bool check_fit(const Checkpoint *model, const char *path, Error *err) {
    Checkpoint *drafter = checkpoint_open_any(path, &(ConfigOverrides){0}, err);
    const bool fits = drafter && drafter_check(model, drafter, err) &&
                      (drafter->kind != CHECKPOINT_MODEL || FAIL(err, ERROR_INVALID, "%s is a whole model", path));
    checkpoint_close(drafter);
    return fits;
}

static void try_spare(const Checkpoint *model, const HubName *name, HubPart kind, Reach reach, Buffer *path) {
    const HubName drafter = with_part(name, kind);
    Error err;
    if (!get_drafter(name, kind, hub_is_listed(&drafter) ? reach : REACH_CACHE, path, &err) ||
        (path->length && !check_fit(model, path->data, &err))) {
        log_line(LOG_WARNING, "the repository's drafter is not used: %s", err.message);
        buffer_truncate(path, 0);
    }
}

// DFlash comes first: it drafts a block in one pass, where MTP takes a pass for each token.
static void find_spare(const HubName *name, Reach reach, ModelPaths *paths) {
    const HubName dflash = with_part(name, HUB_DFLASH), mtp = with_part(name, HUB_MTP);
    const bool is_listed = hub_is_listed(&dflash) || hub_is_listed(&mtp);
    const bool is_cached = hub_lookup(&dflash, &paths->drafter) || hub_lookup(&mtp, &paths->drafter);
    buffer_truncate(&paths->drafter, 0);
    Error reported_at_load;
    Checkpoint *model = is_listed || is_cached ? checkpoint_open(paths->model.data, &reported_at_load) : NULL;
    if (model && !model->config.only_embeds) {
        try_spare(model, name, HUB_DFLASH, reach, &paths->drafter);
        if (!paths->drafter.length && !model->has_mtp)
            try_spare(model, name, HUB_MTP, reach, &paths->drafter);
        if (reach == REACH_CACHE && !is_cached && !model->has_mtp)
            log_line(LOG_INFO, "%s has a drafter for faster replies, which 'heron pull' fetches", name->repository);
    }
    checkpoint_close(model);
}

// The model's repository supplies the drafter. One that --spec-type names comes first, since its absence is an error.
// Otherwise a model that is in the cache causes no request.
static bool find_together(HubName name, Reach reach, SpeculationOptions *options, ModelPaths *paths, Error *err) {
    const bool is_cached = reach != REACH_NEWEST && hub_lookup(&name, &paths->model);
    const HubPart kind = part_named(options->types);
    if (kind != HUB_MODEL) {
        const bool has_own = kind == HUB_MTP && is_cached && outline_of(&paths->model).has_mtp;
        if (!has_own && !get_drafter(&name, kind, reach, &paths->drafter, err))
            return false;
        if (!paths->drafter.length && kind == HUB_DFLASH && reach != REACH_CACHE)
            return FAIL(err, ERROR_INVALID, "%s has no dflash-*.gguf; give a drafter with --model-draft",
                        name.repository);
        name.must_hold = paths->drafter.length ? HUB_MODEL : kind;
        options->draft_model = paths->drafter.length ? paths->drafter.data : NULL;
    }
    if (!is_cached && !get_model(&name, reach, &paths->model, err))
        return false;
    if (options->types == SPECULATE_AUTO && options->max_drafts != NO_DRAFTS) {
        find_spare(&name, is_cached ? REACH_CACHE : reach, paths);
        options->spare_drafter = paths->drafter.length ? paths->drafter.data : NULL;
    }
    return true;
}

// A repository that the user names for drafting.

// As in llama.cpp, it means its drafter if it has one, MTP first, and otherwise its model. But a smaller model's own
// drafter is of no use here, so with no type named that model is taken.
static bool find_in_draft_repository(const HubName *name, unsigned types, Reach reach, ModelPaths *paths, Error *err) {
    static const HubPart KINDS[] = {HUB_MTP, HUB_DFLASH};
    const bool is_auto = types == SPECULATE_AUTO;
    Buffer *path = &paths->drafter;
    const bool has_other = hub_lookup(name, path) && strcmp(buffer_string(path), paths->model.data) != 0;
    const int width = is_auto ? outline_of(&paths->model).width : 0;
    if (has_other && is_auto && outline_of(path).width < width)
        return true;
    buffer_truncate(path, 0);
    for (size_t i = 0; i < COUNT_OF(KINDS) && !path->length; i++) {
        const HubName drafter = with_part(name, KINDS[i]);
        if ((is_auto || part_named(types) == KINDS[i]) &&
            !get_drafter(name, KINDS[i], has_other && !hub_is_listed(&drafter) ? REACH_CACHE : reach, path, err))
            return false;
    }
    const int drafters_width = path->length && is_auto ? outline_of(path).width : 0;
    if (drafters_width && drafters_width < width)
        buffer_truncate(path, 0);
    HubName model = *name;
    model.must_hold = part_named(types);
    return path->length || get_model(&model, reach, path, err);
}

static bool parse_draft_repository(const SpeculationOptions *options, HubName *name, Error *err) {
    if (!hub_name_parse(options->draft_repository, name, err))
        return FAIL_IN(err, "--hf-repo-draft");
    return !options->draft_model || snprintf(name->tag, sizeof name->tag, "%s", options->draft_model) <= HUB_MAX_TAG ||
           FAIL(err, ERROR_LIMIT, "a file's name in a repository may be at most %d bytes long", HUB_MAX_TAG);
}

static bool find_named(Reach reach, SpeculationOptions *options, ModelPaths *paths, Error *err) {
    HubName name;
    if (options->draft_repository && !parse_draft_repository(options, &name, err))
        return false;
    const bool is_name = options->draft_repository || locate_as_hub_name(options->draft_model, &name);
    const bool ok = !is_name                      ? locate_model(options->draft_model, false, &paths->drafter, err)
                    : gguf_tags_is_gguf(name.tag) ? get_model(&name, reach, &paths->drafter, err)
                                                  : find_in_draft_repository(&name, options->types, reach, paths, err);
    options->draft_model = paths->drafter.data;
    return ok;
}

bool locate_with_drafter(const char *model, bool download, SpeculationOptions *options, ModelPaths *paths, Error *err) {
    const Reach reach = download ? REACH_IF_MISSING : REACH_CACHE;
    const bool is_named = options->draft_model || options->draft_repository;
    HubName name;
    if (!is_named && locate_as_hub_name(model, &name))
        return find_together(name, reach, options, paths, err);
    if (!locate_model(model, download, &paths->model, err))
        return false;
    // One that --spec-type leaves out is not worth a download. The engine says that it is ignored.
    if (is_named && !(options->types & (SPECULATE_AUTO | SPECULATE_WITH_WEIGHTS))) {
        options->draft_model = options->draft_model ?: options->draft_repository;
        return true;
    }
    return !is_named || find_named(reach, options, paths, err);
}

bool pull_with_drafter(const HubName *name, SpeculationOptions *options, ModelPaths *paths, Error *err) {
    return find_together(*name, REACH_NEWEST, options, paths, err);
}

void model_paths_free(ModelPaths *paths) {
    buffer_free(&paths->model);
    buffer_free(&paths->drafter);
}
