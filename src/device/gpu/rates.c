// Measures the GPU's ceilings.
#include "base/clock.h"
#include "device/gpu/ops.h"

enum {
    MEMORY_BYTES = 512 << 20, // several times the largest cache
    READ_ROUNDS = 8,
    MULTIPLY_BLOCKS = 2048,
};
static const double ENOUGH_SECONDS = 0.1;

// Doubles the work until it takes long enough to time: the launches if `rounds` is fixed, or else the rounds.
static bool time_units(Gpu *gpu, Kernel kernel, int blocks, RateArguments arguments, double *per_second, Error *err) {
    const bool by_launches = arguments.rounds;
    double seconds = 0;
    for (int units = 1; seconds < ENOUGH_SECONDS; units *= 2) {
        arguments.rounds = by_launches ? arguments.rounds : units;
        const double start = clock_seconds();
        for (int i = 0; i < (by_launches ? units : 1); i++)
            queue_launch(gpu->queue, kernel, grid_of(blocks, 1, 1), &arguments);
        if (!queue_wait(gpu->queue, err))
            return false;
        seconds = clock_seconds() - start;
        *per_second = MAX(*per_second, units / seconds);
    }
    return true;
}

bool gpu_measure(Device *device, DeviceRates *rates, Error *err) {
    Gpu *gpu = (Gpu *)device;
    uint8_t *memory = gpu->driver->allocate(gpu->driver, MEMORY_BYTES, err);
    if (!memory)
        return false;
    // Zeros would run faster than real weights.
    uint32_t *noise = queue_stage(gpu->queue, 1 << 20);
    for (uint32_t i = 0; i < (1 << 20) / sizeof *noise; i++)
        noise[i] = i * 2654435761U;
    queue_send(gpu->queue, memory, noise, 1 << 20);
    for (size_t filled = 1 << 20; filled < MEMORY_BYTES; filled *= 2)
        queue_copy(gpu->queue, COPY_WITHIN_GPU, memory + filled, memory, filled);

    double reads = 0, rounds = 0;
    const bool ok = queue_wait(gpu->queue, err) &&
                    time_units(gpu, KERNEL_rate_read, MEMORY_BYTES / READ_ROUNDS >> 14,
                               (RateArguments){memory, (uint32_t *)memory, READ_ROUNDS}, &reads, err) &&
                    time_units(gpu, KERNEL_rate_multiply, MULTIPLY_BLOCKS,
                               (RateArguments){memory, (uint32_t *)memory, 0}, &rounds, err);
    gpu->driver->release(gpu->driver, memory);
    *rates = (DeviceRates){reads * MEMORY_BYTES, rounds * MULTIPLY_BLOCKS * 8 * 8 * (16 * 16 * 32)};
    return ok;
}
