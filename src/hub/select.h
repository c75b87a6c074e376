// Which of a repository's files make what a name means.
#pragma once

#include "hub/file_list.h"
#include "hub/name.h"

typedef struct {
    FileList files;
    bool is_folder; // so its weights are missing until select_weights adds them; else the first file is the GGUF
} Selection;

// With no tag, safetensors come before GGUF. A drafter that the repository lacks is an empty selection. `selection`
// starts zeroed; free its files even if this fails.
bool select_files(const FileList *listing, const HubName *name, Selection *selection, Error *err);

// `snapshot` holds the files that are selected so far.
bool select_weights(const FileList *listing, const char *snapshot, Selection *selection, Error *err);
