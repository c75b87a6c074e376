// The devices that the tests of ops run on.
#pragma once

#include "check.h"
#include "device/check/check.h"
#include "device/cpu/cpu.h"
#include "support/kernel_sets.h"

// It points into itself, so it is not copied.
typedef struct {
    const char *name;
    CheckTarget target;
    CpuKernels kernels;
    int opened;
} TestDevice;

// Runs that a check compares bit for bit are on successive devices, so the thread count differs between them.
static inline Device *test_device_open_cpu(void *user, Error *err) {
    TestDevice *device = user;
    return cpu_open(&device->kernels, device->opened++ % 2 ? 1 : 3, err);
}

// False past the last. Every kernel set comes first.
static inline bool test_device(int index, TestDevice *out) {
    *out = (TestDevice){.target = {.open = test_device_open_cpu, .user = out}};
    if (!kernel_set(index, &out->kernels))
        return false;
    out->name = out->kernels.name;
    return true;
}
