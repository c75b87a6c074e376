#include "base/thread.h"

#include <signal.h>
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
