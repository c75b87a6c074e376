#include "support/standin.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "device/gpu/choose.h"

bool standin_open(int index, Driver **out, const char **name) {
    static const struct {
        const char *name, *library, *device;
    } VENDORS[] = {
        {"the stand-in behind HIP", STANDIN_FOLDER "/libamdhip64.so.7", "ROCm0"},
        {"the stand-in behind CUDA", STANDIN_FOLDER "/libcuda.so.1", "CUDA0"},
    };
    if (index >= (int)COUNT_OF(VENDORS) || getenv("HERON_TEST_NATIVE"))
        return false;
    setenv("STANDIN_CARDS", "gfx1151 gfx1201 sm_90", 1);
    setenv("HERON_GPU_LIBRARY", VENDORS[index].library, 1);
    setenv("HERON_SYSTEM_ROOT", STANDIN_FOLDER, 1); // which has no /sys, and so none of this machine's GPUs
    setenv("HERON_GPU_VARIANTS", "default", 0);
    unsetenv("HIP_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    unsetenv("CUDA_VISIBLE_DEVICES");
    Buffer reason = {0};
    Error err;
    if (!gpu_choose(VENDORS[index].device, out, &reason, &err)) {
        fprintf(stderr, "cannot open the stand-in: %s\n", err.message);
        exit(1);
    }
    buffer_free(&reason);
    *name = VENDORS[index].name;
    return true;
}
