// Every kernel, as one module for each chip.
#include "device/gpu/kernels/abi.h"
#include "device/gpu/kernels/hardware.h"

#define DECLARE_KERNEL(name, Arguments, threads) KERNEL(threads) void name(Arguments a);
GPU_KERNELS(DECLARE_KERNEL)

#include "device/gpu/kernels/attend_sharing.h"
#include "device/gpu/kernels/attend_tile.h"
#include "device/gpu/kernels/drafting.h"
#include "device/gpu/kernels/experts.h"
#include "device/gpu/kernels/gdn.h"
#include "device/gpu/kernels/matmul_few.h"
#include "device/gpu/kernels/matmul_many.h"
#include "device/gpu/kernels/rates.h"
#include "device/gpu/kernels/rowwise.h"
#include "device/gpu/kernels/top_k.h"
