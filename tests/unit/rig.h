// The devices that the tests of ops run on.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "device/check/check.h"
#include "device/cpu/cpu.h"
#include "device/gpu/choose.h"
#include "device/gpu/gpu.h"
#include "support/kernel_sets.h"
#include "support/pools.h"
#include "support/standin.h"

// It points into itself, so it is not copied.
typedef struct {
    const char *name;
    CheckTarget target;
    CpuKernels kernels;
    Driver *driver; // or NULL
    bool emulated;  // the CPU's kernels over SIMDe
    int opened;
} TestDevice;

// Runs that a check compares bit for bit are on successive devices, so the thread count differs between them.
static inline Device *test_device_open(void *user, Error *err) {
    TestDevice *device = user;
    Pool *pool = test_pool(device->opened++ % 2 ? 1 : 3);
    return device->driver ? gpu_open(device->driver, pool, err) : cpu_open(&device->kernels, pool, err);
}

// With HERON_TEST_GPU set, the tests run on this machine's own GPU, and on nothing else.
static inline bool tests_real_gpu(void) {
    return getenv("HERON_TEST_GPU");
}

static inline void open_real_gpu(TestDevice *out) {
    Buffer reason = {0};
    Error err = {.message = "there is no GPU"};
    assert_ok(gpu_choose(NULL, &out->driver, &reason, &err) && out->driver, err);
    buffer_free(&reason);
    out->name = out->driver ? out->driver->info.name : NULL;
}

// Every kernel set, and then the stand-in GPU; false past the last. `out` starts zeroed, and each call
// closes the device before.
static inline bool test_device(int index, TestDevice *out) {
    if (out->driver)
        out->driver->close(out->driver);
    *out = (TestDevice){.target = {.open = test_device_open, .user = out, .half_attention = true, .can_fold = true}};
    if (tests_real_gpu() && index == 0)
        open_real_gpu(out);
    if (tests_real_gpu())
        return index == 0;
    int sets = 0;
    while (sets <= index && kernel_set(sets, &out->kernels))
        sets++;
    if (sets <= index)
        return index == sets && standin_open(0, &out->driver, &out->name);
    out->name = out->kernels.name;
    out->emulated = !cpu_kernels_name(index);
    out->target.half_attention = out->target.can_fold = false;
    return true;
}
