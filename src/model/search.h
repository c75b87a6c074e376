// Finds the model that a folder stands for.
#pragma once

#include "base/error.h"

// What is preferred, where a folder holds several kinds.
typedef enum { SEEK_MODEL, SEEK_MTP, SEEK_DRAFTER } Sought;

// Writes to `out`, which holds PATH_MAX bytes, the one model that a folder holds, and fails with a list if there are
// several. A file stands for itself, as does a folder with no model, so that opening it says what is missing.
bool search_for_model(const char *path, Sought sought, char *out, Error *err);
