#include "queues.h"

#include <errno.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "dispatch.h"
#include "events.h"
#include "memory.h"
#include "report.h"
#include "settings.h"

#define NOT_RUNG UINT64_MAX
#define LOAD(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define STORE(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

typedef struct {
    uint8_t *ring; // NULL if this number is free
    uint32_t ring_bytes;
    int card;
    bool is_aql;
    uint64_t *doorbell, *read_index; // in packets for AQL, and in bytes for SDMA
    uint64_t copy_due;               // when the copy at its head may run, or 0
} Queue;

static Queue queues[MOST_QUEUES];
static int queue_count;
static bool has_faulted;

uint64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

// A slow copy lets the host and every other queue run ahead, which shows an order that was only assumed.
static bool is_copy_due(Queue *queue) {
    queue->copy_due = queue->copy_due ?: nanoseconds_now() + settings()->copy_delay_ns;
    if (nanoseconds_now() < queue->copy_due)
        return false;
    queue->copy_due = 0;
    return true;
}

static amd_signal_t *signal_of(const Queue *queue, hsa_signal_t signal) {
    return memory_real_bytes(queue->card, signal.handle, sizeof(amd_signal_t));
}

static void complete(const Queue *queue, hsa_signal_t handle, uint64_t start) {
    if (!handle.handle)
        return;
    amd_signal_t *signal = signal_of(queue, handle);
    const uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0; // the host may free the signal at once
    signal->start_ts = start;
    signal->end_ts = nanoseconds_now();
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_RELEASE);
    if (event)
        event_set(event, true);
}

static bool is_barrier_open(const Queue *queue, const hsa_barrier_and_packet_t *barrier) {
    for (int i = 0; i < 5; i++)
        if (barrier->dep_signal[i].handle && LOAD(&signal_of(queue, barrier->dep_signal[i])->value) != 0)
            return false;
    return true;
}

static bool is_value_reached(const Queue *queue, const hsa_amd_barrier_value_packet_t *barrier) {
    if (!barrier->signal.handle)
        return true;
    const int64_t value = LOAD(&signal_of(queue, barrier->signal)->value) & barrier->mask;
    const bool is_equality = barrier->cond == HSA_SIGNAL_CONDITION_EQ || barrier->cond == HSA_SIGNAL_CONDITION_NE;
    const bool is_negated = barrier->cond == HSA_SIGNAL_CONDITION_NE || barrier->cond == HSA_SIGNAL_CONDITION_GTE;
    return (is_equality ? value == barrier->value : value < barrier->value) != is_negated;
}

// After a page fault, the driver stops all the queues of the process.
static bool run_kernel(Queue *queue, const hsa_kernel_dispatch_packet_t *packet, bool is_ordered) {
    if (settings()->page_fault_file && access(settings()->page_fault_file, F_OK) == 0) {
        has_faulted = true;
        event_raise_page_fault(settings()->cards[queue->card].gpu_id, 0x1000);
        return false;
    }
    if (settings()->copy_delay_ns && dispatch_is_copy(queue->card, packet) && !is_copy_due(queue))
        return false;
    dispatch(queue->card, packet, is_ordered);
    return true;
}

// A queue's kind has a function that runs the packet at its head, or gives false if the packet must wait.
static bool advance_aql(Queue *queue) {
    enum { PM4_COMMANDS = 1 }; // with which the runtime only invalidates caches
    static const Queue *last_run;
    const uint64_t index = *queue->read_index, start = nanoseconds_now();
    if (index > LOAD(queue->doorbell))
        return false;
    void *slot = queue->ring + index * sizeof(hsa_kernel_dispatch_packet_t) % queue->ring_bytes;
    hsa_kernel_dispatch_packet_t *packet = slot;
    const uint16_t header = LOAD(&packet->header), type = header & 0xff, format = packet->setup & 0xff;
    const bool is_ordered = header >> HSA_PACKET_HEADER_BARRIER & 1 || last_run != queue;
    bool is_done = false;
    if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH)
        is_done = run_kernel(queue, packet, is_ordered);
    else if (type == HSA_PACKET_TYPE_BARRIER_AND)
        is_done = is_barrier_open(queue, slot);
    else if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC && format == HSA_AMD_PACKET_TYPE_BARRIER_VALUE)
        is_done = is_value_reached(queue, slot);
    else if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC && format == PM4_COMMANDS)
        is_done = true;
    else if (type != HSA_PACKET_TYPE_INVALID)
        report("unknown AQL packet of type %d and format %d", type, format);
    if (!is_done)
        return false;
    last_run = type == HSA_PACKET_TYPE_KERNEL_DISPATCH ? queue : NULL;
    const hsa_signal_t signal = packet->completion_signal;
    STORE(&packet->header, HSA_PACKET_TYPE_INVALID);
    STORE(queue->read_index, index + 1);
    complete(queue, signal, start);
    return true;
}

static uint64_t pair(const uint32_t *words) {
    return words[0] | (uint64_t)words[1] << 32;
}

static bool advance_sdma(Queue *queue) {
    enum { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC_ADD = 10, FILL = 11, TIME = 0x20d, CACHES = 0x111 };
    const uint64_t index = *queue->read_index;
    if (index >= LOAD(queue->doorbell))
        return false;
    const uint32_t *words = (const uint32_t *)(queue->ring + index % queue->ring_bytes);
    const int card = queue->card;
    uint64_t length = 0;
    switch (words[0] & 0xffff) {
    case NOP:
        length = 1 + (words[0] >> 16 & 0x3fff);
        break;
    case COPY:
        if (!is_copy_due(queue))
            return false;
        memory_copy(card, pair(words + 5), pair(words + 3), words[1] + 1);
        length = 7;
        break;
    case FENCE:
        STORE((uint32_t *)memory_real_bytes(card, pair(words + 1), 4), words[3]);
        length = 4;
        break;
    case TRAP:
        event_set(words[1], true);
        length = 2;
        break;
    case POLL: // until memory equals a value; without the top bit, it is a flush
        if (words[0] >> 31 && (LOAD((uint32_t *)memory_real_bytes(card, pair(words + 1), 4)) & words[4]) != words[3])
            return false;
        length = 6;
        break;
    case ATOMIC_ADD:
        __atomic_fetch_add((uint64_t *)memory_real_bytes(card, pair(words + 1), 8), pair(words + 3), __ATOMIC_RELEASE);
        length = 8;
        break;
    case FILL:
        memory_fill(card, pair(words + 1), words[3], (words[4] & ~3U) + 4);
        length = 5;
        break;
    case TIME:
        *(uint64_t *)memory_real_bytes(card, pair(words + 1), 8) = nanoseconds_now();
        length = 3;
        break;
    case CACHES:
        length = 5;
        break;
    default:
        report("unknown SDMA packet %#010x", words[0]);
    }
    STORE(queue->read_index, index + length * sizeof *words);
    return true;
}

// A doorbell is a plain store, so nothing but polling can notice it.
static void *watch_doorbells(void *unused) {
    prctl(PR_SET_NAME, "simulated card");
    for (int idle_rounds = 0; !has_faulted;) {
        bool has_advanced = false;
        pthread_mutex_lock(&memory_lock);
        for (Queue *queue = queues; queue < queues + queue_count && !has_faulted; queue++)
            if (queue->ring && LOAD(queue->doorbell) != NOT_RUNG)
                has_advanced |= queue->is_aql ? advance_aql(queue) : advance_sdma(queue);
        pthread_mutex_unlock(&memory_lock);
        idle_rounds = has_advanced ? 0 : idle_rounds + (idle_rounds < 1000);
        if (idle_rounds)
            usleep(idle_rounds);
    }
    return unused;
}

static void start_watching(void) {
    sigset_t all, before; // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch_doorbells, NULL) != 0)
        report("cannot start its thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int queue_create(struct kfd_ioctl_create_queue_args *request, uint64_t *doorbells) {
    if (queue_count == 0)
        start_watching();
    int id = 0;
    while (id < queue_count && queues[id].ring)
        id++;
    if (id == MOST_QUEUES)
        return ENOSPC;
    queue_count += id == queue_count;
    const int card = card_with_id(request->gpu_id);
    doorbells[id] = NOT_RUNG;
    queues[id] = (Queue){
        .ring = memory_real_bytes(card, request->ring_base_address, request->ring_size),
        .ring_bytes = request->ring_size,
        .card = card,
        .is_aql = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
        .doorbell = &doorbells[id],
        .read_index = memory_real_bytes(card, request->read_pointer_address, sizeof(uint64_t)),
    };
    request->queue_id = id;
    request->doorbell_offset = id * sizeof *doorbells;
    return 0;
}

int queue_destroy(uint32_t id) {
    queues[id].ring = NULL;
    return 0;
}
