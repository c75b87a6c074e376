// What a check works with. Any failure jumps out to rig_run, which frees everything, so a check reads as a plain list.
#pragma once

#include <setjmp.h>

#include "device/check/check.h"

typedef struct Allocation Allocation;

typedef struct {
    const CheckTarget *target;
    Device *device;
    bool folds_weights; // the target's at first; a change counts from the next device that is opened
    Step *step;
    const int32_t *counting; // 0, 1, 2 and so on, for as many rows or pages as the step has room for
    uint64_t seed;
    char subject[256]; // what is being checked, for messages
    Allocation *allocations;
    Error *err;
    jmp_buf escape;
} Rig;

bool rig_run(const CheckTarget *target, void (*check)(Rig *rig, const void *argument), const void *argument,
             Error *err);

void rig_subject(Rig *rig, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void rig_mismatch(Rig *rig, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void rig_out_of_memory(Rig *rig);

// Host memory, zeroed, until the check ends.
void *rig_allocate(Rig *rig, size_t bytes);
// Uniform within `spread` of `centre`.
float *rig_random(Rig *rig, size_t count, float centre, float spread);

// Replaces the device with a fresh one. A step's limits that are left at zero become those of a small model.
void rig_open(Rig *rig, DeviceLimits limits);

// Gives NULL if `values` is NULL.
DeviceBuffer *rig_upload(Rig *rig, const float *values, size_t count);
// `count` floats and a guard, all NaN as f32 and as f16, so that reading what was never written shows.
DeviceBuffer *rig_output(Rig *rig, size_t count);
// Makes a buffer from rig_output as new again, for up to as many floats as it had.
void rig_poison(Rig *rig, DeviceBuffer *output, size_t count);

// Makes the step one span from position 0, with the tokens 0, 1, 2 and so on.
void rig_plain_step(Rig *rig, int rows);
// Begins the rig's step.
void rig_begin(Rig *rig);
// Prepares an op and runs it.
void rig_queue(Rig *rig, Op op);
// Submits the ops and waits. The result is valid until the device's next call.
const void *rig_finish(Rig *rig, const DeviceBuffer *result, size_t bytes);
// A copy of an output, whose guard must be untouched.
float *rig_read(Rig *rig, const DeviceBuffer *output, size_t count);
// rig_finish, and then rig_read.
float *rig_result(Rig *rig, const DeviceBuffer *output, size_t count);

// `index` is into rows of `width`. NaN is near nothing.
void rig_expect_near(Rig *rig, size_t index, int width, float got, double want, double within);
// `how` says what differed between the two runs.
void rig_expect_same(Rig *rig, const char *how, const float *got, const float *want, int rows, int width);

typedef struct {
    WeightType type;
    int outputs, columns;
    const uint8_t *blocks;
    const float *values; // as the rig's device multiplies by them, which may be folded
} Weights;

enum { RANDOM_BYTES = -1 };

// All but the scales is filled with `byte`. The columns are rounded up to whole blocks.
Weights rig_weights(Rig *rig, WeightType type, int outputs, int columns, int byte);
const DeviceMatrix *rig_tensor(Rig *rig, const Tensor *tensor);
const DeviceMatrix *rig_matrix(Rig *rig, const Weights *weights);
