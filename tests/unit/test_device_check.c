// The device check can fail: a CPU device with one op made faulty is caught, and a sound one is not.
#include <math.h>
#include <string.h>

#include "model/model.h"
#include "rig.h"

typedef enum {
    NO_FAULT,
    MATMUL_OFF,
    MATMUL_NAN,
    MATMUL_OVERRUN,
    MATMUL_BY_PLACE,
    EMBED_OFF,
    ATTENTION_OFF,
    ATTENTION_LATE_SEGMENT,
    ATTENTION_BY_STEP,
    GDN_OFF,
    GDN_NO_SNAPSHOT,
    SELECT_SWAPPED,
    DEVICE_LOST,
    EXPERTS_ONE_FEWER,
    EXPERTS_OTHER_SOFTMAX,
    EXPERTS_NO_SHARED,
    EXPERTS_NO_EPSILON,
    EXPERTS_BY_STEP,
} Fault;

static Fault fault;
static Device sound;
static Step *step;

// Buffers are host memory on the CPU.
static float *floats(DeviceBuffer *buffer) {
    return (float *)buffer;
}

static void nudge(float *value) {
    *value = nextafterf(*value, INFINITY);
}

static void begin(Device *device, const Step *given) {
    step = (Step *)given;
    sound.begin(device, given);
}

static void matmul(Device *device, const MatmulOp *op) {
    float *output = floats(op->products[0].output);
    sound.matmul(device, op);
    if (fault == MATMUL_OFF || fault == MATMUL_NAN)
        output[0] = fault == MATMUL_NAN ? NAN : output[0] + 0.01f;
    if (fault == MATMUL_BY_PLACE && step->row_count == 1)
        nudge(output);
    if (fault == MATMUL_OVERRUN) {
        while (!isnan(*output))
            output++;
        *output = 0;
    }
}

static void experts(Device *device, const ExpertsOp *op) {
    ExpertsConfig config = *op->config;
    ExpertsOp changed = *op;
    changed.config = &config;
    config.used -= fault == EXPERTS_ONE_FEWER;
    config.renormalizes ^= fault == EXPERTS_OTHER_SOFTMAX;
    if (fault == EXPERTS_NO_SHARED)
        changed.banks[BANK_SHARED] = (ExpertBank){0};
    if (fault == EXPERTS_NO_EPSILON)
        changed.epsilon = 0;
    sound.experts(device, &changed);
    if (fault == EXPERTS_BY_STEP && op->output_rows_only)
        nudge(floats(op->output));
}

static void embed(Device *device, const DeviceMatrix *embedding, DeviceBuffer *output) {
    sound.embed(device, embedding, output);
    if (fault == EMBED_OFF)
        nudge(floats(output) + 7);
}

static void attention(Device *device, const AttentionOp *op) {
    const int width = op->config->heads * op->config->head_dim;
    sound.attention(device, op);
    for (int row = 0; row < step->row_count; row++)
        if (fault == ATTENTION_OFF || (fault == ATTENTION_LATE_SEGMENT && step->rows[row].position >= 256))
            floats(op->output)[row * width + 1] += 0.005f;
    if (fault == ATTENTION_BY_STEP && step->span_count > 1)
        nudge(floats(op->output));
}

static void gdn(Device *device, const GdnOp *op) {
    for (int row = 0; fault == GDN_NO_SNAPSHOT && row < step->row_count; row++)
        step->rows[row].save_state = NO_STATE;
    sound.gdn(device, op);
    if (fault == GDN_OFF)
        floats(op->output)[2] += 2e-4f;
}

static void select_best(Device *device, const TopKOp *op) {
    Candidate *best = ((TopLogits *)op->output)->best;
    sound.top_k(device, op);
    if (fault == SELECT_SWAPPED)
        best[0].token++;
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    if (fault != DEVICE_LOST)
        return sound.wait(device, result, bytes, err);
    error_set(err, ERROR_COMPUTE, "the device is lost");
    return NULL;
}

static Device *open_faulty(UNUSED void *user, Error *err) {
    CpuKernels kernels;
    Device *device = cpu_kernels_select(NULL, &kernels, err) ? cpu_open(&kernels, 1, err) : NULL;
    if (!device)
        return NULL;
    sound = *device;
    device->begin = begin;
    device->matmul = matmul;
    device->experts = experts;
    device->embed = embed;
    device->attention = attention;
    device->gdn = gdn;
    device->top_k = select_best;
    device->wait = wait_for;
    return device;
}

static const CheckTarget FAULTY = {.open = open_faulty, .half_attention = true};

static const struct {
    Fault fault;
    const char *part, *subject, *detail;
} CASES[] = {
    {MATMUL_OFF, "Q8_0", ", Q8_0, ", "row 0, index 0: got "},
    {MATMUL_NAN, "Q8_0", ", Q8_0, ", "nan, wanted "},
    {MATMUL_OVERRUN, "Q8_0", "matmul", "0 was written at index"},
    {MATMUL_BY_PLACE, "Q8_0", "matmul, Q8_0, ", "the last 1 rows differ when alone"},
    {EMBED_OFF, "Q8_0", "embed, Q8_0, ", "row 0, index 7: got "},
    {ATTENTION_OFF, "width 42", "attention, K f16, V f16, ", "row 0, index 1: got "},
    {ATTENTION_LATE_SEGMENT, "two segments", "attention, K f16, V f16, ", "row 256, index 1: got "},
    {ATTENTION_BY_STEP, "width 42", "attention, ", "rows differ when cut up"},
    {GDN_OFF, "no history", "GDN, ", "row 0, index 2: got "},
    {GDN_NO_SNAPSHOT, "no history", "GDN, ", "rows differ when resumed"},
    {SELECT_SWAPPED, "select", "select, ", "row 0, index 0: got token"},
    {DEVICE_LOST, "Q8_0", ", Q8_0, ", "the device is lost"},
};

static void assert_caught(bool ok, const Error *err, size_t i) {
    if (ok || err->code != ERROR_COMPUTE || !strstr(err->message, CASES[i].subject) ||
        !strstr(err->message, CASES[i].detail))
        fail_msg("wanted '%s' and '%s', not '%s'", CASES[i].subject, CASES[i].detail, ok ? "a pass" : err->message);
}

static Checkpoint *open_model(const char *path, KvType type) {
    Error err;
    Checkpoint *checkpoint = checkpoint_open_with(path, &(ConfigOverrides){.key_type = type, .value_type = type}, &err);
    assert_ok(checkpoint, err);
    return checkpoint;
}

static void the_quick_check_catches_each_fault(UNUSED void **state) {
    Checkpoint *checkpoint = open_model(MINI, KV_F16);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error err;
        fault = CASES[i].fault;
        const bool ok = device_check_model(&FAULTY, checkpoint, &err);
        assert_caught(ok, &err, i);
        assert_true(strstr(err.message, "heron doctor") && strstr(err.message, "--cpu"));
    }
    checkpoint_close(checkpoint);
}

static void the_full_check_catches_each_fault(UNUSED void **state) {
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error err;
        int part = 0;
        while (!strstr(device_check_name(part), CASES[i].part))
            part++;
        fault = CASES[i].fault;
        assert_caught(device_check_part(&FAULTY, part, &err), &err, i);
    }
}

static void the_full_check_catches_each_fault_in_experts(UNUSED void **state) {
    int part = 0;
    while (strcmp(device_check_name(part), "experts, routing") != 0)
        part++;
    for (fault = EXPERTS_ONE_FEWER; fault <= EXPERTS_BY_STEP; fault++) {
        Error err;
        assert_false(device_check_part(&FAULTY, part, &err));
        assert_non_null(strstr(err.message, fault == EXPERTS_BY_STEP ? "with fewer rows" : " within "));
    }
}

static void a_fault_in_an_op_that_the_model_lacks_does_not_matter(UNUSED void **state) {
    Checkpoint *checkpoint = open_model(TINY("llama/model.gguf"), KV_F16);
    Error err;
    fault = GDN_OFF;
    assert_ok(device_check_model(&FAULTY, checkpoint, &err), err);
    checkpoint_close(checkpoint);
}

static void every_test_device_passes_the_quick_check(UNUSED void **state) {
    static const char *const MODELS[] = {TINY("qwen2/model"), TINY("qwen35/model.gguf")};
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
        Checkpoint *checkpoint = open_model(MODELS[i], i ? KV_Q8_0 : KV_F16);
        TestDevice device = {0};
        Error err;
        for (int index = 0; test_device(index, &device); index++)
            if (!device_check_model(&device.target, checkpoint, &err))
                fail_msg("%s, %s: %s", device.name, MODELS[i], err.message);
        checkpoint_close(checkpoint);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_quick_check_catches_each_fault),
        cmocka_unit_test(the_full_check_catches_each_fault),
        cmocka_unit_test(the_full_check_catches_each_fault_in_experts),
        cmocka_unit_test(a_fault_in_an_op_that_the_model_lacks_does_not_matter),
        cmocka_unit_test(every_test_device_passes_the_quick_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
