// What models are, from their headers, and which a folder holds.
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/boundary.h"
#include "api/library.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "format/files.h"
#include "model/checkpoint.h"

// By the start of the type's name. These are the figures that go-inference's programs know, not the blocks' own.
static void set_nominal_bits(heron_model_info *info) {
    static const struct {
        const char *prefix;
        int bits, group;
    } TYPES[] = {{"Q2", 2, 16},  {"Q3", 3, 32},  {"Q4", 4, 32},   {"Q5", 5, 32},   {"Q6", 6, 64},
                 {"Q8", 8, 32},  {"F16", 16, 0}, {"BF16", 16, 0}, {"F32", 32, 0},  {"IQ1", 1, 32},
                 {"IQ2", 2, 32}, {"IQ3", 3, 32}, {"IQ4", 4, 32},  {"MXFP4", 4, 32}};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (strncmp(info->quantization, TYPES[i].prefix, strlen(TYPES[i].prefix)) == 0) {
            info->quant_bits = TYPES[i].bits;
            info->quant_group = TYPES[i].group;
        }
}

// In whole numbers, since the caller's locale may have a decimal comma.
static void write_size_label(uint64_t parameters, char *out, size_t size) {
    const int unit = parameters < 999500 ? 0 : parameters < 999500000 ? 1 : 2;
    const double count = (double)parameters / pow(1000, unit + 1);
    const long tenths = lround(10 * count);
    if (tenths < 100)
        snprintf(out, size, "%ld.%ld%c", tenths / 10, tenths % 10, "KMB"[unit]);
    else
        snprintf(out, size, "%ld%c", lround(count), "KMB"[unit]);
}

// A label that is absent, or no string, does not stop a model from running.
static void prefer_label(const Gguf *gguf, const char *key, char *out, size_t size) {
    Slice label = {0};
    Error ignored;
    if (gguf && gguf_string(gguf, key, &label, &ignored) && label.length)
        snprintf(out, size, "%.*s", (int)MIN(label.length, size), label.data);
    utf8_make_printable(out);
}

static uint64_t file_bytes(const CheckpointFiles *files) {
    uint64_t bytes = 0;
    for (int i = 0; i < files->part_count; i++)
        bytes += gguf_file(files->parts[i])->size;
    for (int i = 0; i < files->shard_count; i++)
        bytes += files->shards[i].size;
    return bytes;
}

bool inspect_model(const char *path, const ConfigOverrides *overrides, heron_model_info *info, Error *err) {
    Checkpoint *checkpoint = checkpoint_open_with(path, overrides, err);
    if (!checkpoint)
        return false;
    const ModelConfig *config = &checkpoint->config;
    *info = (heron_model_info){.parameters = checkpoint->parameters,
                               .file_bytes = file_bytes(checkpoint->files),
                               .bits_per_weight = 8 * (double)checkpoint->weight_bytes / (double)checkpoint->parameters,
                               .layers = config->layers,
                               .hidden_size = config->width,
                               .vocab_size = config->vocabulary,
                               .trained_context = config->trained_context};
    snprintf(info->name, sizeof info->name, "%s", checkpoint->name);
    snprintf(info->architecture, sizeof info->architecture, "%s", config->architecture);
    snprintf(info->quantization, sizeof info->quantization, "%s", checkpoint->type_name);
    snprintf(info->pooling, sizeof info->pooling, "%s", pooling_name(config->pooling));
    write_size_label(checkpoint->parameters, info->size_label, sizeof info->size_label);
    prefer_label(checkpoint->gguf, "general.name", info->name, sizeof info->name);
    prefer_label(checkpoint->gguf, "general.size_label", info->size_label, sizeof info->size_label);
    set_nominal_bits(info);
    checkpoint_close(checkpoint);
    return true;
}

heron_status heron_inspect(const char *path, heron_model_info *info, heron_error *error) {
    Error err;
    heron_model_info own;
    if (!REQUIRE(path, &err) || !sized_check(info, "heron_model_info", &err) ||
        !inspect_model(path, &(ConfigOverrides){0}, &own, &err))
        return api_fail(&err, error);
    sized_write(info, &own, sizeof own);
    return HERON_OK;
}

// A split model is listed by its first part, and a folder only if it is the model, so that none is listed twice.
static bool may_be_model(const char *path) {
    return path_is_folder(path) ? files_folder_has_weights(path) : files_name_starts_gguf(path);
}

// Paths, each ending with NUL.
typedef struct {
    Buffer text;
    size_t count;
} Found;

static void add_if_model(Found *found, const char *path) {
    Error why_not = {0};
    Checkpoint *checkpoint = may_be_model(path) ? checkpoint_open(path, &why_not) : NULL;
    if (checkpoint) {
        buffer_append(&found->text, path, strlen(path) + 1);
        found->count++;
    }
    found->text.failed |= why_not.code == ERROR_MEMORY;
    checkpoint_close(checkpoint);
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool search(const char *folder, Found *found, Error *err) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, by_bytes);
    if (count < 0)
        return FAIL(err, ERROR_IO, "cannot read the folder %s: %s", folder, strerror(errno));
    add_if_model(found, folder);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        char path[PATH_MAX];
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            snprintf(path, sizeof path, "%s%s%s", folder, slash, name) < PATH_MAX)
            add_if_model(found, path);
        free(entries[i]);
    }
    free(entries);
    return !found->text.failed || FAIL_MEMORY(err);
}

// The pointers, and then the strings.
static bool pack(const Found *found, char ***out, Error *err) {
    char **paths = calloc(1, (found->count + 1) * sizeof *paths + found->text.length);
    if (!paths)
        return FAIL_MEMORY(err);
    char *text = memcpy(paths + found->count + 1, buffer_string(&found->text), found->text.length);
    for (size_t i = 0; i < found->count; i++, text += strlen(text) + 1)
        paths[i] = text;
    *out = paths;
    return true;
}

heron_status heron_find_models(const char *folder, char ***paths, heron_error *error) {
    Error err;
    Found found = {0};
    if (paths)
        *paths = NULL;
    const bool ok =
        REQUIRE(folder, &err) && REQUIRE(paths, &err) && search(folder, &found, &err) && pack(&found, paths, &err);
    buffer_free(&found.text);
    return ok ? HERON_OK : api_fail(&err, error);
}
