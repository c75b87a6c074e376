// Which GPUs there are, and which one to use.
#pragma once

#include "base/buffer.h"
#include "device/gpu/driver.h"

// Opens the GPU that `wanted` names as --list-devices does, or for NULL the best, and says why in `reason`. With no GPU
// present and none named, it succeeds and leaves `*out` NULL. A GPU that is present but unusable is an error.
bool gpu_choose(const char *wanted, Driver **out, Buffer *reason, Error *err);

// Appends a line for each GPU, usable or not.
void gpu_list(Buffer *out);

// Appends lines for `heron doctor`: the kernels built in, runtimes, permissions, chips, memory and variables.
void gpu_diagnose(Buffer *out);

// The chips that this build has kernels for, such as "gfx1151 gfx1201 ptx"; empty for none.
const char *gpu_targets(void);
