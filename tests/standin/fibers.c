#include "fibers.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "context.h"
#include "sanitizer.h"

// Far more than a kernel that fits a GPU's registers needs. The odd lines keep the tops out of each other's cache sets.
enum { STACK_BYTES = (96 << 10) + 11 * 64 };

typedef struct {
    Context context;
    const void *stack;
    size_t stack_bytes;
    void *sanitizer_state;
} Fiber;

typedef struct {
    const char *what; // compared by address
    int detail;
} Meeting;

static const char BARRIER[] = "a barrier", END[] = "the end of the kernel";

Running running;

// Fibers always take turns in this order; what changes is which thread each plays.
static Fiber fibers[MOST_THREADS], host;
static int started; // fibers that wait at the end of a kernel, or before their first
static int turn, thread_count;
static bool reversed, entered_from_host;
static Meeting wave_meeting, block_meeting;
static const void *kernel_arguments;
static char complaint[512];

static void arrive(const Fiber *self) {
    if (!asan_enter_stack)
        return;
    if (entered_from_host)
        asan_enter_stack(self->sanitizer_state, &host.stack, &host.stack_bytes);
    else
        asan_enter_stack(self->sanitizer_state, NULL, NULL);
}

static inline void switch_fiber(Fiber *from, const Fiber *to) {
    if (asan_leave_stack) {
        entered_from_host = from == &host;
        asan_leave_stack(&from->sanitizer_state, to->stack, to->stack_bytes);
    }
    context_switch(&from->context, &to->context);
    arrive(from);
}

static inline void give_turn(Fiber *from, int next) {
    turn = next;
    running.thread = reversed ? thread_count - 1 - next : next;
    switch_fiber(from, &fibers[next]);
}

void abandon_run(const char *format, ...) {
    const int length =
        snprintf(complaint, sizeof complaint, "%s, block (%d, %d, %d), thread %d: ", running.kernel->name,
                 running.block[0], running.block[1], running.block[2], running.thread);
    va_list args;
    va_start(args, format);
    vsnprintf(complaint + length, sizeof complaint - length, format, args);
    va_end(args);
    started = 0;
    switch_fiber(&fibers[turn], &host);
}

static inline void attend(Meeting *meeting, bool first, const char *what, int detail, const char *group) {
    if (first)
        *meeting = (Meeting){what, detail};
    else if (meeting->what != what || meeting->detail != detail)
        abandon_run("reached %s (%d) while others of its %s reached %s (%d)", what, detail, group, meeting->what,
                    meeting->detail);
}

void meet_wave(const char *what, int detail, void (*complete)(int detail)) {
    attend(&wave_meeting, turn % WAVE_LANES == 0, what, detail, "wave");
    const bool last = turn % WAVE_LANES == WAVE_LANES - 1;
    if (last)
        complete(detail);
    give_turn(&fibers[turn], last ? turn + 1 - WAVE_LANES : turn + 1);
}

static void meet_all(const char *what) {
    attend(&wave_meeting, turn % WAVE_LANES == 0, what, 0, "wave");
    attend(&block_meeting, turn == 0, what, 0, "block");
    if (turn + 1 == thread_count && what == END)
        switch_fiber(&fibers[turn], &host);
    else
        give_turn(&fibers[turn], turn + 1 == thread_count ? 0 : turn + 1);
}

void meet_block(void) {
    meet_all(BARRIER);
}

static void fiber_main(void) {
    arrive(&fibers[turn]);
    for (;;) {
        running.kernel->run(kernel_arguments);
        meet_all(END);
    }
}

// The stacks lie side by side in huge pages: with a page each, most of a switch's time is a TLB miss.
static void start_fibers(void) {
    static char *stacks;
    if (!stacks) {
        const size_t bytes = (size_t)MOST_THREADS * STACK_BYTES;
        stacks = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (stacks == MAP_FAILED)
            abort();
        madvise(stacks, bytes, MADV_HUGEPAGE);
    }
    for (; started < thread_count; started++) {
        Fiber *fiber = &fibers[started];
        char *stack = stacks + (size_t)started * STACK_BYTES;
        *fiber = (Fiber){.stack = stack, .stack_bytes = STACK_BYTES};
        if (asan_unpoison)
            asan_unpoison(stack, STACK_BYTES); // an abandoned run left its frames' red zones
        context_start(&fiber->context, stack, STACK_BYTES, fiber_main);
    }
}

// Volatile keeps these loops from becoming library calls, which would object to a sanitizer's red zones.
typedef volatile uint64_t Line __attribute__((vector_size(32), aligned(1), may_alias));

static void spoil(uint8_t *from, const uint8_t *to) {
    for (; to - from >= (ptrdiff_t)sizeof(Line); from += sizeof(Line))
        *(Line *)from = ~(Line){0};
    for (; from < to; from++)
        *(volatile uint8_t *)from = 0xff;
}

static bool is_spoilt(const uint8_t *at) {
    const Line *line = (const Line *)at;
    return ((*line)[0] & (*line)[1] & (*line)[2] & (*line)[3]) == UINT64_MAX;
}

static void narrow_to_written(uint8_t **from, uint8_t **to) {
    while (*to - *from >= (ptrdiff_t)sizeof(Line) && is_spoilt(*from))
        *from += sizeof(Line);
    while (*to - *from >= (ptrdiff_t)sizeof(Line) && is_spoilt(*to - sizeof(Line)))
        *to -= sizeof(Line);
}

const char *run_kernel(HostKernel *kernel, const unsigned blocks[3], uint64_t first_block, const void *arguments) {
    const uint64_t count = (uint64_t)blocks[0] * blocks[1] * blocks[2] - first_block;
    const unsigned run = kernel->runs++;
    running.kernel = kernel;
    kernel_arguments = arguments;
    thread_count = (int)kernel->threads;
    complaint[0] = '\0';
    start_fibers();
    // Spoiling all kernels' arrays for each block is slow, so the first block shows which ones this kernel uses.
    uint8_t *shared = kernel->shared, *shared_end = kernel->shared_end;
    for (uint64_t i = 0; i < count && !complaint[0]; i++) {
        const uint64_t block = first_block + (run % 2 ? count - 1 - i : i);
        running.block[0] = (int)(block % blocks[0]);
        running.block[1] = (int)(block / blocks[0] % blocks[1]);
        running.block[2] = (int)(block / blocks[0] / blocks[1]);
        reversed = (run + block) % 2;
        if (i == 1)
            narrow_to_written(&shared, &shared_end);
        spoil(shared, shared_end);
        give_turn(&host, 0);
    }
    running.kernel = NULL;
    return complaint[0] ? complaint : NULL;
}
