// One GPU through HIP or CUDA: its memory, one stream, and heron's kernels for it. One thread at a time, but any.
// Addresses on the GPU are held as pointers, which the host never follows. Errors name the call, the runtime's code
// and, where there is one, the fix.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "device/gpu/variants.h"

typedef enum { COPY_TO_GPU, COPY_FROM_GPU, COPY_WITHIN_GPU } CopyKind;

typedef struct {
    char label[16];         // "ROCm0"
    char name[128];         // for people: "AMD Radeon AI PRO R9700 (gfx1201)"
    char chip[16];          // "gfx1201" or "sm_90"
    char runtime[64];       // with its version, since NVIDIA's finishes compiling the kernels
    uint64_t usable_bytes;  // that heron may allocate, as the device was opened
    uint64_t own_bytes;     // how many of those are not the host's memory too: all, on a discrete card
    const char *limited_by; // for messages: "the GPU's free memory", "ttm.pages_limit"
} GpuInfo;

typedef struct Driver Driver;

struct Driver {
    GpuInfo info;
    bool has_peers;
    Variants variants; // that devices on this card use; they may change between steps
    bool has_variants; // they have been tuned or were named, and are not merely the chip's usual ones
    Error no_graphs;   // why kernels are launched one by one; ERROR_NONE while graphs may be used
    void (*close)(Driver *driver);

    // NULL with ERROR_MEMORY when there is none. Aligned to 256 bytes, and undefined.
    void *(*allocate)(Driver *driver, size_t bytes, Error *err);
    void (*release)(Driver *driver, void *memory);
    void *(*allocate_pinned)(Driver *driver, size_t bytes, Error *err);
    void (*release_pinned)(Driver *driver, void *memory);

    void *(*find_kernel)(Driver *driver, const char *name, Error *err);

    // These queue work, which runs in order. The host's side of a copy is pinned, and is in use until `wait`. A kernel
    // takes one struct by value, which is copied at once.
    bool (*copy)(Driver *driver, CopyKind kind, void *to, const void *from, size_t bytes, Error *err);
    bool (*launch)(Driver *driver, void *kernel, const unsigned blocks[3], unsigned threads, const void *arguments,
                   Error *err);
    bool (*launch_graph)(Driver *driver, void *graph, Error *err);

    // Between cards of one vendor, all of which can use any one's pinned memory. Work that is queued after `await`
    // comes after all that the event's own card was given before its last `signal`.
    void *(*new_event)(Driver *driver, Error *err);
    void (*free_event)(Driver *driver, void *event);
    bool (*signal)(Driver *driver, void *event, Error *err);
    bool (*await)(Driver *driver, void *event, Error *err);
    // add_peer lets a card copy from the peer.
    bool (*add_peer)(Driver *driver, Driver *peer, Error *err);
    bool (*copy_from_peer)(Driver *driver, void *to, Driver *peer, const void *from, size_t bytes, Error *err);

    // Launches between these two are not run, but become a graph. Capturing ends even if `end_capture` fails.
    bool (*begin_capture)(Driver *driver, Error *err);
    void *(*end_capture)(Driver *driver, Error *err);
    void (*free_graph)(Driver *driver, void *graph); // not while it is queued

    // Blocks, without spinning, until the queue is empty.
    bool (*wait)(Driver *driver, Error *err);
};

static inline bool driver_uses_graphs(const Driver *driver) {
    return driver->no_graphs.code == ERROR_NONE;
}

// Stops using graphs for good, with a warning in the log.
void driver_give_up_graphs(Driver *driver, const Error *cause);
