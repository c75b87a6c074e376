// Finds and opens the parts of a GGUF.
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "format/files.h"
#include "format/settings.h"

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

typedef struct {
    int index, count;
    int tensors; // in all parts; -1 when the file does not say
} Split;

size_t files_split_stem_length(const char *path) {
    const bool numbered = fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", path, 0) == 0;
    return strlen(path) - (numbered ? strlen("-00001-of-00003.gguf") : 0);
}

bool files_name_starts_gguf(const char *path) {
    const char *part = path + files_split_stem_length(path);
    return fnmatch("*.gguf", path, FNM_CASEFOLD) == 0 && (!*part || fnmatch("-00001-*", part, 0) == 0);
}

static bool open_part(CheckpointFiles *files, const char *path, Split *split, Error *err) {
    Gguf *part = gguf_open(path, err);
    if (!part)
        return false;
    files->parts[files->part_count++] = part;
    const Settings settings = {.gguf = part, .prefix = "split"};
    *split = (Split){.tensors = -1};
    return (settings_integer(&settings, "no", 0, MAX_MODEL_FILES - 1, &split->index, err) &&
            settings_integer(&settings, "count", 0, MAX_MODEL_FILES, &split->count, err) &&
            settings_integer(&settings, "tensors.count", 0, MAX_TENSORS, &split->tensors, err)) ||
           FAIL_IN(err, "%s", path);
}

// The other parts lie beside the path as given: in a hub cache, a resolved link has lost its name.
static bool open_all_parts(CheckpointFiles *files, const char *given, int count, Error *err) {
    const size_t stem = files_split_stem_length(given);
    if (!given[stem])
        return FAIL(err, ERROR_BAD_FILE, "%s is one of %d parts, but is not named like NAME-00001-of-%05d.gguf", given,
                    count, count);
    for (int index = 0; index < count; index++) {
        char path[PATH_MAX];
        Split split;
        snprintf(path, sizeof path, "%.*s-%05d-of-%05d.gguf", (int)stem, given, index + 1, count);
        if (!open_part(files, path, &split, err))
            return FAIL_IN(err, "part %d of %d", index + 1, count);
        if (split.index != index || split.count != count)
            return FAIL(err, ERROR_BAD_FILE, "%s says that it is part %d of %d", path, split.index + 1, split.count);
    }
    return true;
}

static bool collect_tensors(CheckpointFiles *files, const Split *split, Error *err) {
    for (int i = 0; i < files->part_count; i++) {
        const TensorTable *table = gguf_tensors(files->parts[i]);
        for (size_t j = 0; j < table->count; j++)
            if (!tensor_table_add(&files->tensors, &table->tensors[j], err))
                return false;
    }
    if (split->count > 1 && split->tensors >= 0 && files->tensors.count != (size_t)split->tensors)
        return FAIL(err, ERROR_BAD_FILE, "the parts hold %zu tensors, but split.tensors.count is %d",
                    files->tensors.count, split->tensors);
    return true;
}

bool files_open_gguf(CheckpointFiles *files, const char *path, Error *err) {
    Split split;
    if (!open_part(files, path, &split, err))
        return false;
    if (split.count > 1) {
        gguf_close(files->parts[--files->part_count]);
        if (!open_all_parts(files, path, split.count, err))
            return false;
    }
    return collect_tensors(files, &split, err) || FAIL_IN(err, "%s", path);
}
