#include "device/gpu/queue.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/sizes.h"

enum {
    MAX_LAUNCHES = 4096,
    STAGING_BYTES = 2 * MAX_STAGED_BYTES,
    GRAPHS = 64, // a decode step has one for each count of rows and each doubling of the context
    MIN_GRAPH_LAUNCHES = 8,
};

#define DESCRIBE_KERNEL(name, Arguments, threads) {#name, sizeof(Arguments), threads},
static const struct {
    const char *name;
    size_t argument_bytes;
    unsigned threads;
} KERNELS[KERNEL_COUNT] = {GPU_KERNELS(DESCRIBE_KERNEL)};

#define KERNEL_MEMBER(name, Arguments, threads) Arguments name;
typedef struct {
    Kernel kernel;
    Grid grid;
    union {
        GPU_KERNELS(KERNEL_MEMBER)
    } arguments;
} Launch;

// A run of launches that has been seen. It gets a graph only if it comes again, as few prefill steps do.
typedef struct {
    XXH128_hash_t hash;
    void *graph;
    uint64_t used;
} Known;

struct Queue {
    Driver *driver;
    void *kernels[KERNEL_COUNT];
    Error failure;
    bool busy; // the driver has work

    uint8_t *staging; // pinned; in use up to `staged` until the next wait
    size_t staged;
    struct {
        void *to;
        const void *staged;
        size_t bytes;
    } arriving; // at the next wait

    Known known[GRAPHS];
    uint64_t submissions;
    int launch_count;
    Launch launches[MAX_LAUNCHES];
};

Queue *queue_new(Driver *driver, Error *err) {
    Queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        error_out_of_memory(err);
        return NULL;
    }
    queue->driver = driver;
    bool ok = true;
    for (Kernel kernel = 0; ok && kernel < KERNEL_COUNT; kernel++) {
        queue->kernels[kernel] = driver->find_kernel(driver, KERNELS[kernel].name, err);
        ok = queue->kernels[kernel] != NULL;
    }
    queue->staging = ok ? driver->allocate_pinned(driver, STAGING_BYTES, err) : NULL;
    if (queue->staging)
        return queue;
    free(queue);
    return NULL;
}

static bool is_working(const Queue *queue) {
    return queue->failure.code == ERROR_NONE;
}

void queue_fail(Queue *queue, const Error *err) {
    if (!is_working(queue))
        return;
    queue->failure = *err;
    error_prefix(&queue->failure, "%s", queue->driver->info.label);
}

// Waits even after a failure, since the driver may still be reading the staging memory.
static void drain(Queue *queue) {
    Error err;
    if (queue->busy && !queue->driver->wait(queue->driver, &err))
        queue_fail(queue, &err);
    if (queue->arriving.bytes && is_working(queue))
        memcpy(queue->arriving.to, queue->arriving.staged, queue->arriving.bytes);
    queue->arriving.bytes = 0;
    queue->busy = false;
}

void queue_free(Queue *queue) {
    if (!queue)
        return;
    drain(queue);
    for (int i = 0; i < GRAPHS; i++)
        if (queue->known[i].graph)
            queue->driver->free_graph(queue->driver, queue->known[i].graph);
    queue->driver->release_pinned(queue->driver, queue->staging);
    free(queue);
}

static bool launch_each(Queue *queue, Error *err) {
    for (const Launch *launch = queue->launches; launch < queue->launches + queue->launch_count; launch++)
        if (!queue->driver->launch(queue->driver, queue->kernels[launch->kernel], launch->grid.blocks,
                                   KERNELS[launch->kernel].threads, &launch->arguments, err))
            return FAIL_IN(err, "the kernel %s", KERNELS[launch->kernel].name);
    return true;
}

static void *capture(Queue *queue, Error *err) {
    Driver *driver = queue->driver;
    if (!driver->begin_capture(driver, err))
        return NULL;
    Error later;
    const bool launched = launch_each(queue, err);
    void *graph = driver->end_capture(driver, launched ? err : &later);
    if (graph && !launched)
        driver->free_graph(driver, graph);
    return launched ? graph : NULL;
}

// A capture that fails has run nothing, so the launches can still be made plainly.
static bool replay(Queue *queue, Known *known, Error *err) {
    Error cause;
    if (!known->graph)
        known->graph = capture(queue, &cause);
    if (known->graph)
        return queue->driver->launch_graph(queue->driver, known->graph, err);
    if (!launch_each(queue, err))
        return false;
    driver_give_up_graphs(queue->driver, &cause);
    return true;
}

static bool run_launches(Queue *queue, Error *err) {
    if (!driver_uses_graphs(queue->driver) || !queue->driver->variants.of[KNOB_GRAPHS] ||
        queue->launch_count < MIN_GRAPH_LAUNCHES)
        return launch_each(queue, err);
    const XXH128_hash_t hash = XXH3_128bits(queue->launches, sizeof(Launch) * queue->launch_count);
    Known *oldest = queue->known;
    for (Known *known = queue->known; known < queue->known + GRAPHS; known++) {
        if (XXH128_isEqual(known->hash, hash)) {
            known->used = queue->submissions;
            return replay(queue, known, err);
        }
        oldest = known->used < oldest->used ? known : oldest;
    }
    if (oldest->graph) {
        if (!queue->driver->wait(queue->driver, err))
            return false;
        queue->driver->free_graph(queue->driver, oldest->graph);
    }
    *oldest = (Known){hash, NULL, queue->submissions};
    return launch_each(queue, err);
}

void queue_submit(Queue *queue) {
    Error err;
    queue->submissions++;
    if (queue->launch_count && is_working(queue)) {
        queue->busy = true;
        if (!run_launches(queue, &err))
            queue_fail(queue, &err);
    }
    queue->launch_count = 0;
}

void *queue_launch(Queue *queue, Kernel kernel, Grid grid, const void *arguments) {
    if (!grid.blocks[0] || !grid.blocks[1] || !grid.blocks[2])
        return NULL;
    if (queue->launch_count == MAX_LAUNCHES)
        queue_submit(queue);
    Launch *launch = memset(&queue->launches[queue->launch_count++], 0, sizeof *launch); // every byte is hashed
    launch->kernel = kernel;
    launch->grid = grid;
    return memcpy(&launch->arguments, arguments, KERNELS[kernel].argument_bytes);
}

QueueMark queue_mark(const Queue *queue) {
    return (QueueMark){queue->submissions, queue->launch_count};
}

bool queue_is_at(const Queue *queue, QueueMark mark) {
    return queue->submissions == mark.submissions && queue->launch_count == mark.launches;
}

// Sends the launches on ahead of other work. False if nothing more may run.
static bool make_way(Queue *queue) {
    queue_submit(queue);
    queue->busy |= is_working(queue);
    return is_working(queue);
}

void queue_copy(Queue *queue, CopyKind kind, void *to, const void *from, size_t bytes) {
    Error err;
    if (bytes && make_way(queue) && !queue->driver->copy(queue->driver, kind, to, from, bytes, &err))
        queue_fail(queue, &err);
}

void queue_copy_from_peer(Queue *queue, void *to, Driver *peer, const void *from, size_t bytes) {
    Error err;
    if (make_way(queue) && !queue->driver->copy_from_peer(queue->driver, to, peer, from, bytes, &err))
        queue_fail(queue, &err);
}

void queue_signal(Queue *queue, void *event) {
    Error err;
    if (make_way(queue) && !queue->driver->signal(queue->driver, event, &err))
        queue_fail(queue, &err);
}

void queue_await(Queue *queue, void *event) {
    Error err;
    if (make_way(queue) && !queue->driver->await(queue->driver, event, &err))
        queue_fail(queue, &err);
}

void *queue_stage(Queue *queue, size_t bytes) {
    if (queue->staged + bytes > STAGING_BYTES)
        drain(queue);
    if (!queue->busy)
        queue->staged = 0;
    uint8_t *staged = queue->staging + queue->staged;
    queue->staged += ROUND_UP(bytes, 256);
    return staged;
}

void queue_send(Queue *queue, void *to, const void *staged, size_t bytes) {
    queue_copy(queue, COPY_TO_GPU, to, staged, bytes);
}

void queue_upload(Queue *queue, void *to, const void *from, size_t bytes) {
    for (size_t done = 0, size; done < bytes; done += size) {
        size = MIN(bytes - done, MAX_STAGED_BYTES);
        queue_send(queue, (char *)to + done, memcpy(queue_stage(queue, size), (const char *)from + done, size), size);
    }
}

void queue_upload_ahead(Queue *queue, void *to, const void *from, size_t bytes) {
    const void *staged = memcpy(queue_stage(queue, bytes), from, bytes);
    Error err;
    queue->busy |= is_working(queue);
    if (is_working(queue) && !queue->driver->copy(queue->driver, COPY_TO_GPU, to, staged, bytes, &err))
        queue_fail(queue, &err);
}

void queue_download_at_wait(Queue *queue, void *to, const void *from, size_t bytes) {
    void *staged = queue_stage(queue, bytes);
    queue_copy(queue, COPY_FROM_GPU, staged, from, bytes);
    queue->arriving = (__typeof__(queue->arriving)){to, staged, bytes};
}

bool queue_wait(Queue *queue, Error *err) {
    queue_submit(queue);
    drain(queue);
    if (!is_working(queue))
        *err = queue->failure;
    return is_working(queue);
}

bool queue_download(Queue *queue, void *to, const void *from, size_t bytes, Error *err) {
    for (size_t done = 0, size; done < bytes; done += size) {
        size = MIN(bytes - done, MAX_STAGED_BYTES);
        void *staged = queue_stage(queue, size);
        queue_copy(queue, COPY_FROM_GPU, staged, (const char *)from + done, size);
        if (!queue_wait(queue, err))
            return false;
        memcpy((char *)to + done, staged, size);
    }
    return queue_wait(queue, err);
}
