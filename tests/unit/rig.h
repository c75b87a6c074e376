// What the tests of ops share: a device for each kernel set, and comparison with the reference.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "device/cpu/cpu.h"
#include "support/kernel_sets.h"

enum { RIG_CONTEXT = 1024, RIG_PAGES = RIG_CONTEXT / PAGE_TOKENS };

typedef struct {
    const char *name;
    Device *device;
    Step *step;
    int32_t pages[RIG_PAGES];
} Rig;

// False past the last kernel set.
static inline bool rig_open(Rig *rig, int set, int threads) {
    CpuKernels kernels;
    Error err;
    if (!kernel_set(set, &kernels))
        return false;
    *rig = (Rig){.name = kernels.name, .device = cpu_open(&kernels, threads, &err), .step = step_new(RIG_PAGES)};
    const DeviceLimits limits = {.columns = 4096, .context = RIG_CONTEXT, .heads = 16, .head_dim = 256};
    assert_ok(rig->device && rig->device->reserve(rig->device, &limits, &err), err);
    for (int i = 0; i < RIG_PAGES; i++)
        rig->pages[i] = i * 7 % RIG_PAGES; // scattered, as in a pool that has been used
    return true;
}

static inline void rig_close(Rig *rig) {
    rig->device->close(rig->device);
    free(rig->step);
}

// Begins a step of one span, on slot 0.
static inline void rig_begin(Rig *rig, int position, int rows) {
    static const int32_t TOKENS[MAX_STEP_ROWS];
    step_clear(rig->step);
    step_add_span(rig->step, &(Cursor){position, rig->pages, position ? 0 : NO_SLOT, 0}, TOKENS, rows);
    rig->device->begin(rig->device, rig->step);
}

// NULL for NULL.
static inline DeviceBuffer *rig_upload(Rig *rig, const float *values, size_t count) {
    Error err;
    DeviceBuffer *buffer = values ? rig->device->new_buffer(rig->device, sizeof *values * count, values, &err) : NULL;
    assert_ok(buffer || !values, err);
    return buffer;
}

// NaN as f32 and as f16, so that reading what was never written shows.
static inline DeviceBuffer *rig_poisoned(Rig *rig, size_t count) {
    float *values = memset(malloc(sizeof *values * count + 1), 0xff, sizeof *values * count);
    DeviceBuffer *buffer = rig_upload(rig, values, count);
    free(values);
    return buffer;
}

static inline const float *rig_read(Rig *rig, const DeviceBuffer *buffer, size_t count) {
    Error err;
    const float *values = rig->device->wait(rig->device, buffer, sizeof(float) * count, &err);
    assert_ok(values, err);
    return values;
}

// Uniform within `spread` of `centre`; malloc'd.
static inline float *random_floats(uint64_t *seed, size_t count, float centre, float spread) {
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = centre + spread * random_float(seed);
    return values;
}

// NaN is near nothing.
static inline void assert_near(const Rig *rig, const char *what, size_t index, float got, double want, double within) {
    if (!(fabs(got - want) <= within))
        fail_msg("%s, %s, value %zu: %.9g is not within %g of %.9g", rig->name, what, index, got, within, want);
}
