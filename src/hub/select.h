// Which of a repository's files make the model that a name means.
#pragma once

#include "hub/file_list.h"

#define HUB_SHARD_INDEX "model.safetensors.index.json"

typedef struct {
    FileList files;
    bool is_folder;  // else the first file is the GGUF to open
    bool is_sharded; // the weights are missing from `files` until select_shards has read the index
} Selection;

// With no tag, safetensors come before GGUF. `selection` starts zeroed; free its files even if this fails.
bool select_model(const FileList *listing, const char *tag, Selection *selection, Error *err);

bool select_shards(const FileList *listing, const char *index_path, Selection *selection, Error *err);
