// The hardware that a process computes on: its processor, and the GPUs that were chosen, if any.
#pragma once

#include "base/pool.h"
#include "device/check/check.h"
#include "device/cpu/kernels.h"
#include "device/gpu/driver.h"
#include "engine/options.h"

typedef struct {
    Driver *driver; // the main card, which is the last of these; NULL on the CPU
    Driver *cards[MAX_CARDS];
    float shares[MAX_CARDS]; // as in SplitOptions, in that order
    int card_count;
    CpuKernels kernels;
    int threads;
    Pool *pool; // of that many, which all of its devices share
    ProfileSettings profile;
    bool unfused_gdn;
    char name[160];    // for people
    char reason[1280]; // for the choice; empty if there was none to make
} Hardware;

// Close it whatever the result, after its devices.
bool hardware_open(Hardware *hardware, const EngineOptions *options, Error *err);
void hardware_close(Hardware *hardware);

// On one of its cards, or for NULL on the CPU.
Device *hardware_new_device(const Hardware *hardware, Driver *card, Error *err);

// Opens devices on `hardware->driver`, or on the CPU if that is NULL. It borrows `hardware`.
CheckTarget hardware_check_target(Hardware *hardware);
// Tries the way from each card to each other.
bool hardware_check_exchange(const Hardware *hardware, Error *err);
