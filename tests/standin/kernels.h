// heron's kernels, compiled for the host in each fragment layout. A list ends with a NULL name.
#pragma once

#include "fibers.h"

extern HostKernel rdna3_kernels[], rdna4_kernels[], nvidia_kernels[];
