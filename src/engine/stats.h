// What the engine is doing, and has done since it started.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int running, waiting;            // requests
    int pool_tokens;                 // what the pool of KV pages holds
    int active_tokens;               // of the pool, in pages that running requests use
    int idle_tokens;                 // of the pool, in pages that are kept for later requests
    int snapshots;                   // of recurrent states and windows, on the device
    uint64_t host_bytes, disk_bytes; // of cache that has left the device

    uint64_t computed_tokens; // of prompts, and of replies that were read again after a preemption
    uint64_t cached_tokens;   // of prompts, not computed again
    uint64_t reply_tokens;
    uint64_t drafts, accepted_drafts;
    uint64_t draft_rounds; // times that a sequence's drafts were checked
    uint64_t steps, preemptions;
    uint64_t spans; // the sequences in each step, added up
    double busy_seconds;
    bool device_failed; // the last step failed, and so will every later one
    Error device_error; // why the device failed
} EngineStats;
