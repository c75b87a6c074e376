// Every kernel set: those that the machine runs, then the vector ones compiled over SIMDe, unless
// HERON_TEST_NATIVE is set.
#pragma once

#include "device/cpu/kernels.h"

// False past the last.
bool kernel_set(int index, CpuKernels *out);
