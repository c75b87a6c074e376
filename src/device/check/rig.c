#include "device/check/rig.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/half.h"
#include "quant/fold.h"
#include "quant/noise.h"

enum { GUARD_FLOATS = 64, POISON = 0xff };

struct Allocation {
    Allocation *next;
    max_align_t bytes[];
};

// The setjmp is kept apart from rig_run, whose rig a jump could leave indeterminate.
static __attribute__((noinline)) bool attempt(Rig *rig, void (*check)(Rig *, const void *), const void *argument) {
    if (setjmp(rig->escape))
        return false;
    check(rig, argument);
    return true;
}

static void close_device(Rig *rig) {
    if (rig->device)
        rig->device->close(rig->device);
    free(rig->step);
    rig->device = NULL;
    rig->step = NULL;
}

bool rig_run(const CheckTarget *target, void (*check)(Rig *rig, const void *argument), const void *argument,
             Error *err) {
    Rig rig = {.target = target, .folds_weights = target->folds_weights, .err = err};
    const bool ok = attempt(&rig, check, argument);
    close_device(&rig);
    for (Allocation *next; rig.allocations; rig.allocations = next) {
        next = rig.allocations->next;
        free(rig.allocations);
    }
    return ok;
}

// Ends the check after a call that has failed, and has filled in the error.
static void require(Rig *rig, bool ok) {
    if (!ok)
        longjmp(rig->escape, 1);
}

void rig_subject(Rig *rig, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(rig->subject, sizeof rig->subject, format, args);
    va_end(args);
}

void rig_mismatch(Rig *rig, const char *format, ...) {
    char detail[256];
    va_list args;
    va_start(args, format);
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    error_set(rig->err, ERROR_COMPUTE, "%s: %s", rig->subject, detail);
    longjmp(rig->escape, 1);
}

void rig_out_of_memory(Rig *rig) {
    error_out_of_memory(rig->err);
    longjmp(rig->escape, 1);
}

void *rig_allocate(Rig *rig, size_t bytes) {
    Allocation *allocation = calloc(1, sizeof *allocation + bytes);
    if (!allocation)
        rig_out_of_memory(rig);
    allocation->next = rig->allocations;
    rig->allocations = allocation;
    return allocation->bytes;
}

float *rig_random(Rig *rig, size_t count, float centre, float spread) {
    float *values = rig_allocate(rig, sizeof *values * count);
    for (size_t i = 0; i < count; i++)
        values[i] = centre + spread * noise_float(&rig->seed);
    return values;
}

void rig_open(Rig *rig, DeviceLimits limits) {
    limits.rows = limits.rows ?: DEFAULT_STEP_ROWS;
    limits.context = MAX(limits.context, limits.rows);
    limits.output_rows = MAX(limits.output_rows, 1);
    limits.pages = MAX(limits.pages, DIVIDE_UP(limits.context, PAGE_TOKENS));
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++)
        limits.columns_of[layout] = limits.columns;
    close_device(rig);
    rig->step = step_new(limits.rows, limits.pages);
    if (!rig->step)
        rig_out_of_memory(rig);
    int32_t *counting = rig_allocate(rig, sizeof *counting * MAX(limits.rows, limits.pages));
    for (int i = 0; i < MAX(limits.rows, limits.pages); i++)
        counting[i] = i;
    rig->counting = counting;
    rig->device = rig->target->open(rig->target->user, rig->err);
    require(rig, rig->device && rig->device->reserve(rig->device, &limits, rig->err));
    rig->device->folds_weights = rig->folds_weights;
}

static DeviceBuffer *new_floats(Rig *rig, const float *values, size_t count) {
    DeviceBuffer *buffer = rig->device->new_buffer(rig->device, sizeof *values * count, values, rig->err);
    require(rig, buffer);
    return buffer;
}

DeviceBuffer *rig_upload(Rig *rig, const float *values, size_t count) {
    return values ? new_floats(rig, values, count) : NULL;
}

DeviceBuffer *rig_output(Rig *rig, size_t count) {
    DeviceBuffer *output = new_floats(rig, NULL, count + GUARD_FLOATS);
    rig_poison(rig, output, count);
    return output;
}

void rig_poison(Rig *rig, DeviceBuffer *output, size_t count) {
    const size_t bytes = sizeof(float) * (count + GUARD_FLOATS);
    void *poison = malloc(bytes);
    if (!poison)
        rig_out_of_memory(rig);
    rig->device->write(rig->device, output, 0, memset(poison, POISON, bytes), bytes);
    free(poison);
}

void rig_plain_step(Rig *rig, int rows) {
    step_clear(rig->step);
    step_add_span(rig->step, &(Cursor){0, rig->counting, NO_STATE, .write_state = 0}, rig->counting, rows);
}

void rig_begin(Rig *rig) {
    rig->device->begin(rig->device, rig->step);
}

void rig_queue(Rig *rig, Op op) {
    require(rig, device_prepare(rig->device, &op, rig->err));
    device_run(rig->device, &op);
}

const void *rig_finish(Rig *rig, const DeviceBuffer *result, size_t bytes) {
    rig->device->submit(rig->device);
    const void *contents = rig->device->wait(rig->device, result, bytes, rig->err);
    if (!contents)
        error_prefix(rig->err, "%s", rig->subject);
    require(rig, contents);
    return contents;
}

float *rig_read(Rig *rig, const DeviceBuffer *output, size_t count) {
    const size_t bytes = sizeof(float) * (count + GUARD_FLOATS);
    float *values = rig_allocate(rig, bytes);
    if (!rig->device->read(rig->device, output, 0, values, bytes)) {
        require(rig, rig->device->wait(rig->device, NULL, 0, rig->err));
        rig_mismatch(rig, "the result cannot be read");
    }
    for (size_t i = count; i < count + GUARD_FLOATS; i++)
        if (float_bits(values[i]) != UINT32_MAX)
            rig_mismatch(rig, "%g was written at index %zu of an output of %zu", values[i], i, count);
    return values;
}

float *rig_result(Rig *rig, const DeviceBuffer *output, size_t count) {
    rig_finish(rig, NULL, 0);
    return rig_read(rig, output, count);
}

void rig_expect_near(Rig *rig, size_t index, int width, float got, double want, double within) {
    if (!(fabs(got - want) <= within))
        rig_mismatch(rig, "row %zu, index %zu: got %.9g, wanted %.9g within %.2g", index / width, index % width, got,
                     want, within);
}

void rig_expect_same(Rig *rig, const char *how, const float *got, const float *want, int rows, int width) {
    for (int i = 0; i < rows * width; i++)
        if (float_bits(got[i]) != float_bits(want[i]))
            rig_mismatch(rig, "%s: row %d, index %d: got %.9g, wanted exactly %.9g", how, i / width, i % width, got[i],
                         want[i]);
}

Weights rig_weights(Rig *rig, WeightType type, int outputs, int columns, int byte) {
    const WeightTypeInfo *info = weight_type_info(type);
    columns = ROUND_UP(columns, info->block_weights);
    const size_t count = (size_t)outputs * columns, size = weights_size(type, count);
    uint8_t *blocks = rig_allocate(rig, size);
    float *values = rig_allocate(rig, sizeof *values * count);
    if (byte == RANDOM_BYTES)
        noise_bytes(&rig->seed, size, blocks);
    else
        memset(blocks, byte, size);
    for (size_t at = 0; at < size; at += info->block_bytes) {
        const float scale = noise_float(&rig->seed) / (info->block_weights > 1 ? 256 : 1);
        noise_set_scales(type, scale, noise_float(&rig->seed) / 256, blocks + at);
    }
    (rig->folds_weights ? folded_weights_to_floats : weights_to_floats)(type, blocks, count, values);
    return (Weights){type, outputs, columns, blocks, values};
}

const DeviceMatrix *rig_tensor(Rig *rig, const Tensor *tensor) {
    const DeviceMatrix *matrix = rig->device->new_matrix(rig->device, tensor, rig->err);
    require(rig, matrix);
    return matrix;
}

const DeviceMatrix *rig_matrix(Rig *rig, const Weights *weights) {
    const size_t size = weights_size(weights->type, (size_t)weights->outputs * weights->columns);
    const File file = {.path = "test weights", .descriptor = memfd_create("weights", MFD_CLOEXEC), .size = size};
    const Tensor tensor = {.file = &file, .type = weights->type, .rows = weights->outputs, .columns = weights->columns};
    const DeviceMatrix *matrix = NULL;
    if (file.descriptor >= 0 && write(file.descriptor, weights->blocks, size) == (ssize_t)size)
        matrix = rig->device->new_matrix(rig->device, &tensor, rig->err);
    else
        error_set(rig->err, ERROR_IO, "cannot make test weights in memory: %s", strerror(errno));
    if (file.descriptor >= 0)
        close(file.descriptor);
    require(rig, matrix);
    return matrix;
}
