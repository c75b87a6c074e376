// Work that has been asked for and not yet done: a stream's, or a graph's.
#pragma once

#include "fibers.h"

typedef struct Command Command;

typedef struct {
    Command *first, *last;
    uint64_t kernels;
    uint64_t marks_queued, marks_passed; // events
    int times_queued;                    // for a graph
} Queue;

void queue_copy(Queue *queue, void *to, const void *from, size_t bytes);
void queue_peer_copy(Queue *queue, void *to, int peer, const void *from, size_t bytes);
uint64_t queue_mark(Queue *queue); // returns its number
void queue_await(Queue *queue, const Queue *other, uint64_t mark);
void queue_kernel(Queue *queue, HostKernel *kernel, const unsigned blocks[3], uint64_t first_block,
                  const void *arguments);
void queue_graph(Queue *queue, Queue *graph);
void queue_clear(Queue *queue);

// Whether it has work that does not wait for another queue.
bool queue_can_run(const Queue *queue);

// Runs and removes that work, with the card's memory exposed. NULL, or what went wrong.
const char *queue_drain(Queue *queue, int card);
