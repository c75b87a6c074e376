// Times one op in two ways, after checking each against the reference.
#pragma once

#include "device/check/check.h"

// The first arm is the fast one, unless the device or the caller puts it on the slow path too.
enum { ARMS = 2 };

typedef struct {
    bool slow_path;
    double mean, deviation; // seconds an iteration
} ArmTime;

typedef struct {
    GdnConfig config;
    int rows, iterations;
    bool first_only;
    ArmTime arms[ARMS]; // out: fused, then op by op
} GdnTiming;

typedef struct {
    int count, wanted, iterations;
    bool host_only;
    ArmTime arms[ARMS]; // out: on the device, then read back and selected on the host
} TopKTiming;

bool time_gdn(const CheckTarget *target, GdnTiming *timing, Error *err);
bool time_top_k(const CheckTarget *target, TopKTiming *timing, Error *err);
