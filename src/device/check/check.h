// Runs a device's ops against the plain reference, and tests that rows are independent, bit for bit. A mismatch is an
// ERROR_COMPUTE that names the op, its sizes, the place and both values.
#pragma once

#include "device/device.h"

typedef struct {
    // Gives a fresh device. It is called many times, and each device is closed before the next is opened.
    Device *(*open)(void *user, Error *err);
    void *user;
    bool half_attention; // the device rounds all of attention's operands to f16, as a GPU does
    bool can_fold;       // it heeds Device.folds_weights, as a GPU does
    bool folds_weights;  // and is to be checked with that set
} CheckTarget;

// Checks only the kernels that these ops use, at small sizes. It reads their shapes, their options and the types of
// their matrices, and no buffer or weights. The error says what to do next.
bool device_check_ops(const CheckTarget *target, const Op *ops, size_t count, Error *err);

// Sends rows from one device to another and adds them there, twice over, as a model on both would. It leaves a few MiB
// allocated on each, so the devices are for this alone.
bool device_check_exchange(Device *from, Device *to, Error *err);

// The full check, in parts: every kernel, at sizes under, at and over its tiles.
enum { DEVICE_CHECK_PARTS = 47 };
const char *device_check_name(int part);
bool device_check_part(const CheckTarget *target, int part, Error *err);
