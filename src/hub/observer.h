// How a download tells the program what is happening.
#pragma once

#include <stdint.h>

typedef struct {
    // Called often, first with the bytes that an earlier attempt left. `done` falls if the file starts again.
    void (*progress)(void *context, const char *file, uint64_t done, uint64_t total);
    // One printable line: a retry, a wait for another process.
    void (*notice)(void *context, const char *line);
    void *context;
} HubObserver;

void hub_notify(const HubObserver *observer, const char *format, ...) __attribute__((format(printf, 2, 3)));
