// Paths inside a repository. A zeroed FileList is empty and ready.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { HUB_MAX_FILES = 100000 };

typedef struct {
    char **paths;
    size_t count, capacity;
} FileList;

// Paths come from a server and become file names, so one that could leave its folder is refused. One with a control
// character is no model's, and is left out.
bool file_list_add(FileList *list, Slice path, Error *err);

bool file_list_has(const FileList *list, const char *path);
void file_list_sort(FileList *list);
void file_list_free(FileList *list);
