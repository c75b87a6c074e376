// A model of a released shape: its size, and that the one in memory is the one that is saved.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model/model.h"
#include "model/random_model.h"
#include "rig.h"
#include "scratch.h"

static Checkpoint *open_shape(const char *name, KvType type) {
    ModelShape shape;
    Error err;
    assert_ok(shape_parse(name, &shape, &err), err);
    Checkpoint *checkpoint = random_model_open(&shape, &(ConfigOverrides){.key_type = type, .value_type = type}, &err);
    assert_ok(checkpoint, err);
    return checkpoint;
}

// In hundredths of a billion: the released text models, with a tied head counted once and no MTP layer.
static void shapes_have_the_released_parameter_counts(UNUSED void **state) {
    static const struct {
        const char *name;
        uint64_t count;
    } RELEASED[] = {
        {"qwen3-0.6b", 60},        {"qwen3-1.7b", 172},          {"qwen3-4b", 402},     {"qwen3-8b", 819},
        {"qwen3-14b", 1477},       {"qwen3-32b", 3276},          {"qwen3.5-0.8b", 75},  {"qwen3.5-2b", 188},
        {"qwen3.5-4b", 421},       {"qwen3.5-9b", 895},          {"qwen3.8-27b", 2690}, {"qwen3-30b-a3b", 3053},
        {"qwen3.6-35b-a3b", 3466}, {"qwen3.5-122b-a10b", 12211},
    };
    for (size_t i = 0; i < COUNT_OF(RELEASED); i++) {
        Checkpoint *checkpoint = open_shape(RELEASED[i].name, KV_F16);
        assert_int_equal((checkpoint->parameters + 5000000) / 10000000, RELEASED[i].count);
        checkpoint_close(checkpoint);
    }
}

static void assert_same_values(const Tensor *made, const Tensor *stored) {
    const size_t count = (size_t)made->rows * made->columns;
    float *values = calloc(2 * count, sizeof *values);
    Error err;
    assert_ok(tensor_read_floats(made, values, &err) && tensor_read_floats(stored, values + count, &err), err);
    assert_memory_equal(values, values + count, sizeof *values * count);
    free(values);
}

static void the_saved_model_is_the_one_in_memory(UNUSED void **state) {
    char folder[PATH_MAX], path[PATH_MAX];
    ModelShape shape;
    Error err;
    scratch_create(folder);
    assert_ok(path_join(path, folder, "tiny.gguf", &err), err);
    assert_ok(shape_parse("tiny", &shape, &err) && random_model_save(&shape, path, &err), err);
    Checkpoint *made = open_shape("tiny", KV_F16), *stored = checkpoint_open(path, &err);
    assert_ok(stored, err);
    EACH_WEIGHT (weight, &made->graph)
        assert_same_values(&weight->tensor, checkpoint_tensor(stored, weight->gguf_name));
    checkpoint_close(made);
    checkpoint_close(stored);
    assert_int_equal(unlink(path) | rmdir(folder), 0);
}

// A false alarm would keep these models from loading.
static void released_shapes_pass_the_quick_check(UNUSED void **state) {
    static const char *const NAMES[] = {"qwen3.8-27b:Q4_K_M", "qwen3.5-4b:BF16", "qwen3.5-0.8b:Q8_0", "qwen3-14b:Q4_0"};
    TestDevice device = {0};
    Error err;
    assert_true(test_device(0, &device));
    for (size_t i = 0; i < 2 * COUNT_OF(NAMES); i++) {
        Checkpoint *checkpoint = open_shape(NAMES[i / 2], i % 2 ? KV_Q8_0 : KV_F16);
        assert_ok(device_check_model(&device.target, checkpoint, &err), err);
        checkpoint_close(checkpoint);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_have_the_released_parameter_counts),
        cmocka_unit_test(the_saved_model_is_the_one_in_memory),
        cmocka_unit_test(released_shapes_pass_the_quick_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
