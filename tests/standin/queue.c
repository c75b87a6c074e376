#include "queue.h"

#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "regions.h"

// A kernel, a graph, a wait for a mark, a mark, or else a copy.
struct Command {
    Command *next;
    Queue *graph;
    const Queue *awaited;
    uint64_t mark;
    bool from_peer;
    int peer;
    void *to;
    const void *from;
    size_t bytes;
    HostKernel *kernel;
    unsigned blocks[3];
    uint64_t first_block;
    alignas(16) uint8_t arguments[];
};

static Command *append(Queue *queue, size_t argument_bytes) {
    Command *command = calloc(1, sizeof *command + argument_bytes);
    if (!command)
        abort();
    *(queue->last ? &queue->last->next : &queue->first) = command;
    queue->last = command;
    return command;
}

void queue_copy(Queue *queue, void *to, const void *from, size_t bytes) {
    *append(queue, 0) = (Command){.to = to, .from = from, .bytes = bytes};
}

void queue_peer_copy(Queue *queue, void *to, int peer, const void *from, size_t bytes) {
    *append(queue, 0) = (Command){.from_peer = true, .peer = peer, .to = to, .from = from, .bytes = bytes};
}

uint64_t queue_mark(Queue *queue) {
    return append(queue, 0)->mark = ++queue->marks_queued;
}

void queue_await(Queue *queue, const Queue *other, uint64_t mark) {
    *append(queue, 0) = (Command){.awaited = other, .mark = mark};
}

void queue_kernel(Queue *queue, HostKernel *kernel, const unsigned blocks[3], uint64_t first_block,
                  const void *arguments) {
    Command *command = append(queue, kernel->argument_bytes);
    command->kernel = kernel;
    command->first_block = first_block;
    memcpy(command->blocks, blocks, sizeof command->blocks);
    memcpy(command->arguments, arguments, kernel->argument_bytes);
    queue->kernels++;
}

void queue_graph(Queue *queue, Queue *graph) {
    append(queue, 0)->graph = graph;
    graph->times_queued++;
}

static void remove_first(Queue *queue) {
    Command *command = queue->first;
    if (command->graph)
        command->graph->times_queued--;
    if (command->mark && !command->awaited)
        queue->marks_passed = command->mark;
    queue->first = command->next;
    queue->last = queue->first ? queue->last : NULL;
    free(command);
}

void queue_clear(Queue *queue) {
    while (queue->first)
        remove_first(queue);
}

bool queue_can_run(const Queue *queue) {
    const Command *first = queue->first;
    return first && (!first->awaited || first->awaited->marks_passed >= first->mark);
}

static const char *run(const Command *command) {
    if (command->kernel)
        return run_kernel(command->kernel, command->blocks, command->first_block, command->arguments);
    const char *complaint = NULL;
    for (const Command *inner = command->graph ? command->graph->first : NULL; inner && !complaint; inner = inner->next)
        complaint = run(inner);
    if (command->from_peer)
        regions_expose(command->peer);
    if (command->bytes)
        memcpy(command->to, command->from, command->bytes);
    if (command->from_peer)
        regions_hide(command->peer);
    return complaint;
}

static struct sigaction usual_handler;

// Returning repeats the fault, for the usual handler.
static void name_faulting_kernel(int number, siginfo_t *signal, void *context) {
    (void)context;
    if (running.kernel)
        fprintf(stderr, "stand-in: %s, block (%d, %d, %d), thread %d: bad access at %p\n", running.kernel->name,
                running.block[0], running.block[1], running.block[2], running.thread, signal->si_addr);
    sigaction(number, &usual_handler, NULL);
}

const char *queue_drain(Queue *queue, int card) {
    if (!queue_can_run(queue))
        return NULL;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = name_faulting_kernel, .sa_flags = SA_SIGINFO},
              &usual_handler);
    regions_expose(card);
    const char *complaint = NULL;
    for (; !complaint && queue_can_run(queue); remove_first(queue))
        complaint = run(queue->first);
    if (!regions_hide(card) && !complaint)
        complaint = "a kernel wrote just outside an allocation";
    sigaction(SIGSEGV, &usual_handler, NULL);
    if (complaint)
        queue_clear(queue);
    return complaint;
}
