// A fork-join thread pool for work that comes in bursts microseconds apart.
#pragma once

#include "base/error.h"

enum { MAX_THREADS = 512 };

typedef struct Pool Pool;

// `thread` is below the pool's size, and no two running tasks share one.
typedef void PoolTask(void *context, int index, int thread);

// The caller of pool_run counts as one of the threads.
Pool *pool_new(int threads, Error *err);
void pool_free(Pool *pool);
int pool_size(const Pool *pool);

// Runs tasks 0 to count - 1 and returns when all are done. Each thread works through a run of consecutive indexes,
// then takes from the ends of others' runs. One caller at a time.
void pool_run(Pool *pool, int count, PoolTask *task, void *context);
