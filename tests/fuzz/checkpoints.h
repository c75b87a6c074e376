// For the targets that write a model's files.
#pragma once

#include "harness.h"

// Whether the files open. If so, every tensor must be there to read.
bool check_checkpoint(const char *path);
