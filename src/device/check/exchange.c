// Copies between cards have been known to go wrong in silence, so they are tried before a model relies on them.
#include <stdlib.h>

#include "device/check/check.h"

enum { ROWS = 67, WIDTH = 1000, COUNT = ROWS * WIDTH, PARCELS = 2 };
static const size_t BYTES = sizeof(float) * COUNT;

// The values are whole numbers, so that their sums are exact. The last parcel is what the sum starts from.
static float value_at(int parcel, int index) {
    return (float)((parcel + 1) * (index + 1));
}

static DeviceBuffer *upload(Device *device, int parcel, float *values, Error *err) {
    for (int i = 0; i < COUNT; i++)
        values[i] = value_at(parcel, i);
    return device->new_buffer(device, BYTES, values, err);
}

static bool check_sums(const float *sums, Error *err) {
    for (int i = 0; i < COUNT; i++) {
        float want = 0;
        for (int parcel = 0; parcel <= PARCELS; parcel++)
            want += value_at(parcel, i);
        if (sums[i] != want)
            return FAIL(err, ERROR_COMPUTE, "rows that went between cards add up to %g at row %d, column %d, not %g",
                        sums[i], i / WIDTH, i % WIDTH, want);
    }
    return true;
}

static bool exchange(Device *from, Device *to, const Step *step, float *values, Error *err) {
    Op op = {OP_ADD, .add = {.count = PARCELS, .width = WIDTH, .output = upload(to, PARCELS, values, err)}};
    const DeviceLimits limits = {.rows = ROWS, .context = ROWS, .pages = step->page_count};
    if (!op.add.output || !to->reserve(to, &limits, err) || !device_prepare(to, &op, err))
        return false;
    to->begin(to, step);
    for (int parcel = 0; parcel < PARCELS; parcel++) {
        const DeviceBuffer *sent = upload(from, parcel, values, err);
        DeviceBuffer *received = sent ? upload(to, PARCELS, values, err) : NULL;
        Outbox outbox;
        if (!received || !from->new_outbox(from, BYTES, &outbox, err))
            return false;
        from->send(from, sent, BYTES, &outbox);
        to->receive(to, &outbox, BYTES, received);
        op.add.inputs[parcel] = received;
    }
    device_run(to, &op);
    const float *sums = to->wait(to, op.add.output, BYTES, err);
    return sums && from->wait(from, NULL, 0, err) && check_sums(sums, err);
}

bool device_check_exchange(Device *from, Device *to, Error *err) {
    static const int32_t ZEROS[ROWS];
    Step *step = step_new(ROWS, DIVIDE_UP(ROWS, PAGE_TOKENS));
    float *values = malloc(BYTES);
    if (step)
        step_add_span(step, &(Cursor){.pages = ZEROS}, ZEROS, ROWS);
    const bool ok = step && values ? exchange(from, to, step, values, err) : FAIL_MEMORY(err);
    free(step);
    free(values);
    return ok;
}
