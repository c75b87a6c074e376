// Says when a stream has been silent for too long. Agents give up on silence, and ignore comments. Loop thread only.
#pragma once

#include <event2/event.h>

#include "runtime/instance.h"

typedef struct {
    Instance *instance;
    void (*beat)(void *user);
    void *user;
    struct event *timer;
    int silent_seconds, stalled_seconds; // counted by its timer
    uint64_t steps;                      // the engine's, at the last tick
} Heartbeat;

enum { HEARTBEAT_SECONDS = 4 };

// Calls `beat` whenever nothing has been sent for that long, but not once the engine has stalled: a client's timer is
// then all that can tell. Set the first three members, and zero the rest.
bool heartbeat_start(Heartbeat *heartbeat, struct event_base *loop);
void heartbeat_stop(Heartbeat *heartbeat); // also takes one that never started

static inline void heartbeat_note_sent(Heartbeat *heartbeat) {
    heartbeat->silent_seconds = 0;
}
