// The hardware that a process computes on: its processor, and the GPU that was chosen, if any.
#pragma once

#include "device/cpu/kernels.h"
#include "device/gpu/driver.h"
#include "engine/options.h"

typedef struct {
    Driver *driver; // NULL on the CPU
    CpuKernels kernels;
    int threads;
    ProfileSettings profile;
    bool unfused_gdn;
    char name[160];   // for people
    char reason[256]; // for the choice; empty if there was none to make
} Hardware;

// Close it whatever the result, after its devices.
bool hardware_open(Hardware *hardware, const EngineOptions *options, Error *err);
void hardware_close(Hardware *hardware);

Device *hardware_new_device(const Hardware *hardware, bool on_gpu, Error *err);
