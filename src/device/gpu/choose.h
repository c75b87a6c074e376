// Which GPUs there are, and which one to use.
#pragma once

#include "base/buffer.h"
#include "device/gpu/driver.h"

enum { GPU_LABEL_SIZE = 16 };

// Opens the GPU that `wanted` names as --list-devices does, or for NULL the best, and says why in `reason`. With no GPU
// present and none named, it succeeds and leaves `*out` NULL. A GPU that is present but unusable is an error,
// except for a small integrated one that was not named.
bool gpu_choose(const char *wanted, Driver **out, Buffer *reason, Error *err);

// Appends the names of the best GPU and of those that would not slow it down, in order and with commas between: the
// usable discrete ones of its vendor. Returns how many there are, which is 0 unless the best is such a one.
int gpu_list_group(Buffer *names);

// Names the best GPU of a vendor ("ROCm" or "CUDA"), or says why it has none to use. For NULL it is the one that
// gpu_choose would open, and `name` is empty where that is none.
bool gpu_find(const char *vendor, char name[GPU_LABEL_SIZE], Error *err);

// The memory of a GPU that gpu_find has named.
bool gpu_memory(const char *name, uint64_t *total, uint64_t *available, Error *err);

// Appends a line for each GPU, usable or not.
void gpu_list(Buffer *out);

// Appends lines for `heron doctor`: the kernels built in, runtimes, permissions, chips, memory and variables.
void gpu_diagnose(Buffer *out);

// The chips that this build has kernels for, such as "gfx1151 gfx1201 ptx"; empty for none.
const char *gpu_targets(void);
