#include "device/gpu/runtimes/hip_faults.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { HSA_MEMORY_FAULT = 0, HSA_RESET = 1 }; // the first field of an event
enum { HSA_HANDLED = 0, HSA_NOT_HANDLED = 0x1000 };
enum { ILLEGAL_ADDRESS = 700, LAUNCH_FAILURE = 719 };
enum { SECONDS_TO_NOTICE = 10 };

typedef int EventHandler(const int *event, void *unused);
typedef int RegisterHandler(EventHandler *handler, void *unused);
typedef int LaunchHostFunction(void *stream, void (*function)(void *), void *argument);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic(LaunchHostFunction *) launch_host_function; // NULL unless faults are watched for
static atomic_int fault;
static bool noticed;

// The fault may find heron inside another call than a wait, which nothing can end. The runtime's abort is then better
// than a process that hangs.
static int handle_event(const int *event, void *unused) {
    (void)unused;
    if (*event != HSA_MEMORY_FAULT && *event != HSA_RESET)
        return HSA_NOT_HANDLED;
    const struct timespec deadline = {.tv_sec = time(NULL) + SECONDS_TO_NOTICE};
    pthread_mutex_lock(&mutex);
    fault = *event == HSA_MEMORY_FAULT ? ILLEGAL_ADDRESS : LAUNCH_FAILURE;
    pthread_cond_broadcast(&changed);
    while (!noticed && pthread_cond_timedwait(&changed, &mutex, &deadline) == 0) {
    }
    const bool handled = noticed;
    pthread_mutex_unlock(&mutex);
    return handled ? HSA_HANDLED : HSA_NOT_HANDLED;
}

void hip_watch_for_faults(const Runtime *runtime) {
    RegisterHandler *register_handler = dlsym(runtime->library, "hsa_amd_register_system_event_handler");
    LaunchHostFunction *launch = dlsym(runtime->library, "hipLaunchHostFunc");
    if (runtime->release_number < 700 && register_handler && launch && !atomic_exchange(&launch_host_function, launch))
        register_handler(handle_event, NULL);
}

int hip_fault(void) {
    if (!fault)
        return 0;
    pthread_mutex_lock(&mutex);
    noticed = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return fault;
}

static void finish_wait(void *finished) {
    pthread_mutex_lock(&mutex);
    if (!fault) // or the waiter has left, and its flag with it
        *(bool *)finished = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

int hip_wait(const Runtime *runtime, void *stream) {
    if (!launch_host_function)
        return runtime->wait(stream);
    bool finished = false;
    const int code = launch_host_function(stream, finish_wait, &finished);
    pthread_mutex_lock(&mutex);
    while (!code && !finished && !fault)
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    return code ?: hip_fault();
}
