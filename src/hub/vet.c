#include "hub/vet.h"

#include <fnmatch.h>

#include "format/files.h"
#include "model/role_table.h"
#include "model/roles.h"
#include "text/tokenizer.h"

// The user may yet name a pooling, so the model's own is no reason to refuse it.
static const ConfigOverrides LENIENT = {.has_pooling = true, .pooling = POOLING_LAST};

static bool is_refusal(const Error *err) {
    return err->code == ERROR_UNSUPPORTED || err->code == ERROR_LIMIT;
}

static ConfigReading reading_into(Checkpoint *outline) {
    return (ConfigReading){&LENIENT, &outline->config, &outline->sampling, &outline->dflash, .rope = &outline->rope};
}

// A DFlash drafter uses its target's.
static bool check_tokenizer(const Checkpoint *outline, Error *err) {
    if (outline->dflash.block_size)
        return true;
    Tokenizer *tokenizer = checkpoint_tokenizer(outline, err);
    const bool loaded = tokenizer;
    tokenizer_free(tokenizer);
    return loaded;
}

static bool check_stands_in(const HubName *name, const Checkpoint *outline, bool may_have_mtp, Error *err) {
    if (name->must_hold == HUB_MTP && !may_have_mtp)
        return FAIL(err, ERROR_UNSUPPORTED, "holds no MTP head, and the repository has no mtp-*.gguf");
    return name->must_hold != HUB_DFLASH || outline->dflash.block_size ||
           FAIL(err, ERROR_UNSUPPORTED, "holds no DFlash drafter, and the repository has no dflash-*.gguf");
}

static bool check_tensors(const HubName *name, const TensorTable *table, Error *err) {
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++) {
        if (role_names_matrix(stored->name) && !roles_check_type(stored, true, err))
            return false;
        if (name->part == HUB_MTP && fnmatch("blk.0.*", stored->name, 0) == 0)
            return FAIL(err, ERROR_UNSUPPORTED, "it is a whole model, not an MTP head");
    }
    return true;
}

// Of a split model, only the first part has the settings and the tokenizer.
static bool check_header(const HubName *name, const Gguf *gguf, Error *err) {
    int64_t part = 0;
    Checkpoint outline = {.gguf = gguf};
    ConfigReading reading = reading_into(&outline);
    if (!gguf_integer(gguf, "split.no", &part, err) || (!part && !config_from_gguf(gguf, &reading, err)))
        return false;
    return (part || check_stands_in(name, &outline, reading.mtp_blocks, err)) &&
           check_tensors(name, gguf_tensors(gguf), err) &&
           (!outline.dflash.block_size || roles_refuse_look_alikes(gguf_tensors(gguf), err)) &&
           (part || check_tokenizer(&outline, err));
}

bool vet_gguf(const HubName *name, const char *path, uint64_t size, bool *settled, Error *err) {
    Gguf *gguf = gguf_open_start(path, size, err);
    const bool ok = gguf && check_header(name, gguf, err);
    *settled = gguf;
    gguf_close(gguf);
    return ok || !(is_refusal(err) || (*settled && err->code == ERROR_BAD_FILE));
}

bool vet_folder(const HubName *name, const char *folder, Error *err) {
    Checkpoint outline = {.folder = folder};
    ConfigReading reading = reading_into(&outline);
    return (files_check_folder(folder, err) && config_from_folder(folder, &reading, err) &&
            check_stands_in(name, &outline, outline.config.family == FAMILY_QWEN35, err) &&
            check_tokenizer(&outline, err)) ||
           !is_refusal(err);
}
