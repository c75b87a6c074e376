#include "hub/file_list.h"

#include <stdlib.h>
#include <string.h>

static bool stays_inside(const char *path) {
    for (;; path++) {
        const Slice part = {path, strcspn(path, "/")};
        if (!part.length || slice_equals(part, ".") || slice_equals(part, ".."))
            return false;
        path += part.length;
        if (!*path)
            return true;
    }
}

bool file_list_add(FileList *list, Slice path, Error *err) {
    for (size_t i = 0; i < path.length; i++)
        if ((unsigned char)path.data[i] < ' ')
            return true;
    if (list->count == HUB_MAX_FILES)
        return FAIL(err, ERROR_LIMIT, "the repository has more than %d files", HUB_MAX_FILES);
    char *copy = ARRAY_RESERVE(list->paths, list->capacity, list->count + 1) ? strndup(path.data, path.length) : NULL;
    if (!copy)
        return FAIL_MEMORY(err);
    if (!stays_inside(copy)) {
        error_set(err, ERROR_BAD_FILE, "refusing the unsafe file name '%s'", copy);
        free(copy);
        return false;
    }
    list->paths[list->count++] = copy;
    return true;
}

bool file_list_has(const FileList *list, const char *path) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->paths[i], path) == 0)
            return true;
    return false;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void file_list_sort(FileList *list) {
    if (list->count)
        qsort(list->paths, list->count, sizeof *list->paths, compare_paths);
}

void file_list_free(FileList *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->paths[i]);
    free(list->paths);
    *list = (FileList){0};
}
