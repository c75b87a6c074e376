#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Rendering a template to its depth limit takes 2 MiB, which is more than some systems give by default.
enum { STACK_BYTES = 8 << 20 };

// The C libraries that heron runs on keep this one in static memory, so it cannot fail or leak.
locale_t use_plain_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int status = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return status == 0 || FAIL(err, ERROR_MEMORY, "cannot start a thread: %s", strerror(status));
}

// False when the core is already counted under its first processor. A core's processors are listed as "0,8" or "0-1".
static bool leads_core(int processor, const cpu_set_t *allowed) {
    char path[96], list[32] = "";
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", processor);
    FILE *file = fopen(path, "re");
    const long first = file && fgets(list, sizeof list, file) ? strtol(list, NULL, 10) : processor;
    if (file)
        fclose(file);
    for (int earlier = 0; earlier < processor; earlier++)
        if (earlier == first && CPU_ISSET(earlier, allowed))
            return false;
    return true;
}

int physical_core_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    int cores = 0;
    for (int processor = 0; processor < CPU_SETSIZE; processor++)
        cores += CPU_ISSET(processor, &allowed) && leads_core(processor, &allowed);
    return cores;
}
