#include "model/search.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "format/files.h"
#include "format/settings.h"
#include "model/family.h"

enum {
    MAX_DEPTH = 2,          // of folders below the one given, as in OWNER/REPO/FILE; a cache's snapshots/ is free
    MAX_LISTED_BYTES = 600, // of an error's message
    MAX_REF_BYTES = 256,
};

typedef enum { FOUND_NOTHING, FOUND_MODEL, FOUND_MTP, FOUND_DRAFTER, FOUND_KINDS } Found;

// Only those of the highest rank that a folder has are candidates.
static const int RANKS[][FOUND_KINDS] = {
    [SEEK_MODEL] = {[FOUND_MODEL] = 2, [FOUND_MTP] = 1, [FOUND_DRAFTER] = 1},
    [SEEK_MTP] = {[FOUND_MODEL] = 2, [FOUND_MTP] = 3, [FOUND_DRAFTER] = 1},
    [SEEK_DRAFTER] = {[FOUND_MODEL] = 1, [FOUND_MTP] = 2, [FOUND_DRAFTER] = 2},
};

typedef struct {
    size_t root_length;
    Sought sought;
    int rank, count, listed;
    char first[PATH_MAX];
    Buffer names;
} Search;

static bool is_same_file(const char *one, const char *other) {
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void add_candidate(Search *search, const char *path, Found found) {
    const int rank = RANKS[search->sought][found];
    if (!rank || rank < search->rank || is_same_file(path, search->first))
        return;
    if (rank > search->rank) {
        search->rank = rank;
        search->count = search->listed = 0;
        buffer_truncate(&search->names, 0);
        snprintf(search->first, sizeof search->first, "%s", path);
    }
    const char *name = path + search->root_length;
    search->count++;
    if (search->names.length < MAX_LISTED_BYTES)
        buffer_printf(&search->names, "%s%s", search->listed++ ? ", " : "", name + (*name == '/'));
}

// By what it holds, since Ollama's blobs have no names: an image projector, an adapter and an importance matrix are
// nothing, and a lone MTP head lacks the first block.
static Found kind_of_contents(const Gguf *gguf) {
    const Settings general = {.gguf = gguf, .prefix = "general"};
    Slice architecture = slice_of("");
    Error ignored;
    if (!settings_only_string(&general, "type", "model", &ignored) ||
        !settings_string(&general, "architecture", &architecture, &ignored) || slice_equals(architecture, "clip"))
        return FOUND_NOTHING;
    const TensorTable *table = gguf_tensors(gguf);
    bool is_whole = gguf_has(gguf, "split.count");
    for (size_t i = 0; i < table->count && !is_whole; i++)
        is_whole = fnmatch("blk.0.*", table->tensors[i].name, 0) == 0;
    const Family *family = family_of_gguf(gguf, &ignored);
    return family && family->drafter ? FOUND_DRAFTER : is_whole ? FOUND_MODEL : FOUND_MTP;
}

// A damaged file counts by its name, so that opening it says what is wrong with it.
static Found kind_of_file(const char *path, const char *name) {
    if (!files_name_starts_gguf(name) && fnmatch("sha256-*", name, 0) != 0)
        return FOUND_NOTHING;
    Error ignored;
    Gguf *gguf = gguf_open(path, &ignored);
    if (!gguf)
        return files_name_starts_gguf(name) && !strstr(name, "mmproj") ? FOUND_MODEL : FOUND_NOTHING;
    const Found found = kind_of_contents(gguf);
    gguf_close(gguf);
    return found;
}

static Found kind_of_folder(const char *config) {
    Error ignored;
    json_object *root = json_read_file(config, &ignored);
    const Family *family = family_of_folder(root, &ignored);
    json_object_put(root);
    return family && family->drafter ? FOUND_DRAFTER : FOUND_MODEL;
}

// The snapshot that a Hugging Face cache's refs/main names, if `folder` is a repository there and has it.
static bool find_main_snapshot(const char *folder, char *out) {
    char path[PATH_MAX];
    Buffer commit = {0};
    Error ignored;
    const bool named =
        path_join(path, folder, "refs/main", &ignored) && file_read_all(path, MAX_REF_BYTES, &commit, &ignored);
    const int length = (int)strspn(buffer_string(&commit), "0123456789abcdef");
    const bool found = named && length && snprintf(path, sizeof path, "snapshots/%.*s", length, commit.data) &&
                       path_join(out, folder, path, &ignored) && path_is_folder(out);
    buffer_free(&commit);
    return found;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

// False, with the cause in errno, if the folder cannot be read. One further down is then passed over. Below a folder
// with a config of its own, other folders of weights are its checkpoints, and not the model.
static bool search_folder(Search *search, const char *given, int depth, bool only_gguf) {
    char snapshot[PATH_MAX], path[PATH_MAX];
    const char *folder = find_main_snapshot(given, snapshot) ? snapshot : given;
    Error ignored;
    const bool has_config = path_join(path, folder, "config.json", &ignored) && path_exists(path);
    if (!only_gguf && files_folder_has_weights(folder)) {
        add_candidate(search, folder, kind_of_folder(path));
        return true;
    }
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        const bool exists = path_join(path, folder, entries[i]->d_name, &ignored) && path_exists(path);
        if (exists && !path_is_folder(path))
            add_candidate(search, path, kind_of_file(path, entries[i]->d_name));
        else if (exists && depth < MAX_DEPTH)
            search_folder(search, path, depth + (strcmp(entries[i]->d_name, "snapshots") != 0),
                          only_gguf || has_config);
        free(entries[i]);
    }
    free(entries);
    return true;
}

bool search_for_model(const char *path, Sought sought, char *out, Error *err) {
    Search search = {.root_length = strlen(path), .sought = sought};
    bool ok = !path_is_folder(path) || search_folder(&search, path, 0, false) ||
              FAIL(err, ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    if (ok && search.count > 1)
        ok = FAIL(err, ERROR_INVALID, "%s holds %d models; give the path of one: %s%s", path, search.count,
                  buffer_string(&search.names), search.listed < search.count ? ", ..." : "");
    buffer_free(&search.names);
    if (!ok || (!search.count && find_main_snapshot(path, out)))
        return ok;
    return snprintf(out, PATH_MAX, "%s", search.count ? search.first : path) < PATH_MAX ||
           FAIL(err, ERROR_LIMIT, "path too long: %s", path);
}
