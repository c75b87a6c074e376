#include "hub/lookup.h"

#include <dirent.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/select.h"

// Links whose blobs are gone do not count.
static bool list_present(char *snapshot, FileList *present, Error *err) {
    FTS *walk = fts_open((char *[]){snapshot, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return false;
    bool ok = true;
    for (const FTSENT *entry = fts_read(walk); ok && entry; entry = fts_read(walk))
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            ok = file_list_add(present, slice_of(entry->fts_path + strlen(snapshot) + 1), err);
    fts_close(walk);
    file_list_sort(present);
    return ok;
}

static bool select_present(const char *snapshot, const FileList *listing, const FileList *present, const char *tag,
                           Selection *selection, Error *err) {
    char index[PATH_MAX];
    if (!select_model(listing, tag, selection, err))
        return false;
    if (selection->is_sharded &&
        !(path_join(index, snapshot, HUB_SHARD_INDEX, err) && select_shards(listing, index, selection, err)))
        return false;
    for (size_t i = 0; i < selection->files.count; i++)
        if (!file_list_has(present, selection->files.paths[i]))
            return false;
    return true;
}

static bool find_in_snapshot(const HubCache *cache, const char *commit, const char *tag, Buffer *path) {
    char snapshot[PATH_MAX];
    FileList present = {0}, recorded = {0};
    Selection selection = {0};
    Error not_here;
    bool found = false;
    if (hub_cache_path(cache, snapshot, &not_here, "snapshots/%s", commit) &&
        list_present(snapshot, &present, &not_here)) {
        // Only the full listing can tell that a template is missing, or that a tag means a file that is not here.
        const bool has_record = hub_cache_read_listing(cache, commit, &recorded);
        found = select_present(snapshot, has_record ? &recorded : &present, &present, tag, &selection, &not_here);
        if (!found && has_record && !*tag) { // a bare name is content with whichever GGUF is here
            file_list_free(&selection.files);
            selection = (Selection){0};
            found = select_present(snapshot, &present, &present, tag, &selection, &not_here) && !selection.is_folder;
        }
    }
    if (found && selection.is_folder)
        buffer_append_string(path, snapshot);
    else if (found)
        buffer_printf(path, "%s/%s", snapshot, selection.files.paths[0]);
    file_list_free(&selection.files);
    file_list_free(&recorded);
    file_list_free(&present);
    return found && !path->failed;
}

// A pull of another tag can move main on, and a download of a fixed revision writes no ref.
static bool find_in_newest(const HubCache *cache, const char *tag, Buffer *path) {
    char folder[PATH_MAX];
    Error not_here;
    DIR *snapshots = hub_cache_path(cache, folder, &not_here, "snapshots") ? opendir(folder) : NULL;
    if (!snapshots)
        return false;
    Buffer best = {0};
    time_t best_time = 0;
    for (const struct dirent *entry = readdir(snapshots); entry; entry = readdir(snapshots)) {
        struct stat status;
        Buffer candidate = {0};
        if (entry->d_name[0] != '.' && hub_cache_path(cache, folder, &not_here, "snapshots/%s", entry->d_name) &&
            stat(folder, &status) == 0 && (!best.length || status.st_mtime > best_time) &&
            find_in_snapshot(cache, entry->d_name, tag, &candidate)) {
            buffer_free(&best);
            best = candidate;
            best_time = status.st_mtime;
        }
    }
    closedir(snapshots);
    const bool found = best.length;
    if (found)
        buffer_append(path, best.data, best.length);
    buffer_free(&best);
    return found && !path->failed;
}

bool hub_lookup(const HubName *name, Buffer *path) {
    HubCache cache;
    Error no_cache;
    if (!hub_cache_init(&cache, name->repository, &no_cache))
        return false;
    Buffer commit = {0};
    hub_cache_read_main(&cache, &commit);
    const bool found = (commit.length && find_in_snapshot(&cache, commit.data, name->tag, path)) ||
                       find_in_newest(&cache, name->tag, path);
    buffer_free(&commit);
    return found;
}
