#include "cli/speculation_flags.h"

#include <stdlib.h>
#include <string.h>

#include "cli/locate.h"

// llama.cpp's kinds of lookup are all one here.
static const struct {
    const char *name;
    unsigned type;
} TYPES[] = {
    {"auto", SPECULATE_AUTO},
    {"none", 0},
    {"draft-mtp", SPECULATE_MTP},
    {"draft-dflash", SPECULATE_DFLASH},
    {"draft-dflash2", SPECULATE_DFLASH2},
    {"draft-simple", SPECULATE_SMALL_MODEL},
    {"ngram", SPECULATE_LOOKUP},
    {"ngram-simple", SPECULATE_LOOKUP},
    {"ngram-map-k", SPECULATE_LOOKUP},
    {"ngram-map-k4v", SPECULATE_LOOKUP},
    {"ngram-mod", SPECULATE_LOOKUP},
    {"ngram-cache", SPECULATE_LOOKUP},
};

static bool add_type(Slice name, unsigned *types, Error *err) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (slice_equals(name, TYPES[i].name)) {
            *types |= TYPES[i].type;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected auto, none, ngram, draft-mtp, draft-dflash or draft-simple, not '%.*s'",
                (int)name.length, name.data);
}

bool speculation_flags_parse_types(const char *text, void *value, Error *err) {
    unsigned types = 0;
    for (const char *name = text; *name || name == text;) {
        const size_t length = strcspn(name, ", ");
        if (!add_type((Slice){name, length}, &types, err))
            return false;
        name += length + strspn(name + length, ", ");
    }
    *(unsigned *)value = types;
    if (types & SPECULATE_AUTO && types != SPECULATE_AUTO)
        return FAIL(err, ERROR_INVALID, "auto stands alone, as it chooses among the others");
    return __builtin_popcount(types & SPECULATE_WITH_WEIGHTS) <= 1 ||
           FAIL(err, ERROR_INVALID, "'%s' names two drafters; heron runs one, with or without ngram", text);
}

bool speculation_flags_parse_length(const char *text, void *value, Error *err) {
    char *end;
    const long length = strtol(text, &end, 10);
    if (end == text || *end || length < 0)
        return FAIL(err, ERROR_INVALID, "expected a whole number from 0 up, not '%s'", text);
    *(int *)value = length ? (int)MIN(length, MAX_DRAFTS) : NO_DRAFTS;
    return true;
}

bool speculation_flags_locate(SpeculationOptions *options, bool download, Buffer *path, Error *err) {
    if (!options->draft_model)
        return true;
    if (!locate_model(options->draft_model, download, path, err))
        return false;
    options->draft_model = buffer_string(path);
    return true;
}
