#include "runtime/preparers.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    THREADS = 3,
    LARGE_BYTES = 1 << 20, // preparing takes several times a request's size, so only one such is prepared at a time
};

static const double HEAD_START_SECONDS = 0.05;

typedef struct Waiting {
    Reply *reply;
    bool is_large;
    STAILQ_ENTRY(Waiting) link;
} Waiting;

struct Preparers {
    pthread_t threads[THREADS];
    int thread_count;

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    STAILQ_HEAD(, Waiting) queue;
    const Waiting *newest; // the last to be started, until it is done
    double newest_started;
    bool has_large, stopping;
};

static void wait_until(Preparers *preparers, double time) {
    const struct timespec deadline = {(time_t)time, (long)((time - (double)(time_t)time) * 1e9)};
    pthread_cond_clockwait(&preparers->changed, &preparers->lock, CLOCK_MONOTONIC, &deadline);
}

// With the lock held. NULL once they are stopping and none is left.
static Waiting *await_next(Preparers *preparers) {
    while (!preparers->stopping || !STAILQ_EMPTY(&preparers->queue)) {
        Waiting *next = STAILQ_FIRST(&preparers->queue);
        while (next && next->is_large && preparers->has_large)
            next = STAILQ_NEXT(next, link);
        const double due = preparers->newest_started + HEAD_START_SECONDS;
        if (!next)
            pthread_cond_wait(&preparers->changed, &preparers->lock);
        else if (preparers->newest && clock_seconds() < due)
            wait_until(preparers, due);
        else
            return next;
    }
    return NULL;
}

static void *run_preparer(void *argument) {
    Preparers *preparers = argument;
    use_plain_locale();
    pthread_mutex_lock(&preparers->lock);
    for (Waiting *waiting; (waiting = await_next(preparers)); free(waiting)) {
        STAILQ_REMOVE(&preparers->queue, waiting, Waiting, link);
        preparers->newest = waiting;
        preparers->newest_started = clock_seconds();
        preparers->has_large |= waiting->is_large;
        if (preparers->stopping)
            reply_cancel(waiting->reply);
        pthread_mutex_unlock(&preparers->lock);
        reply_start(waiting->reply);
        pthread_mutex_lock(&preparers->lock);
        preparers->has_large &= !waiting->is_large;
        if (preparers->newest == waiting)
            preparers->newest = NULL;
        pthread_cond_broadcast(&preparers->changed);
    }
    pthread_mutex_unlock(&preparers->lock);
    return NULL;
}

Preparers *preparers_start(Error *err) {
    Preparers *preparers = malloc(sizeof *preparers);
    if (!preparers) {
        error_out_of_memory(err);
        return NULL;
    }
    *preparers = (Preparers){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&preparers->queue);
    for (; preparers->thread_count < THREADS; preparers->thread_count++)
        if (!thread_start(&preparers->threads[preparers->thread_count], run_preparer, preparers, err)) {
            preparers_stop(preparers);
            return NULL;
        }
    return preparers;
}

void preparers_stop(Preparers *preparers) {
    if (!preparers)
        return;
    pthread_mutex_lock(&preparers->lock);
    preparers->stopping = true;
    pthread_cond_broadcast(&preparers->changed);
    pthread_mutex_unlock(&preparers->lock);
    for (int i = 0; i < preparers->thread_count; i++)
        pthread_join(preparers->threads[i], NULL);
    pthread_cond_destroy(&preparers->changed);
    pthread_mutex_destroy(&preparers->lock);
    free(preparers);
}

bool preparers_add(Preparers *preparers, Reply *reply, size_t weight) {
    Waiting *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return false;
    *waiting = (Waiting){.reply = reply, .is_large = weight > LARGE_BYTES};
    pthread_mutex_lock(&preparers->lock);
    STAILQ_INSERT_TAIL(&preparers->queue, waiting, link);
    pthread_cond_broadcast(&preparers->changed);
    pthread_mutex_unlock(&preparers->lock);
    return true;
}
