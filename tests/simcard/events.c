#include "events.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

typedef struct {
    bool exists, is_set, resets_itself;
    uint32_t type;
    uint64_t age; // one more than the times that it has been set
} Event;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Event events[KFD_SIGNAL_EVENT_LIMIT];
static struct kfd_hsa_memory_exception_data page_fault;

int event_create(struct kfd_ioctl_create_event_args *request) {
    pthread_mutex_lock(&lock);
    uint32_t id = 1;
    while (id < KFD_SIGNAL_EVENT_LIMIT && events[id].exists)
        id++;
    if (id < KFD_SIGNAL_EVENT_LIMIT)
        events[id] = (Event){true, false, request->auto_reset, request->event_type, 1};
    pthread_mutex_unlock(&lock);
    request->event_id = request->event_slot_index = request->event_trigger_data = id;
    request->event_page_offset = 1; // any value but 0: the runtime has mapped the page already
    return id < KFD_SIGNAL_EVENT_LIMIT ? 0 : ENOSPC;
}

int event_destroy(uint32_t id) {
    pthread_mutex_lock(&lock);
    events[id].exists = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

void event_set(uint32_t id, bool is_set) {
    pthread_mutex_lock(&lock);
    events[id].is_set = is_set;
    events[id].age += is_set;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void event_raise_page_fault(uint64_t gpu_id, uint64_t address) {
    page_fault = (struct kfd_hsa_memory_exception_data){.failure.NotPresent = 1, .va = address, .gpu_id = gpu_id};
    for (uint32_t id = 1; id < KFD_SIGNAL_EVENT_LIMIT; id++)
        if (events[id].exists && events[id].type == KFD_IOC_EVENT_MEMORY)
            event_set(id, true);
}

// For a signal, the waiter's record starts with the age that it last saw, or 0. Older headers lack that field.
static bool has_happened(const struct kfd_event_data *waiter) {
    const Event *event = &events[waiter->event_id];
    uint64_t seen;
    memcpy(&seen, waiter, sizeof seen);
    return event->is_set || (event->type == KFD_IOC_EVENT_SIGNAL && seen && seen != event->age);
}

static void hand_over(struct kfd_event_data *waiter) {
    Event *event = &events[waiter->event_id];
    event->is_set &= !event->resets_itself;
    if (event->type == KFD_IOC_EVENT_MEMORY)
        waiter->memory_exception_data = page_fault;
    else if (event->type == KFD_IOC_EVENT_SIGNAL)
        memcpy(waiter, &event->age, sizeof event->age);
}

int event_wait(struct kfd_ioctl_wait_events_args *request) {
    struct kfd_event_data *waiters = (void *)request->events_ptr; // NOLINT(performance-no-int-to-ptr): the driver's ABI
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    const uint64_t nanoseconds = deadline.tv_nsec + request->timeout * 1000000ULL;
    deadline =
        (struct timespec){deadline.tv_sec + (time_t)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
    pthread_mutex_lock(&lock);
    bool is_done;
    do {
        uint32_t happened = 0;
        for (uint32_t i = 0; i < request->num_events; i++)
            happened += has_happened(&waiters[i]);
        is_done = happened >= (request->wait_for_all ? request->num_events : 1);
    } while (!is_done && pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) != ETIMEDOUT);
    for (uint32_t i = 0; is_done && i < request->num_events; i++)
        if (has_happened(&waiters[i]))
            hand_over(&waiters[i]);
    pthread_mutex_unlock(&lock);
    request->wait_result = is_done ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}
