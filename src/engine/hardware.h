// The hardware that a process computes on: its processor, and the GPUs that were chosen, if any.
#pragma once

#include "base/pool.h"
#include "device/check/check.h"
#include "device/cpu/kernels.h"
#include "device/gpu/driver.h"
#include "engine/options.h"

typedef struct {
    Driver *driver; // the main card, which is the last of `cards`; NULL on the CPU
    Driver *cards[MAX_CARDS];
    float shares[MAX_CARDS]; // each card's share of a model; all 0 to let the plan choose
    int card_count;
    CpuKernels kernels;
    int threads;
    Pool *pool; // of that many, which all of its devices share
    ProfileSettings profile;
    bool unfused_gdn, folds_weights;
    char name[160];    // for people
    char reason[1280]; // why this hardware was chosen; empty if there was no choice
} Hardware;

// Close the hardware whatever the result, after its devices.
bool hardware_open(Hardware *hardware, const EngineOptions *options, Error *err);
void hardware_close(Hardware *hardware);

// Opens a device on one of the hardware's cards, or on the CPU if `card` is NULL.
Device *hardware_new_device(const Hardware *hardware, Driver *card, Error *err);

// Opens devices on `hardware->driver`, or on the CPU if that is NULL. It borrows `hardware`.
CheckTarget hardware_check_target(Hardware *hardware);
// Tries the way from each card to each other.
bool hardware_check_exchange(const Hardware *hardware, Error *err);
