#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int status = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return status == 0 || FAIL(err, ERROR_MEMORY, "cannot start a thread: %s", strerror(status));
}

// The lowest-numbered processor on the same core, which stands for the core.
static long first_sibling(int processor) {
    char path[96], list[32];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", processor);
    FILE *file = fopen(path, "re");
    if (!file)
        return processor;
    const long sibling = fgets(list, sizeof list, file) ? strtol(list, NULL, 10) : processor;
    fclose(file);
    return sibling;
}

int physical_core_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    bool counted[CPU_SETSIZE] = {0};
    int cores = 0;
    for (int processor = 0; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed)) {
            const size_t core = (size_t)first_sibling(processor) % CPU_SETSIZE;
            cores += !counted[core];
            counted[core] = true;
        }
    return cores;
}
