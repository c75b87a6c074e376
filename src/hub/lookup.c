#include "hub/lookup.h"

#include <dirent.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/gguf_tags.h"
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

static bool select_present(const char *snapshot, const FileList *listing, const FileList *present, const HubName *name,
                           Selection *selection, Error *err) {
    if (!select_files(listing, name, selection, err) ||
        (selection->is_folder && !select_weights(listing, snapshot, selection, err)))
        return false;
    // Drafters stand for a repository that has no model, which only its full listing can show.
    if (listing == present && name->part == HUB_MODEL && !selection->is_folder && !gguf_tags_any(present) &&
        !gguf_tags_is_gguf(name->tag))
        return false;
    for (size_t i = 0; i < selection->files.count; i++)
        if (!file_list_has(present, selection->files.paths[i]))
            return false;
    return selection->files.count;
}

static bool find_in_snapshot(const HubCache *cache, const char *commit, const HubName *name, Buffer *path) {
    char snapshot[PATH_MAX];
    FileList present = {0}, recorded = {0};
    Selection selection = {0};
    Error not_here;
    bool found = false;
    if (hub_cache_path(cache, snapshot, &not_here, "snapshots/%s", commit) &&
        list_present(snapshot, &present, &not_here)) {
        // Only the full listing can tell that a template is missing, or that a tag means a file that is not here.
        const bool has_record = hub_cache_read_listing(cache, commit, &recorded);
        found = select_present(snapshot, has_record ? &recorded : &present, &present, name, &selection, &not_here);
        if (!found && has_record && !*name->tag) { // a bare name is content with whichever GGUF is here
            file_list_free(&selection.files);
            selection = (Selection){0};
            found = select_present(snapshot, &present, &present, name, &selection, &not_here) && !selection.is_folder;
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
static bool find_in_newest(const HubCache *cache, const HubName *name, Buffer *path) {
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
            find_in_snapshot(cache, entry->d_name, name, &candidate)) {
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

static bool find_in_cache(const HubCache *cache, const HubName *name, Buffer *path) {
    Buffer commit = {0};
    hub_cache_read_ref(cache, name->revision, &commit);
    const bool found = (commit.length && find_in_snapshot(cache, commit.data, name, path)) ||
                       (strcmp(name->revision, HUB_MAIN) == 0 && find_in_newest(cache, name, path));
    buffer_free(&commit);
    return found;
}

bool hub_lookup(const HubName *name, Buffer *path) {
    HubCache cache;
    Error no_cache;
    for (HubRoot root = 0; root < ROOT_COUNT; root++)
        if (hub_cache_init(&cache, root, name->repository, &no_cache) && find_in_cache(&cache, name, path))
            return true;
    return false;
}

bool hub_is_listed(const HubName *name) {
    HubCache cache;
    Buffer commit = {0};
    FileList listing = {0};
    Selection selection = {0};
    Error not_here;
    for (HubRoot root = 0; root < ROOT_COUNT && !commit.length; root++)
        if (hub_cache_init(&cache, root, name->repository, &not_here))
            hub_cache_read_ref(&cache, name->revision, &commit);
    const bool listed = commit.length && hub_cache_read_listing(&cache, commit.data, &listing) &&
                        select_files(&listing, name, &selection, &not_here) && selection.files.count;
    file_list_free(&selection.files);
    file_list_free(&listing);
    buffer_free(&commit);
    return listed;
}
