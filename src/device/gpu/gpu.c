// The GPU device's life, its steps, and its table of ops.
#include "device/gpu/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "device/gpu/ops.h"

static size_t packed_step_bytes(int rows, int output_rows, int pages) {
    return sizeof(GpuStep) + sizeof(GpuRow) * rows + sizeof(int32_t) * ((size_t)output_rows + pages);
}

static void scratch_sizes(const DeviceLimits *limits, size_t bytes[SCRATCH_COUNT]) {
    bytes[SCRATCH_STEP] = packed_step_bytes(limits->rows, limits->rows, limits->pages);
    gpu_top_k_scratch(limits, bytes);
    gpu_inputs_scratch(limits, bytes);
    gpu_experts_scratch(limits, bytes);
    gpu_attention_scratch(limits, bytes);
    gpu_gdn_scratch(limits, bytes);
}

static size_t scratch_bytes(Device *device, const DeviceLimits *limits) {
    (void)device;
    size_t bytes[SCRATCH_COUNT] = {0}, total = 0;
    scratch_sizes(limits, bytes);
    for (Scratch scratch = 0; scratch < SCRATCH_COUNT; scratch++)
        total += gpu_allocated_bytes(bytes[scratch]);
    return total;
}

static bool reserve(Device *device, const DeviceLimits *limits, Error *err) {
    Gpu *gpu = (Gpu *)device;
    size_t bytes[SCRATCH_COUNT] = {0};
    scratch_sizes(limits, bytes);
    device->limits = *limits;
    for (Scratch scratch = 0; scratch < SCRATCH_COUNT; scratch++) {
        gpu->scratch[scratch] = gpu_new_buffer(device, bytes[scratch], NULL, err);
        if (!gpu->scratch[scratch])
            return false;
    }
    const size_t counters = bytes[SCRATCH_ARRIVALS];
    for (size_t done = 0, size; done < counters; done += size) {
        size = MIN(counters - done, MAX_STAGED_BYTES);
        queue_send(gpu->queue, (char *)gpu->scratch[SCRATCH_ARRIVALS] + done,
                   memset(queue_stage(gpu->queue, size), 0, size), size);
    }
    return true;
}

static void close_device(Device *device) {
    Gpu *gpu = (Gpu *)device;
    queue_free(gpu->queue);
    gpu_release_memory(gpu);
    buffer_free(&gpu->result);
    free(gpu);
}

static void copy_within(Device *device, DeviceBuffer *buffer, size_t from, size_t to, size_t bytes) {
    queue_copy(((Gpu *)device)->queue, COPY_WITHIN_GPU, (char *)buffer + to, (char *)buffer + from, bytes);
}

static bool read_buffer(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes) {
    Error kept_for_wait;
    return queue_download(((Gpu *)device)->queue, out, (const char *)buffer + offset, bytes, &kept_for_wait);
}

static void read_at_wait(Device *device, const DeviceBuffer *buffer, void *out, size_t bytes) {
    queue_download_at_wait(((Gpu *)device)->queue, out, buffer, bytes);
}

static void write_buffer(Device *device, DeviceBuffer *buffer, size_t offset, const void *in, size_t bytes) {
    queue_upload(((Gpu *)device)->queue, (char *)buffer + offset, in, bytes);
}

// One copy takes it all, unless the page tables are too long to be staged with the rest.
static void upload_step(Gpu *gpu, const Step *step) {
    const size_t head_bytes = packed_step_bytes(step->row_count, step->output_count, 0);
    const size_t table_bytes = sizeof *step->pages * step->page_count;
    const size_t staged_table_bytes = MIN(table_bytes, MAX_STAGED_BYTES - head_bytes);
    const int first_page = (int)(head_bytes / sizeof(int32_t));
    GpuStep *packed = queue_stage(gpu->queue, head_bytes + staged_table_bytes);
    *packed = (GpuStep){.span_count = step->span_count, .first_output = first_page - step->output_count};
    for (int i = 0; i < step->span_count; i++) {
        packed->spans[i] = step->spans[i];
        packed->spans[i].first_page += first_page;
        packed->spans[i].first_window_page += first_page;
    }
    for (int i = 0; i < step->row_count; i++) {
        const Row *row = &step->rows[i];
        packed->rows[i] = (GpuRow){row->token, row->position, row->span, row->save_state, packed->spans[row->span]};
    }
    memcpy((int32_t *)packed + packed->first_output, step->output_rows, sizeof *step->output_rows * step->output_count);
    memcpy((int32_t *)packed + first_page, step->pages, staged_table_bytes);
    char *target = gpu->scratch[SCRATCH_STEP];
    queue_send(gpu->queue, target, packed, head_bytes + staged_table_bytes);
    queue_upload(gpu->queue, target + head_bytes + staged_table_bytes, (const char *)step->pages + staged_table_bytes,
                 table_bytes - staged_table_bytes);
}

static void begin(Device *device, const Step *step) {
    Gpu *gpu = (Gpu *)device;
    static const Error TOO_LARGE = {ERROR_LIMIT, "a step has more rows or pages than the GPU was prepared for"};
    if (step->row_count > device->limits.rows || step->page_count > device->limits.pages)
        queue_fail(gpu->queue, &TOO_LARGE);
    gpu->step = step;
    gpu->plan_count = gpu->form_set = 0;
    upload_step(gpu, step);
}

static void submit(Device *device) {
    queue_submit(((Gpu *)device)->queue);
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    Gpu *gpu = (Gpu *)device;
    buffer_truncate(&gpu->result, 0);
    char *copy = buffer_extend(&gpu->result, bytes);
    return (copy || FAIL_MEMORY(err)) && queue_download(gpu->queue, copy, result, bytes, err) ? copy : NULL;
}

static const OpImpl OPS[OP_KINDS] = {
    [OP_EMBED] = {.run = gpu_embed},
    [OP_ROTATIONS] = {.run = gpu_rotations},
    [OP_MATMUL] = {.run = gpu_matmul},
    [OP_NORM] = {.run = gpu_norm},
    [OP_ATTENTION] = {.run = gpu_attention},
    [OP_EXPERTS] = {.run = gpu_experts},
    [OP_GDN] = {.run = gpu_gdn, .prepare = gpu_prepare_gdn},
    [OP_SHIFT] = {.run = gpu_shift},
    [OP_CONVOLVE] = {.run = gpu_convolve},
    [OP_ADD] = {.run = gpu_add},
    [OP_GATHER] = {.run = gpu_gather},
    [OP_TOP_K] = {.run = gpu_top_k},
};

Device *gpu_open(Driver *driver, Pool *pool, Error *err) {
    Gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        error_out_of_memory(err);
        return NULL;
    }
    gpu->device = (Device){
        .ops = OPS,
        .new_buffer = gpu_new_buffer,
        .new_matrix = gpu_new_matrix,
        .new_outbox = gpu_new_outbox,
        .reserve = reserve,
        .close = close_device,
        .matrix_bytes = gpu_matrix_bytes,
        .scratch_bytes = scratch_bytes,
        .copy = copy_within,
        .read = read_buffer,
        .read_at_wait = read_at_wait,
        .write = write_buffer,
        .begin = begin,
        .send = gpu_send,
        .receive = gpu_receive,
        .submit = submit,
        .wait = wait_for,
        .measure = gpu_measure,
    };
    gpu->driver = driver;
    gpu->queue = queue_new(driver, err);
    gpu->pool = pool;
    if (gpu->queue)
        return &gpu->device;
    close_device(&gpu->device);
    return NULL;
}
