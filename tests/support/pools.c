#include "support/pools.h"

#include <stdio.h>
#include <stdlib.h>

Pool *test_pool(int threads) {
    static Pool *pools[MAX_THREADS + 1];
    Error err;
    if (!pools[threads])
        pools[threads] = pool_new(threads, &err);
    if (!pools[threads]) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
    return pools[threads];
}
