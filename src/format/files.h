// The open files behind a checkpoint: the parts of a GGUF, or the shards in a folder.
#pragma once

#include "format/gguf.h"
#include "format/tensor.h"
#include "format/tensor_table.h"

enum { MAX_MODEL_FILES = 1000 };

// Starts zeroed.
typedef struct {
    Gguf *parts[MAX_MODEL_FILES]; // the first has the metadata
    File shards[MAX_MODEL_FILES];
    int part_count, shard_count;
    TensorTable tensors; // of all of them
    char *folder;
} CheckpointFiles;

// Whether a file is named as a GGUF, and not as a later part of a split one.
bool files_name_starts_gguf(const char *path);

// Whether a folder has config.json and safetensors.
bool files_folder_has_weights(const char *folder);

// `path` is the only file, or any part of a split one.
bool files_open_gguf(CheckpointFiles *files, const char *path, Error *err);

// The length of `path` without an ending such as "-00001-of-00003.gguf"; the whole length if it has none.
size_t files_split_stem_length(const char *path);

// Refuses a folder that is no model or is not whole, by what it holds. Call it before reading any file there.
bool files_check_folder(const char *folder, Error *err);
bool files_open_shards(CheckpointFiles *files, const char *folder, Error *err);

// Appends about 64 KiB for each file, which change whenever the file does.
bool files_fingerprint(const CheckpointFiles *files, Buffer *out, Error *err);
