#pragma once

#include "device/cpu/kernels.h"
#include "device/device.h"

// The processor as a device. Ops run as they are called, on the calling thread and `threads - 1` others.
Device *cpu_open(const CpuKernels *kernels, int threads, Error *err);
