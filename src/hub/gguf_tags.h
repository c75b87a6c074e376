// Choosing among a repository's GGUF files by the tags in their names, such as Q4_K_M and UD-Q4_K_XL.
#pragma once

#include "hub/file_list.h"
#include "hub/name.h"

bool gguf_tags_is_gguf(const char *path);

// Whether any file is a GGUF model. Projectors, drafters and importance matrices are not.
bool gguf_tags_any(const FileList *listing);

// Adds every part of the tag's model to `parts`, in order. An empty tag means Q4_K_M, else Q8_0, else the first.
bool gguf_tags_select(const FileList *listing, const char *tag, FileList *parts, Error *err);

// Likewise for the drafter of that kind which best suits the tag's model. Adds nothing if there is none.
bool gguf_tags_select_drafter(const FileList *listing, const char *tag, HubPart kind, FileList *parts, Error *err);
