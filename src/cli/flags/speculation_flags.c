#include "cli/flags/speculation_flags.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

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

// As in llama.cpp, the flag adds to what it gave before. With auto or none it starts again.
bool speculation_flags_parse_types(const char *text, void *value, Error *err) {
    unsigned types = 0, *all = value;
    for (const char *name = text; *name || name == text;) {
        const size_t length = strcspn(name, ", ");
        if (!add_type((Slice){name, length}, &types, err))
            return false;
        name += length + strspn(name + length, ", ");
    }
    if (types & SPECULATE_AUTO && types != SPECULATE_AUTO)
        return FAIL(err, ERROR_INVALID, "auto stands alone, as it chooses among the others");
    *all = types && types != SPECULATE_AUTO ? types | (*all & ~SPECULATE_AUTO) : types;
    return __builtin_popcount(*all & SPECULATE_WITH_WEIGHTS) <= 1 ||
           FAIL(err, ERROR_INVALID, "it names two drafters; heron runs one, with or without ngram");
}

bool speculation_flags_parse_length(const char *text, void *value, Error *err) {
    char *end;
    const long length = strtol(text, &end, 10);
    if (end == text || *end || length < 0)
        return FAIL(err, ERROR_INVALID, "expected a whole number from 0 up, not '%s'", text);
    *(int *)value = length ? (int)MIN(length, MAX_DRAFTS) : NO_DRAFTS;
    return true;
}
