// Which of a machine's HIP runtimes to open. Every release calls its HSA runtime by one name, and none can be unloaded,
// so the choice is made from the files alone.
#pragma once

#include "base/buffer.h"

// The Vendor functions that find and open AMD's library.
void hip_list_places(Buffer *paths);
void *hip_open_library(const char *path, Buffer *cause);
