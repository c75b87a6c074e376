#pragma once

#include "device/gpu/driver.h"

// The least that a launch of the check cost, in seconds; 0 for what did not run.
typedef struct {
    double plain, replayed;
} LaunchCosts;

// Replays a graph as long as a large model's decode step, with other inputs each time. On any difference or error it
// turns the driver's graphs off, and still succeeds: it fails only if plain launches do.
bool gpu_check_graphs(Driver *driver, LaunchCosts *costs, Error *err);
