// heron's kernels, compiled for the host in NVIDIA's fragment layout, whichever card the stand-in pretends to be.
#pragma once

#include "fibers.h"

extern HostKernel host_kernels[]; // ends with a NULL name
