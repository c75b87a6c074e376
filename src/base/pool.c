#include "base/pool.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "base/thread.h"

// Longer than the gap between two steps, so that workers sleep only when the engine is idle.
static const double SPIN_SECONDS = 0.002;
enum { SPINS_BEFORE_YIELD = 256 };

typedef struct {
    alignas(
        CACHE_LINE_BYTES) _Atomic uint64_t run; // unclaimed tasks: the first in the low half, the end in the high half
    Pool *pool;
    pthread_t thread;
} Worker;

// A burst ends when its tasks are done, not when every worker has reported, so a worker that the system has
// descheduled holds up nobody. Such a worker may wake in a later burst: it reads `task` only after a claim.
struct Pool {
    alignas(CACHE_LINE_BYTES) atomic_uint burst;
    PoolTask *task;
    void *context;
    alignas(CACHE_LINE_BYTES) atomic_int unfinished;
    alignas(CACHE_LINE_BYTES) atomic_int sleepers;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int size, started;
    Worker workers[]; // the first is the caller
};

// Yielding now and then lets the awaited thread run when there are fewer cores than threads.
static void spin(unsigned count) {
    if (count % SPINS_BEFORE_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// A task from the front or the back of a worker's run, or -1.
static int claim(Worker *owner, bool front) {
    uint64_t run = atomic_load_explicit(&owner->run, memory_order_relaxed);
    while ((uint32_t)run < run >> 32)
        if (atomic_compare_exchange_weak(&owner->run, &run, front ? run + 1 : run - (1ULL << 32)))
            return (int)(front ? (uint32_t)run : (run >> 32) - 1);
    return -1;
}

static void work(Pool *pool, int thread) {
    int done = 0;
    for (int distance = 0; distance < pool->size; distance++) {
        Worker *owner = &pool->workers[(thread + distance) % pool->size];
        for (int index; (index = claim(owner, distance == 0)) >= 0; done++)
            pool->task(pool->context, index, thread);
    }
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static void await_burst(Pool *pool, unsigned seen) {
    const double deadline = clock_seconds() + SPIN_SECONDS;
    for (unsigned count = 1; count % SPINS_BEFORE_YIELD || clock_seconds() < deadline; count++) {
        if (atomic_load(&pool->burst) != seen)
            return;
        spin(count);
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->burst) == seen)
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void announce_burst(Pool *pool) {
    atomic_fetch_add(&pool->burst, 1);
    if (atomic_load(&pool->sleepers)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    for (;;) {
        const unsigned seen = atomic_load(&pool->burst);
        if (atomic_load(&pool->closing))
            return NULL;
        work(pool, (int)(worker - pool->workers));
        await_burst(pool, seen);
    }
}

Pool *pool_new(int threads, Error *err) {
    const size_t size = sizeof(Pool) + (size_t)threads * sizeof(Worker);
    Pool *pool = aligned_alloc(CACHE_LINE_BYTES, size);
    if (!pool) {
        error_out_of_memory(err);
        return NULL;
    }
    memset(pool, 0, size);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pool->size = threads;
    for (pool->started = 1; pool->started < threads; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        if (!thread_start(&worker->thread, worker_main, worker, err)) {
            pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_free(Pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    announce_burst(pool);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int pool_size(const Pool *pool) {
    return pool->size;
}

void pool_run(Pool *pool, int count, PoolTask *task, void *context) {
    if (count <= 1 || pool->size == 1) {
        for (int index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (int i = 0; i < pool->size; i++) {
        const uint64_t first = (uint64_t)count * i / pool->size, end = (uint64_t)count * (i + 1) / pool->size;
        atomic_store_explicit(&pool->workers[i].run, first | end << 32, memory_order_release);
    }
    announce_burst(pool);
    work(pool, 0);
    for (unsigned spins = 1; atomic_load(&pool->unfinished); spins++)
        spin(spins);
}
