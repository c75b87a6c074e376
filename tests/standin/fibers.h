// Runs a kernel on the calling thread: one block at a time, with a fiber for each GPU thread. A wave runs all the way
// to its next barrier before another starts, and a lane to its wave's next meeting.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WAVE_LANES = 32, MOST_THREADS = 1024 };

typedef struct {
    const char *name;
    void (*run)(const void *arguments);
    size_t argument_bytes;
    unsigned threads;
    uint8_t *shared, *shared_end; // hold its shared arrays, and others'
    unsigned runs;                // so far, which decides the order of blocks and threads
} HostKernel;

typedef struct {
    const HostKernel *kernel; // NULL between runs
    int thread, block[3];
} Running;

extern __attribute__((visibility("hidden"))) Running running;

// NULL, or what the kernel did wrong, valid until the next run. Blocks before `first_block` are left out.
const char *run_kernel(HostKernel *kernel, const unsigned blocks[3], uint64_t first_block, const void *arguments);

// The rest are for the running fiber.

// Waits for the wave, all of which must bring the same `what` and `detail`. The last to come calls `complete`.
void meet_wave(const char *what, int detail, void (*complete)(int detail));
void meet_block(void);

// Ends the run, and never returns.
void abandon_run(const char *format, ...) __attribute__((format(printf, 1, 2)));
