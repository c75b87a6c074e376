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
    TOP_K_SWAPPED,
    DEVICE_LOST,
    GELU_OTHER_FORM,
    ADD_NO_BIAS,
    EMBED_BY_TOKEN,
    NORM_NOT_CENTRED,
    WINDOW_TOO_LONG,
    WINDOW_BY_ORDINARY_TABLE,
    ATTENTION_USUAL_SCALE,
    ATTENTION_ONE_WAY,
    NO_QUERY_SCALE,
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

static void run_sound(Device *device, const Op *op) {
    sound.ops[op->kind].run(device, op);
}

static void begin(Device *device, const Step *given) {
    step = (Step *)given;
    sound.begin(device, given);
}

static void matmul(Device *device, const Op *op) {
    float *output = floats(op->matmul.products[0].output);
    Op changed = *op;
    if (fault == GELU_OTHER_FORM && op->matmul.activation == ACTIVATION_GELU_ERF)
        changed.matmul.activation = ACTIVATION_GELU_TANH;
    if (fault == ADD_NO_BIAS && op->matmul.epilogue == EPILOGUE_ADD)
        changed.matmul.products[0].bias = NULL;
    run_sound(device, &changed);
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

static void experts(Device *device, const Op *op) {
    Op changed = *op;
    changed.experts.config.used -= fault == EXPERTS_ONE_FEWER;
    changed.experts.config.renormalizes ^= fault == EXPERTS_OTHER_SOFTMAX;
    if (fault == EXPERTS_NO_SHARED)
        changed.experts.banks[BANK_SHARED] = (ExpertBank){0};
    if (fault == EXPERTS_NO_EPSILON)
        changed.experts.epsilon = 0;
    run_sound(device, &changed);
    if (fault == EXPERTS_BY_STEP && op->experts.output_rows_only)
        nudge(floats(op->experts.output));
}

static void embed(Device *device, const Op *op) {
    Op changed = *op;
    changed.embed.by_position &= fault != EMBED_BY_TOKEN;
    run_sound(device, &changed);
    if (fault == EMBED_OFF)
        nudge(floats(op->embed.output) + 7);
}

static void norm(Device *device, const Op *op) {
    Op changed = *op;
    changed.norm.centres &= fault != NORM_NOT_CENTRED;
    run_sound(device, &changed);
}

static void rotations(Device *device, const Op *op) {
    RopeTable rope = *op->rotations.rope;
    if (fault == NO_QUERY_SCALE)
        rope.query_scale_beta = 0;
    run_sound(device, &(Op){OP_ROTATIONS, .rotations = {&rope, op->rotations.output}});
}

static void attention(Device *device, const Op *op) {
    const int width = op->attention.config.heads * op->attention.config.head_dim;
    Op changed = *op;
    changed.attention.visibility.window += fault == WINDOW_TOO_LONG && op->attention.visibility.window;
    changed.attention.visibility.sees_span &= fault != ATTENTION_ONE_WAY;
    changed.attention.windowed &= fault != WINDOW_BY_ORDINARY_TABLE;
    if (fault == ATTENTION_USUAL_SCALE)
        changed.attention.scale = 0;
    run_sound(device, &changed);
    for (int row = 0; row < step->row_count; row++)
        if (fault == ATTENTION_OFF || (fault == ATTENTION_LATE_SEGMENT && step->rows[row].position >= 256))
            floats(op->attention.output)[row * width + 1] += 0.005f;
    if (fault == ATTENTION_BY_STEP && step->span_count > 1)
        nudge(floats(op->attention.output));
}

static void gdn(Device *device, const Op *op) {
    for (int row = 0; fault == GDN_NO_SNAPSHOT && row < step->row_count; row++)
        step->rows[row].save_state = NO_STATE;
    run_sound(device, op);
    if (fault == GDN_OFF)
        floats(op->gdn.output)[2] += 2e-4f;
}

static void top_k(Device *device, const Op *op) {
    run_sound(device, op);
    if (fault == TOP_K_SWAPPED)
        ((TopLogits *)op->top_k.output)->best[0].token++;
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    if (fault != DEVICE_LOST)
        return sound.wait(device, result, bytes, err);
    error_set(err, ERROR_COMPUTE, "the device is lost");
    return NULL;
}

static Device *open_faulty(UNUSED void *user, Error *err) {
    CpuKernels kernels;
    Device *device = cpu_kernels_select(NULL, &kernels, err) ? cpu_open(&kernels, test_pool(1), err) : NULL;
    if (!device)
        return NULL;
    sound = *device;
    device->begin = begin;
    static OpImpl ops[OP_KINDS];
    device->ops = memcpy(ops, sound.ops, sizeof ops);
    ops[OP_EMBED].run = embed;
    ops[OP_ROTATIONS].run = rotations;
    ops[OP_MATMUL].run = matmul;
    ops[OP_NORM].run = norm;
    ops[OP_ATTENTION].run = attention;
    ops[OP_EXPERTS].run = experts;
    ops[OP_GDN].run = gdn;
    ops[OP_TOP_K].run = top_k;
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
    {TOP_K_SWAPPED, "top-k", "top-k, ", "row 0, index 0: got token"},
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

static int part_named(const char *words) {
    int part = 0;
    while (!strstr(device_check_name(part), words))
        part++;
    return part;
}

static void the_full_check_catches_each_fault(UNUSED void **state) {
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error err;
        fault = CASES[i].fault;
        assert_caught(device_check_part(&FAULTY, part_named(CASES[i].part), &err), &err, i);
    }
}

static void the_full_check_catches_each_fault_in_experts(UNUSED void **state) {
    const int part = part_named("experts, routing");
    for (fault = EXPERTS_ONE_FEWER; fault <= EXPERTS_BY_STEP; fault++) {
        Error err;
        assert_false(device_check_part(&FAULTY, part, &err));
        assert_non_null(strstr(err.message, fault == EXPERTS_BY_STEP ? "with fewer rows" : " within "));
    }
}

// The quick check must follow each option of the ops that it is given, and the full one must have them all.
static void both_checks_catch_an_option_that_is_ignored(UNUSED void **state) {
    static const DeviceMatrix MATRIX = {.type = WEIGHT_Q8_0};
    static const RopeTable ROPE = {.rotary_dim = 32, .query_scale_beta = 0.1f};
    const AttentionConfig heads = {.heads = 4, .kv_heads = 2, .head_dim = 32};
    const Op gelu = {OP_MATMUL, .matmul = {.activation = ACTIVATION_GELU_ERF, .products = {{.weights = &MATRIX}}}};
    const Op sliding = {OP_ATTENTION, .attention = {heads, {.window = 1024}, .windowed = true}};
    const struct {
        Fault fault;
        Op op;
        const char *part, *subject;
    } cases[] = {
        {GELU_OTHER_FORM, gelu, "each activation", "erf-GELU"},
        {ADD_NO_BIAS, gelu, "Q8_0", "that adds"},
        {EMBED_BY_TOKEN, {OP_EMBED, .embed.matrix = &MATRIX}, "Q8_0", "embed by position"},
        {NORM_NOT_CENTRED, {.kind = OP_NORM}, "norms", "LayerNorm"},
        {WINDOW_TOO_LONG, sliding, "window of 64", "attention"},
        {WINDOW_BY_ORDINARY_TABLE, sliding, "window of 64", "attention"},
        {ATTENTION_USUAL_SCALE, {OP_ATTENTION, .attention = {heads, .scale = 1}}, "a scale", "attention"},
        {ATTENTION_ONE_WAY, {OP_ATTENTION, .attention = {heads, {.sees_span = true}}}, "two-way", "two-way"},
        {NO_QUERY_SCALE, {OP_ATTENTION, .attention = {heads, .rope = &ROPE}}, "by position", "attention"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const Op list[] = {{OP_ATTENTION, .attention.config = heads}, cases[i].op};
        Error err;
        fault = NO_FAULT;
        assert_ok(device_check_ops(&FAULTY, list, COUNT_OF(list), &err), err);
        fault = cases[i].fault;
        assert_ok(device_check_ops(&FAULTY, list, 1, &err), err);
        assert_false(device_check_ops(&FAULTY, list, COUNT_OF(list), &err));
        assert_non_null(strstr(err.message, cases[i].subject));
        assert_false(device_check_part(&FAULTY, part_named(cases[i].part), &err));
        assert_non_null(strstr(err.message, cases[i].subject));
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
        cmocka_unit_test(both_checks_catch_an_option_that_is_ignored),
        cmocka_unit_test(a_fault_in_an_op_that_the_model_lacks_does_not_matter),
        cmocka_unit_test(every_test_device_passes_the_quick_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
