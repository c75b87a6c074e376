// The CPU's ceilings: how fast its threads read memory, and how fast its best integer matmul kernel runs on cached
// data.
#include <string.h>

#include "base/clock.h"
#include "device/cpu/ops.h"

enum {
    READ_BYTES = 512 << 20, // well past the last-level cache
    LINE_BYTES = 64,
    STREAM_SKEW = 67 * LINE_BYTES, // streams a power of two apart would collide in the caches
    PROBE_ROWS = 128,
    PROBE_GROUPS = 4,
    PROBE_CALLS = 128,
    TRIES = 3,
};

typedef struct {
    uint8_t *memory;
    size_t share; // a thread's
    int streams;  // read side by side
    size_t ahead; // bytes prefetched
} Reading;

typedef struct {
    alignas(64) uint8_t weights[PROBE_GROUPS * GROUP_COLUMNS * MAX_PANEL_ROWS * 2];
    QuantizedGroup input[PROBE_GROUPS][PROBE_ROWS];
    float products[PROBE_ROWS * MAX_PANEL_ROWS];
} Operands;

typedef struct {
    const Matmul *kernel;
    Operands *operands; // for each thread
} Multiplying;

// Untouched memory would all be one page of zeros.
static void touch_share(void *context, int index, int thread) {
    (void)thread;
    const Reading *job = context;
    memset(job->memory + index * job->share, 1, job->share);
}

static size_t stream_bytes(const Reading *job) {
    return (job->share / job->streams - STREAM_SKEW) / LINE_BYTES * LINE_BYTES;
}

// One byte brings in its whole line.
static void read_share(void *context, int index, int thread) {
    (void)thread;
    const Reading job = *(const Reading *)context;
    const uint8_t *start = job.memory + index * job.share;
    const size_t length = stream_bytes(&job);
    for (const uint8_t *first = start; first < start + length; first += LINE_BYTES)
        for (const uint8_t *line = first; line < start + job.streams * length; line += length) {
            if (job.ahead)
                __builtin_prefetch(line + job.ahead);
            (void)*(const volatile uint8_t *)line;
        }
}

static void multiply_cached(void *context, int index, int thread) {
    (void)thread;
    const Multiplying *job = context;
    Operands *operands = &job->operands[index];
    for (int i = 0; i < PROBE_CALLS; i++)
        job->kernel->multiply(&(Panel){operands->weights, PROBE_GROUPS * GROUP_STRIPS, (const uint8_t *)operands->input,
                                       sizeof operands->input[0], PROBE_ROWS, .products = operands->products});
}

// Raises `rate` to the best of a few tries. `work` is what one thread's task does.
static void raise_to_best(const Cpu *cpu, PoolTask *task, void *job, double work, double *rate) {
    for (int i = 0; i < TRIES; i++) {
        const double start = clock_seconds();
        pool_run(cpu->pool, cpu->threads, task, job);
        const double seconds = clock_seconds() - start;
        *rate = MAX(*rate, work * cpu->threads / seconds);
    }
}

bool cpu_measure(Device *device, DeviceRates *rates, Error *err) {
    const Cpu *cpu = (Cpu *)device;
    Memory memory = {0};
    Reading reading = {memory_allocate_weights(&memory, READ_BYTES, err), .share = READ_BYTES / cpu->threads};
    Operands *operands = reading.memory ? memory_allocate(&memory, sizeof *operands * cpu->threads, err) : NULL;
    *rates = (DeviceRates){0};
    if (operands) {
        pool_run(cpu->pool, cpu->threads, touch_share, &reading);
        for (reading.streams = 1; reading.streams <= 4; reading.streams *= 4)
            for (reading.ahead = 0; reading.ahead <= 1024; reading.ahead += 1024)
                raise_to_best(cpu, read_share, &reading, (double)stream_bytes(&reading) * reading.streams,
                              &rates->bytes_per_second);
        // Integer instructions take as long on zeros as on anything else.
        const double work = (double)PROBE_CALLS * PROBE_ROWS * PROBE_GROUPS * GROUP_COLUMNS * cpu->kernels.panel_rows;
        static const Layout FASTEST[] = {LAYOUT_INT4, LAYOUT_INT4_SUB, LAYOUT_INT8};
        for (size_t i = 0; i < COUNT_OF(FASTEST); i++)
            raise_to_best(cpu, multiply_cached, &(Multiplying){&cpu->kernels.matmul[FASTEST[i]], operands}, work,
                          &rates->multiply_adds_per_second);
    }
    memory_release(&memory);
    return operands != NULL;
}
