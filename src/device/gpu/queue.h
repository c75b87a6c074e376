// Work on its way to the GPU. Launches are first only recorded: a run of them that has been seen before, as a decode
// step's has, then goes to the driver as one graph, if the driver can make one.
//
// The first failure is kept, and after it nothing runs: what the GPU holds can no longer be trusted.
#pragma once

#include "device/gpu/driver.h"
#include "device/gpu/kernels/abi.h"

#define NAME_KERNEL(name, Arguments, threads) KERNEL_##name,
typedef enum { GPU_KERNELS(NAME_KERNEL) KERNEL_COUNT } Kernel;

typedef struct {
    unsigned blocks[3];
} Grid;

// The most that one call may stage.
enum { MAX_STAGED_BYTES = 16 << 20 };

typedef struct Queue Queue;

Queue *queue_new(Driver *driver, Error *err);
void queue_free(Queue *queue);

// `arguments` are of the kernel's own type. Gives their copy, which may be changed until the launch is submitted; or
// NULL for an empty grid, which launches nothing.
void *queue_launch(Queue *queue, Kernel kernel, Grid grid, const void *arguments);

// How far a queue has got.
typedef struct {
    uint64_t submissions;
    int launches; // that are recorded since the last of those
} QueueMark;

QueueMark queue_mark(const Queue *queue);
bool queue_is_at(const Queue *queue, QueueMark mark);

// Pinned memory for the caller to fill, and to pass to queue_send before any other call.
void *queue_stage(Queue *queue, size_t bytes);
void queue_send(Queue *queue, void *to, const void *staged, size_t bytes);

void queue_upload(Queue *queue, void *to, const void *from, size_t bytes);

// Uploads up to MAX_STAGED_BYTES before the launches that are only recorded so far, none of which may touch `to`.
void queue_upload_ahead(Queue *queue, void *to, const void *from, size_t bytes);

// These are the Driver's calls of the same names, made after the launches so far.
void queue_copy(Queue *queue, CopyKind kind, void *to, const void *from, size_t bytes);
void queue_copy_from_peer(Queue *queue, void *to, Driver *peer, const void *from, size_t bytes);
void queue_signal(Queue *queue, void *event);
void queue_await(Queue *queue, void *event);

void queue_submit(Queue *queue);
void queue_fail(Queue *queue, const Error *err);

// Up to MAX_STAGED_BYTES, which are in `to` after the next wait. Only one may be outstanding.
void queue_download_at_wait(Queue *queue, void *to, const void *from, size_t bytes);

// Downloading and waiting both wait for all that came before.
bool queue_download(Queue *queue, void *to, const void *from, size_t bytes, Error *err);
bool queue_wait(Queue *queue, Error *err);
