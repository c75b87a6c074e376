#include "queue.h"

#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "regions.h"

// A kernel, a graph, or else a copy.
struct Command {
    Command *next;
    Queue *graph;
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

void queue_clear(Queue *queue) {
    for (Command *command = queue->first, *next; command; command = next) {
        next = command->next;
        if (command->graph)
            command->graph->times_queued--;
        free(command);
    }
    *queue = (Queue){0};
}

static const char *run(const Queue *queue) {
    const char *complaint = NULL;
    for (const Command *command = queue->first; command && !complaint; command = command->next) {
        if (command->kernel)
            complaint = run_kernel(command->kernel, command->blocks, command->first_block, command->arguments);
        else if (command->graph)
            complaint = run(command->graph);
        else
            memcpy(command->to, command->from, command->bytes);
    }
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
    if (!queue->first)
        return NULL;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = name_faulting_kernel, .sa_flags = SA_SIGINFO},
              &usual_handler);
    regions_expose(card);
    const char *complaint = run(queue);
    if (!regions_hide(card) && !complaint)
        complaint = "a kernel wrote just outside an allocation";
    sigaction(SIGSEGV, &usual_handler, NULL);
    queue_clear(queue);
    return complaint;
}
