#include "convert/importance.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "format/gguf.h"
#include "format/lfs.h"

enum { MAX_ENTRY_VALUES = 1 << 24 };

// An input that the text never stirred may still matter to other text.
static const float LEAST_IMPORTANCE = 1e-10f;

// The matrices of each list share their input, so the entry of any serves the others, joined or not.
static const char *const PROJECTIONS[] = {
    "attn_qkv.weight",  "attn_qkv_gate.weight", "attn_q.weight",   "attn_k.weight",         "attn_v.weight",
    "attn_gate.weight", "ssm_alpha.weight",     "ssm_beta.weight", "ssm_beta_alpha.weight", NULL};
static const char *const EXPERTS_WAYS_UP[] = {"ffn_gate_up_exps.weight", "ffn_gate_exps.weight", "ffn_up_exps.weight",
                                              NULL};

static bool check_entry(const ImportanceEntry *entry, Error *err) {
    for (size_t i = 0; i < entry->count; i++)
        if (!isfinite(entry->values[i]) || entry->values[i] < 0)
            return FAIL(err, ERROR_BAD_FILE, "the entry for %s holds %g", entry->name, entry->values[i]);
    return true;
}

// Only ratios within a matrix matter, so the counts that would make its sums means are never needed. Scaling again
// changes nothing.
static void scale_values(float *values, int count) {
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmaxf(largest, values[i]);
    for (int i = 0; i < count; i++)
        values[i] = largest ? fmaxf(values[i] / largest, LEAST_IMPORTANCE) : 1;
}

static bool read_entry(Importance *importance, Slice name, const File *file, uint64_t offset, uint64_t count,
                       Error *err) {
    if (!count || count > MAX_ENTRY_VALUES)
        return FAIL(err, ERROR_BAD_FILE, "the entry for %.*s has %" PRIu64 " values; expected 1 to %d",
                    (int)name.length, name.data, count, MAX_ENTRY_VALUES);
    if (!ARRAY_RESERVE(importance->entries, importance->capacity, importance->count + 1))
        return FAIL_MEMORY(err);
    ImportanceEntry *entry = &importance->entries[importance->count++];
    *entry = (ImportanceEntry){.values = malloc(count * sizeof(float)), .count = count};
    snprintf(entry->name, sizeof entry->name, "%.*s", (int)name.length, name.data);
    return (entry->values || FAIL_MEMORY(err)) &&
           file_read_at(file, offset, entry->values, count * sizeof(float), err) && check_entry(entry, err);
}

static bool read_gguf(Importance *importance, const Gguf *gguf, Error *err) {
    static const char SUFFIX[] = ".in_sum2";
    const TensorTable *table = gguf_tensors(gguf);
    for (size_t i = 0; i < table->count; i++) {
        const StoredTensor *sums = &table->tensors[i];
        const char *suffix = strrchr(sums->name, '.');
        if (!suffix || strcmp(suffix, SUFFIX) != 0)
            continue;
        if (sums->gguf_type != WEIGHT_F32)
            return FAIL(err, ERROR_BAD_FILE, "tensor %s is not F32", sums->name);
        if (!read_entry(importance, (Slice){sums->name, (size_t)(suffix - sums->name)}, sums->file, sums->offset,
                        sums->rows * sums->columns, err))
            return false;
    }
    return true;
}

// The count of entries; then for each the name's length, the name, the calls, the count of values, and the values.
static bool read_dat(Importance *importance, const File *file, uint32_t entries, Error *err) {
    uint64_t at = sizeof entries;
    for (uint32_t i = 0; i < entries; i++) {
        char name[MAX_TENSOR_NAME];
        uint32_t length, calls_and_count[2];
        if (!file_read_at(file, at, &length, sizeof length, err))
            return false;
        if (length >= sizeof name)
            return FAIL(err, ERROR_BAD_FILE, "entry %" PRIu32 " is damaged", i + 1);
        at += sizeof length + length + sizeof calls_and_count;
        if (!file_read_at(file, at - sizeof calls_and_count - length, name, length, err) ||
            !file_read_at(file, at - sizeof calls_and_count, calls_and_count, sizeof calls_and_count, err) ||
            !read_entry(importance, (Slice){name, length}, file, at, calls_and_count[1], err))
            return false;
        at += calls_and_count[1] * sizeof(float);
    }
    return true;
}

bool importance_read(Importance *importance, const char *path, Error *err) {
    File file = {0};
    Gguf *gguf = NULL;
    uint32_t start = 0;
    importance->path = path;
    bool ok = lfs_open_content(&file, path, err) && file_read_at(&file, 0, &start, sizeof start, err);
    if (ok && memcmp(&start, "GGUF", sizeof start) == 0) {
        gguf = gguf_open(path, err);
        ok = gguf && (read_gguf(importance, gguf, err) || FAIL_IN(err, "%s", path));
    } else if (ok && start <= MAX_TENSORS) {
        ok = read_dat(importance, &file, start, err) || FAIL_IN(err, "the importance matrix %s", path);
    }
    gguf_close(gguf);
    file_close(&file);
    return ok && (importance->count || FAIL(err, ERROR_BAD_FILE, "%s is not an importance matrix", path));
}

void importance_free(Importance *importance) {
    for (size_t i = 0; i < importance->count; i++)
        free(importance->entries[i].values);
    free(importance->entries);
}

static const ImportanceEntry *find_named(const Importance *importance, const char *name) {
    for (size_t i = 0; i < importance->count; i++)
        if (strcmp(importance->entries[i].name, name) == 0)
            return &importance->entries[i];
    return NULL;
}

static const ImportanceEntry *find_sibling(const Importance *importance, const char *name, const char *const *list) {
    int prefix = 0;
    bool listed = false;
    sscanf(name, "blk.%*[0-9].%n", &prefix);
    for (size_t i = 0; list[i]; i++)
        listed |= strcmp(name + prefix, list[i]) == 0;
    const ImportanceEntry *entry = NULL;
    for (size_t i = 0; listed && !entry && list[i]; i++) {
        char sibling[MAX_TENSOR_NAME];
        snprintf(sibling, sizeof sibling, "%.*s%s", prefix, name, list[i]);
        entry = find_named(importance, sibling);
    }
    return entry;
}

bool importance_find(const Importance *importance, const char *name, int experts, int columns, const float **out,
                     Error *err) {
    const ImportanceEntry *entry = find_named(importance, name);
    if (!entry)
        entry = find_sibling(importance, name, PROJECTIONS) ?: find_sibling(importance, name, EXPERTS_WAYS_UP);
    *out = entry ? entry->values : NULL;
    const size_t count = (size_t)experts * columns;
    if (entry && entry->count != count)
        return FAIL(err, ERROR_INVALID, "%s was made for another model: it has %zu values for %s, which needs %zu",
                    importance->path, entry->count, name, count);
    for (int expert = 0; entry && expert < experts; expert++)
        scale_values(entry->values + (size_t)expert * columns, columns);
    return true;
}
