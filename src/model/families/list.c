// The families that heron runs, and which of them a file belongs to.
#include "model/family.h"

// clang-format off
#define EACH_FAMILY(X) \
    X(LLAMA) \
    X(MISTRAL) \
    X(MISTRAL3) \
    X(SMOLLM3) \
    X(QWEN2) \
    X(QWEN3) \
    X(QWEN3_MOE) \
    X(QWEN35) \
    X(QWEN35_MOE) \
    X(GEMMA3) \
    X(BERT) \
    X(XLM_ROBERTA) \
    X(DFLASH)
// clang-format on

#define DECLARE(family) extern const Family family##_FAMILY;
#define LIST(family) &family##_FAMILY,

EACH_FAMILY(DECLARE)
const Family *const FAMILIES[] = {EACH_FAMILY(LIST) NULL};

// Several families may write one architecture. The first in the list reads it.
static const Family *with_architecture(Slice name) {
    const Family *const *family = FAMILIES;
    while (*family && !slice_equals(name, (*family)->architecture))
        family++;
    return *family;
}

static void refuse_architecture(Slice name, Error *err) {
    Buffer known = {0};
    for (const Family *const *family = FAMILIES; *family; family++)
        if (!(*family)->drafter && with_architecture(slice_of((*family)->architecture)) == *family)
            buffer_printf(&known, "%s%s", known.length ? ", " : "", (*family)->architecture);
    error_set(err, ERROR_UNSUPPORTED, "architecture '%.*s' is not supported; heron runs %s", (int)name.length,
              name.data, buffer_string(&known));
    buffer_free(&known);
}

const Family *family_of_gguf(const Gguf *gguf, Error *err) {
    const Settings general = {.gguf = gguf, .prefix = "general"};
    Slice name = {0};
    if (!settings_only_string(&general, "type", "model", err) || !settings_string(&general, "architecture", &name, err))
        return NULL;
    const Family *family = name.data ? with_architecture(name) : NULL;
    if (!name.data)
        error_set(err, ERROR_BAD_FILE, "general.architecture is missing");
    else if (slice_equals(name, "dflash-draft"))
        error_set(err, ERROR_UNSUPPORTED,
                  "ik_llama.cpp's dflash-draft format is not supported; use a GGUF for llama.cpp, or the folder");
    else if (!family)
        refuse_architecture(name, err);
    return family;
}

const Family *family_of_folder(json_object *config, Error *err) {
    for (const Family *const *family = FAMILIES; *family; family++)
        if ((*family)->drafter && (*family)->drafter->claims_folder(config))
            return *family;
    Slice name = {0};
    if (!settings_string(&(Settings){.objects = {config}}, "model_type", &name, err))
        return NULL;
    for (const Family *const *family = FAMILIES; name.data && *family; family++)
        for (size_t i = 0; i < COUNT_OF((*family)->model_types); i++)
            if ((*family)->model_types[i] && slice_equals(name, (*family)->model_types[i]))
                return *family;
    if (name.data)
        refuse_architecture(name, err);
    else
        error_set(err, ERROR_UNSUPPORTED, "model_type is missing");
    return NULL;
}
