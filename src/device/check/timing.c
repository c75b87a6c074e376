#include "device/check/timing.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "device/check/mixer.h"
#include "device/check/reference.h"
#include "quant/noise.h"

enum {
    GDN_BATCH = 10, // ops between waits, so that the wait itself hardly counts
    TOP_K_WARM_UPS = 20,
};

typedef struct {
    double count, sum, squares;
} Samples;

static void add_samples(Samples *samples, double seconds, int count) {
    samples->count += count;
    samples->sum += seconds;
    samples->squares += seconds * seconds / count;
}

static ArmTime summarise(const Samples *samples, bool slow_path) {
    const double mean = samples->sum / samples->count;
    return (ArmTime){slow_path, mean, sqrt(fmax(0, samples->squares / samples->count - mean * mean))};
}

// Takes the sequence through the op, a step at a time, with each step's op queued `repeats` times. Only with one
// repeat are the later steps' outputs the reference's.
static double run_gdn(Rig *rig, const Mixer *mixer, const MixerBuffers *steps, const int32_t *zeros, int repeats) {
    const double start = clock_seconds();
    for (Cursor cursor = {0, zeros, NO_STATE, .write_state = 0}; cursor.position < mixer->run.rows; steps++) {
        step_clear(rig->step);
        step_add_span(rig->step, &cursor, zeros, MIN(DEFAULT_STEP_ROWS, mixer->run.rows - cursor.position));
        rig_begin(rig);
        for (int i = 0; i < repeats; i++)
            mixer->queue(rig, mixer->config, steps);
        rig_finish(rig, NULL, 0);
    }
    return clock_seconds() - start;
}

static ArmTime time_gdn_arm(Rig *rig, const Mixer *mixer, bool unfused, int iterations) {
    const int rows = mixer->run.rows, step_count = DIVIDE_UP(rows, DEFAULT_STEP_ROWS);
    const int32_t *zeros = rig_allocate(rig, sizeof *zeros * rows);
    MixerBuffers *steps = rig_allocate(rig, sizeof *steps * step_count);
    rig_open(rig, (DeviceLimits){.columns = mixer->width, .context = rows, .gdn = mixer->limits.gdn});
    rig->device->plain_ops |= unfused ? 1U << OP_GDN : 0;
    DeviceBuffer *state = rig_output(rig, mixer->state_bytes / sizeof(float));
    for (int step = 0; step < step_count; step++) {
        const size_t first = (size_t)step * DEFAULT_STEP_ROWS, count = MIN(DEFAULT_STEP_ROWS, rows - first);
        steps[step] = (MixerBuffers){.state = state, .output = rig_output(rig, count * mixer->width)};
        for (int i = 0; i < MIXER_ARRAYS; i++) {
            const MixerArray *input = &mixer->inputs[i];
            steps[step].inputs[i] = rig_upload(rig, input->values + first * input->width, count * input->width);
            steps[step].constants[i] = rig_upload(rig, mixer->constants[i].values, (size_t)mixer->constants[i].width);
        }
    }

    run_gdn(rig, mixer, steps, zeros, 1);
    for (int step = 0; step < step_count; step++) {
        const size_t first = (size_t)step * DEFAULT_STEP_ROWS * mixer->width;
        const size_t count = (size_t)MIN(DEFAULT_STEP_ROWS, rows - step * DEFAULT_STEP_ROWS) * mixer->width;
        const float *got = rig_read(rig, steps[step].output, count);
        for (size_t i = 0; i < count; i++)
            rig_expect_near(rig, first + i, mixer->width, got[i], mixer->want[first + i], mixer->error);
    }

    Samples samples = {0};
    for (int warm_ups = 0; warm_ups < 2; warm_ups++) // a GPU makes a graph of what it is given again
        run_gdn(rig, mixer, steps, zeros, MIN(GDN_BATCH, iterations));
    for (int left = iterations; left > 0; left -= GDN_BATCH)
        add_samples(&samples, run_gdn(rig, mixer, steps, zeros, MIN(GDN_BATCH, left)), MIN(GDN_BATCH, left));
    return summarise(&samples, device_wants_plain(rig->device, OP_GDN));
}

static void time_gdn_arms(Rig *rig, const void *argument) {
    GdnTiming *timing = *(GdnTiming *const *)argument;
    const Mixer mixer = random_gdn_mixer(rig, &timing->config, (MixerRun){.rows = timing->rows});
    for (int arm = 0; arm < (timing->first_only ? 1 : ARMS); arm++)
        timing->arms[arm] = time_gdn_arm(rig, &mixer, arm > 0, timing->iterations);
}

bool time_gdn(const CheckTarget *target, GdnTiming *timing, Error *err) {
    return rig_run(target, time_gdn_arms, (const void *)&timing, err);
}

static void run_top_k(Rig *rig, const TopKOp *op, bool on_host, TopLogits *out) {
    rig_begin(rig);
    if (on_host) {
        top_logits_make(rig_finish(rig, op->logits, sizeof(float) * op->count), op->count, op->wanted, false, out);
    } else {
        rig_queue(rig, (Op){OP_TOP_K, .top_k = *op});
        memcpy(out, rig_finish(rig, op->output, sizeof *out), sizeof *out);
    }
}

static void time_top_k_arms(Rig *rig, const void *argument) {
    TopKTiming *timing = *(TopKTiming *const *)argument;
    float *logits = rig_allocate(rig, sizeof *logits * timing->count);
    for (int i = 0; i < timing->count; i++)
        for (int term = 0; term < 12; term++) // near enough to normal, with a deviation of 4
            logits[i] += 2 * noise_float(&rig->seed);
    TopLogits want, got;
    reference_top_k(logits, timing->count, timing->wanted, &want);

    rig_open(rig, (DeviceLimits){.vocabulary = timing->count});
    const TopKOp op = {rig_upload(rig, logits, (size_t)timing->count), timing->count, timing->count, timing->wanted,
                       .output = rig_output(rig, sizeof got / sizeof(float))};
    rig_plain_step(rig, 1);
    step_add_output(rig->step, 0);
    for (int arm = 0; arm < ARMS; arm++) {
        const bool on_host = arm > 0 || timing->host_only;
        Samples samples = {0};
        rig_subject(rig, "top-k%s, the best %d of %d", on_host ? " on the host" : "", op.wanted, op.count);
        for (int i = -TOP_K_WARM_UPS; i < timing->iterations; i++) {
            const double start = clock_seconds();
            run_top_k(rig, &op, on_host, &got);
            if (i >= 0)
                add_samples(&samples, clock_seconds() - start, 1);
            expect_top_logits(rig, 0, &got, &want, false);
        }
        timing->arms[arm] = summarise(&samples, on_host);
    }
}

bool time_top_k(const CheckTarget *target, TopKTiming *timing, Error *err) {
    return rig_run(target, time_top_k_arms, (const void *)&timing, err);
}
