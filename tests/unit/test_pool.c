#include <stdatomic.h>
#include <unistd.h>

#include "base/pool.h"
#include "check.h"

enum { THREADS = 5, MAX_TASKS = 40 };

typedef struct {
    int runs[MAX_TASKS]; // plain, so that a thread sanitizer sees a missing barrier
    atomic_bool busy[THREADS], clashed;
} Tally;

static void count_run(void *context, int index, int thread) {
    Tally *tally = context;
    if (atomic_exchange(&tally->busy[thread], true))
        tally->clashed = true;
    tally->runs[index]++;
    tally->busy[thread] = false;
}

static void each_task_runs_once_whether_workers_spin_or_sleep(UNUSED void **state) {
    Error err;
    Pool *pool = pool_new(THREADS, &err);
    assert_ok(pool, err);
    uint64_t seed = 6;
    for (int burst = 0; burst < 20000; burst++) {
        const int count = random_below(&seed, MAX_TASKS + 1);
        Tally tally = {0};
        pool_run(pool, count, count_run, &tally);
        for (int i = 0; i < MAX_TASKS; i++)
            assert_int_equal(tally.runs[i], i < count);
        assert_false(tally.clashed);
        if (burst % 1000 == 0)
            usleep(10000);
    }
    pool_free(pool);
}

static void wait_for_all(void *arrived, UNUSED int index, UNUSED int thread) {
    atomic_fetch_add((atomic_int *)arrived, 1);
    while (atomic_load((atomic_int *)arrived) < THREADS)
        usleep(100);
}

static void sleeping_workers_all_join_in(UNUSED void **state) {
    Error err;
    Pool *pool = pool_new(THREADS, &err);
    assert_ok(pool, err);
    usleep(20000);
    atomic_int arrived = 0;
    alarm(60); // the tasks end only if all run at once
    pool_run(pool, THREADS, wait_for_all, &arrived);
    assert_int_equal(arrived, THREADS);
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_whether_workers_spin_or_sleep),
        cmocka_unit_test(sleeping_workers_all_join_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
