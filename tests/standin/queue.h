// Work that has been asked for and not yet done: a stream's, or a graph's.
#pragma once

#include "fibers.h"

typedef struct Command Command;

typedef struct {
    Command *first, *last;
    uint64_t kernels;
    int times_queued; // for a graph
} Queue;

void queue_copy(Queue *queue, void *to, const void *from, size_t bytes);
void queue_kernel(Queue *queue, HostKernel *kernel, const unsigned blocks[3], uint64_t first_block,
                  const void *arguments);
void queue_graph(Queue *queue, Queue *graph);
void queue_clear(Queue *queue);

// Runs and clears it, with the card's memory exposed. NULL, or what went wrong.
const char *queue_drain(Queue *queue, int card);
