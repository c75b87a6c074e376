#include "hub/vet.h"

#include <fnmatch.h>

#include "model/checkpoint.h"
#include "model/family.h"
#include "model/graph/weights.h"

// The user may yet name a pooling, so the model's own is no reason to refuse it.
static const ConfigOverrides LENIENT = {.has_pooling = true, .pooling = POOLING_LAST};

static bool is_refusal(const Error *err) {
    return err->code == ERROR_UNSUPPORTED || err->code == ERROR_LIMIT;
}

// A drafter uses its target's.
static bool check_tokenizer(const Checkpoint *outline, Error *err) {
    if (outline->family->drafter)
        return true;
    Tokenizer *tokenizer = checkpoint_tokenizer(outline, err);
    const bool loaded = tokenizer;
    tokenizer_free(tokenizer);
    return loaded;
}

static bool check_stands_in(const HubName *name, const Checkpoint *outline, bool may_have_mtp, Error *err) {
    if (name->must_hold == HUB_MTP && !may_have_mtp)
        return FAIL(err, ERROR_UNSUPPORTED, "holds no MTP head, and the repository has no mtp-*.gguf");
    return name->must_hold != HUB_DFLASH || outline->kind == CHECKPOINT_DFLASH ||
           FAIL(err, ERROR_UNSUPPORTED, "holds no DFlash drafter, and the repository has no dflash-*.gguf");
}

static bool check_tensors(const HubName *name, const TensorTable *table, Error *err) {
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++) {
        if (!tensor_plays_no_part(stored->name) && !check_tensor_type(stored, true, err))
            return false;
        if (name->part == HUB_MTP && fnmatch("blk.0.*", stored->name, 0) == 0)
            return FAIL(err, ERROR_UNSUPPORTED, "it is a whole model, not an MTP head");
    }
    return true;
}

// Of a split model, only the first part has the settings and the tokenizer.
static bool check_header(const HubName *name, const Gguf *gguf, Error *err) {
    int64_t part = 0;
    const TensorTable *tensors = gguf_tensors(gguf);
    if (!gguf_integer(gguf, "split.no", &part, err))
        return false;
    if (part)
        return check_tensors(name, tensors, err);
    Checkpoint *outline = checkpoint_outline((OutlineSource){.gguf = gguf}, &LENIENT, err);
    const DrafterFamily *drafter = outline ? outline->family->drafter : NULL;
    const bool ok = outline && check_stands_in(name, outline, outline->blocks > outline->config.layers, err) &&
                    check_tensors(name, tensors, err) && (!drafter || drafter->check_tensors(tensors, err)) &&
                    check_tokenizer(outline, err);
    checkpoint_close(outline);
    return ok;
}

bool vet_gguf(const HubName *name, const char *path, uint64_t size, bool *settled, Error *err) {
    Gguf *gguf = gguf_open_start(path, size, err);
    const bool ok = gguf && check_header(name, gguf, err);
    *settled = gguf;
    gguf_close(gguf);
    return ok || !(is_refusal(err) || (*settled && err->code == ERROR_BAD_FILE));
}

bool vet_folder(const HubName *name, const char *folder, Error *err) {
    Checkpoint *outline =
        files_check_folder(folder, err) ? checkpoint_outline((OutlineSource){.folder = folder}, &LENIENT, err) : NULL;
    const bool ok =
        outline && check_stands_in(name, outline, outline->family->mtp, err) && check_tokenizer(outline, err);
    checkpoint_close(outline);
    return ok || !is_refusal(err);
}
