// Available memory and cores, from trees laid out as /proc and /sys are on several kinds of system.
#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "base/pool.h"
#include "base/system_cores.h"
#include "base/system_memory.h"
#include "check.h"
#include "scratch.h"

#define V1 "sys/fs/cgroup/memory/"
#define V1_CPU "sys/fs/cgroup/cpu/"
#define V2 "sys/fs/cgroup/"

static char root[PATH_MAX];

static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    Error err;
    assert_ok(path_join(path, root, name, &err), err);
    assert_true(path_make_parents(path, 0700));
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int make_root(UNUSED void **state) {
    scratch_create(root);
    return 0;
}

static int remove_root(UNUSED void **state) {
    scratch_remove(root);
    return 0;
}

static void put_meminfo(void) {
    put("proc/meminfo", "MemTotal:       16000000 kB\nMemFree:             100 kB\nMemAvailable:    8000000 kB\n");
}

static void expect(uint64_t bytes, const char *cause) {
    const char *limited_by = NULL;
    assert_int_equal(system_memory_available(root, &limited_by), bytes);
    assert_string_equal(limited_by, cause);
}

static void without_limits(UNUSED void **state) {
    expect(UINT64_MAX, "free memory");
    put("proc/self/cgroup", "4:memory:/\nnonsense\n0::/\n");
    put(V1 "memory.limit_in_bytes", "9223372036854771712\n");
    put(V2 "memory.max", "max\n");
    expect(UINT64_MAX, "free memory");
    put_meminfo();
    expect(8192000000, "free memory");
    put(V2 "memory.max", "9000000000\n");
    expect(8192000000, "free memory");
}

static void version_2_takes_the_tightest_ancestor(UNUSED void **state) {
    put_meminfo();
    put("proc/self/cgroup", "0::/user.slice/a:b c.scope\n");
    put(V2 "user.slice/a:b c.scope/memory.max", "9000\n");
    put(V2 "user.slice/a:b c.scope/memory.high", "max\n");
    put(V2 "user.slice/a:b c.scope/memory.current", "5000\n");
    put(V2 "user.slice/a:b c.scope/memory.stat",
        "anon 1000\nfile 4000\nshmem 1000\ninactive_file 2000\nactive_file 1000\n");
    expect(7000, "the cgroup limit");
    put(V2 "user.slice/a:b c.scope/memory.high", "8000\n");
    expect(6000, "the cgroup limit");
    put(V2 "user.slice/memory.max", "20000\n");
    put(V2 "user.slice/memory.current", "19500\n");
    expect(500, "the cgroup limit");
    put(V2 "user.slice/memory.high", "19000\n");
    expect(0, "the cgroup limit");
}

static void version_1_beside_other_controllers(UNUSED void **state) {
    put_meminfo();
    put("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/jobs/one\n0::/\n");
    put(V1 "other/memory.limit_in_bytes", "1\n");
    put(V1 "jobs/one/memory.limit_in_bytes", "9223372036854771712\n");
    put(V1 "jobs/memory.limit_in_bytes", "9000\n");
    put(V1 "jobs/memory.usage_in_bytes", "5000\n");
    put(V1 "jobs/memory.stat", "inactive_file 1\nactive_file 1\ntotal_inactive_file 2000\ntotal_active_file 500\n");
    expect(6500, "the cgroup limit");
    put(V1 "jobs/memory.usage_in_bytes", "2400\n"); // the kernel's counts are approximate
    expect(9000, "the cgroup limit");
}

static void a_container_sees_its_group_as_the_top(UNUSED void **state) {
    put("proc/self/cgroup", "4:memory:/docker/0123abcd\n");
    put(V1 "memory.limit_in_bytes", "9000\n");
    put(V1 "memory.usage_in_bytes", "1000\n");
    expect(8000, "the cgroup limit");
    put("proc/self/cgroup", "0::/system.slice/docker-0123abcd.scope\n");
    put(V2 "memory.max", "3000\n");
    expect(3000, "the cgroup limit");
}

static void put_siblings(int processor, const char *list) {
    char name[96];
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", processor);
    put(name, list);
}

// With an affinity of the processors from `first` to `last`.
static int cores_among(int first, int last) {
    cpu_set_t allowed[2] = {0};
    for (int processor = first; processor <= last; processor++)
        CPU_SET_S(processor, sizeof allowed, allowed);
    return usable_cores_among(root, allowed, sizeof allowed);
}

static void a_core_counts_once_whichever_siblings_are_allowed(UNUSED void **state) {
    for (int processor = 0; processor < 8; processor++)
        put_siblings(processor, processor < 4 ? "0-3\n" : "4-7\n");
    assert_int_equal(cores_among(0, 7), 2);
    assert_int_equal(cores_among(1, 3), 1);
    assert_int_equal(cores_among(2, 5), 2);
    assert_int_equal(cores_among(7, 7), 1);
    static const char *const APART[] = {"0,4\n", "1,5\n", "2,6\n", "3,7\n"};
    for (int processor = 0; processor < 8; processor++)
        put_siblings(processor, APART[processor % 4]);
    assert_int_equal(cores_among(0, 7), 4);
    assert_int_equal(cores_among(5, 7), 3);
    assert_int_equal(cores_among(1, 5), 4);
}

static void without_a_topology_each_processor_is_a_core(UNUSED void **state) {
    assert_int_equal(cores_among(3, 5), 3);
    assert_int_equal(cores_among(CPU_SETSIZE - 2, CPU_SETSIZE + 2), 5);
    assert_int_equal(cores_among(0, MAX_THREADS + 9), MAX_THREADS);
}

static void version_2_quotas_round_up(UNUSED void **state) {
    put("proc/self/cgroup", "0::/pods/one\n");
    put(V2 "pods/one/cpu.max", "max 100000\n");
    assert_int_equal(cores_among(0, 15), 16);
    put(V2 "pods/one/cpu.max", "200000 50000\n");
    assert_int_equal(cores_among(0, 15), 4);
    assert_int_equal(cores_among(0, 2), 3);
    put(V2 "pods/cpu.max", "250000 100000\n");
    assert_int_equal(cores_among(0, 15), 3);
    put(V2 "cpu.max", "1000 100000\n");
    assert_int_equal(cores_among(0, 15), 1);
}

static void version_1_quotas_beside_controllers_of_like_names(UNUSED void **state) {
    put("proc/self/cgroup", "7:cpuset:/other\n5:cpuacct,cpu:/jobs/one\n0::/\n");
    put(V1_CPU "other/cpu.cfs_quota_us", "1000\n");
    put(V1_CPU "other/cpu.cfs_period_us", "100000\n");
    put(V1_CPU "jobs/one/cpu.cfs_quota_us", "-1\n");
    put(V1_CPU "jobs/one/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores_among(0, 15), 16);
    put(V1_CPU "jobs/cpu.cfs_quota_us", "120000\n");
    put(V1_CPU "jobs/cpu.cfs_period_us", "20000\n");
    assert_int_equal(cores_among(0, 15), 6);
    put(V1_CPU "cpu.cfs_quota_us", "150000\n");
    put(V1_CPU "cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores_among(0, 15), 2);
}

static void the_default_follows_the_affinity(UNUSED void **state) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(usable_core_count(), 1);
}

#define IN_TREE(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_TREE(without_limits),
        IN_TREE(version_2_takes_the_tightest_ancestor),
        IN_TREE(version_1_beside_other_controllers),
        IN_TREE(a_container_sees_its_group_as_the_top),
        IN_TREE(a_core_counts_once_whichever_siblings_are_allowed),
        IN_TREE(without_a_topology_each_processor_is_a_core),
        IN_TREE(version_2_quotas_round_up),
        IN_TREE(version_1_quotas_beside_controllers_of_like_names),
        cmocka_unit_test(the_default_follows_the_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
