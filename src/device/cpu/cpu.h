#pragma once

#include "base/pool.h"
#include "device/cpu/kernels.h"
#include "device/device.h"

// The processor as a device. Ops run as they are called, on the pool, which must outlive the device. Several devices
// may share a pool, as long as one thread uses them at a time.
Device *cpu_open(const CpuKernels *kernels, Pool *pool, Error *err);
