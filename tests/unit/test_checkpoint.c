// Damaged model files are refused, or open as something that can be read whole. None may crash.
// Also what a checkpoint says of itself: its fingerprint, and its config under overrides.
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"
#include "check.h"
#include "model/checkpoint.h"
#include "scratch.h"

enum { MUTATIONS = 1500, TRUNCATIONS = 200 };

static const char *const NAMES[] = {"model.gguf", "config.json", "model.safetensors"};

// A folder of copies, one of which is damaged at a time.
typedef struct {
    char folder[PATH_MAX];
    int files[COUNT_OF(NAMES)];
    Buffer contents[COUNT_OF(NAMES)];
} Scratch;

static void write_at(int file, size_t offset, const void *bytes, size_t length) {
    assert_int_equal(pwrite(file, bytes, length, (off_t)offset), length);
}

static int copy_files(void **state) {
    Scratch *scratch = *state = calloc(1, sizeof *scratch);
    Error err;
    assert_non_null(scratch);
    scratch_create(scratch->folder);
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        char path[PATH_MAX];
        assert_ok(path_join(path, i ? TINY("qwen35/model") : TINY("qwen35"), NAMES[i], &err), err);
        assert_ok(file_read_all(path, SIZE_MAX, &scratch->contents[i], &err), err);
        assert_ok(path_join(path, scratch->folder, NAMES[i], &err), err);
        scratch->files[i] = creat(path, 0600);
        assert_true(scratch->files[i] >= 0);
        write_at(scratch->files[i], 0, scratch->contents[i].data, scratch->contents[i].length);
    }
    return 0;
}

static int remove_files(void **state) {
    Scratch *scratch = *state;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        close(scratch->files[i]);
        buffer_free(&scratch->contents[i]);
    }
    scratch_remove(scratch->folder);
    free(scratch);
    return 0;
}

static void read_whole(const Tensor *tensor) {
    Error err;
    float *values = calloc((size_t)tensor->rows * (size_t)tensor->columns, sizeof *values);
    assert_ok(tensor_read_floats(tensor, values, &err), err);
    free(values);
}

// Whether the model that has this file opens. One that does must keep checkpoint_open's promises.
static bool opens(const Scratch *scratch, size_t file) {
    char path[PATH_MAX];
    Error err = {0};
    assert_ok(path_join(path, scratch->folder, file ? "" : NAMES[0], &err), err);
    Checkpoint *checkpoint = checkpoint_open(path, &err);
    if (!checkpoint) {
        assert_true(err.code != ERROR_NONE && err.code != ERROR_MEMORY);
        assert_non_null(strstr(err.message, scratch->folder));
        return false;
    }
    EACH_WEIGHT (weight, &checkpoint->graph)
        read_whole(&weight->tensor);
    checkpoint_close(checkpoint);
    return true;
}

// The bytes before the weights.
static int header_length(const Scratch *scratch, size_t file) {
    const Buffer *contents = &scratch->contents[file];
    uint64_t length = contents->length;
    Error err;
    if (strcmp(NAMES[file], "model.safetensors") == 0) {
        memcpy(&length, contents->data, sizeof length);
    } else if (strcmp(NAMES[file], "model.gguf") == 0) {
        Gguf *gguf = gguf_open(TINY("qwen35/model.gguf"), &err);
        assert_non_null(gguf);
        length = gguf_tensors(gguf)->tensors[0].offset;
        gguf_close(gguf);
    }
    return (int)length;
}

static void test_mutated_headers(void **state) {
    static const uint64_t EXTREMES[] = {0, 1, 9, 30, '0', '9', '-', INT32_MAX, UINT32_MAX, 1ULL << 62, UINT64_MAX};
    Scratch *scratch = *state;
    uint64_t seed = 1;
    for (size_t file = 0; file < COUNT_OF(NAMES); file++) {
        const int header = header_length(scratch, file);
        int opened = 0;
        for (int i = 0; i < MUTATIONS; i++) {
            const size_t offset = (size_t)random_below(&seed, header - 8);
            const size_t length = i % 3 ? 1 : (size_t)4 << random_below(&seed, 2);
            const uint64_t value = i % 2 ? random_next(&seed) : EXTREMES[random_below(&seed, COUNT_OF(EXTREMES))];
            write_at(scratch->files[file], offset, &value, length);
            opened += opens(scratch, file);
            write_at(scratch->files[file], offset, scratch->contents[file].data + offset, length);
        }
        assert_in_range(opened, 1, MUTATIONS * 9 / 10);
        assert_true(opens(scratch, file));
    }
}

static void test_truncated_files(void **state) {
    Scratch *scratch = *state;
    uint64_t seed = 2;
    for (size_t file = 0; file < COUNT_OF(NAMES); file++) {
        const Buffer *contents = &scratch->contents[file];
        const int header = header_length(scratch, file);
        for (int i = 0; i < TRUNCATIONS; i++) {
            // Losing config.json's last byte, a newline, does no harm.
            const int length = i < 32 ? i : random_below(&seed, (i % 4 ? header : (int)contents->length) - 1);
            assert_int_equal(ftruncate(scratch->files[file], length), 0);
            assert_false(opens(scratch, file));
            write_at(scratch->files[file], 0, contents->data, contents->length);
        }
    }
}

// Loaders read a tensor in slices that need not start or end with a head.
static void test_llama_rows_read_as_in_the_folder(UNUSED void **state) {
    enum { ROWS = 64, COLUMNS = 64, SLICE = 13 };
    static const char QUERY[] = "blk.1.attn_q.weight";
    Error err;
    Checkpoint *folder = checkpoint_open(TINY("llama/model"), &err);
    Checkpoint *gguf = checkpoint_open(TINY("llama/fused.gguf"), &err);
    if (!folder || !gguf) {
        fail_msg("%s", err.message);
        return;
    }
    float expected[ROWS][COLUMNS], actual[ROWS][COLUMNS];
    assert_ok(tensor_read_floats(checkpoint_tensor(folder, QUERY), expected[0], &err), err);
    for (int first = 0; first < ROWS; first += SLICE)
        assert_ok(
            tensor_read_rows(checkpoint_tensor(gguf, QUERY), first, MIN(SLICE, ROWS - first), actual[first], &err),
            err);
    assert_memory_equal(actual, expected, sizeof expected);
    checkpoint_close(folder);
    checkpoint_close(gguf);
}

static Buffer fingerprint_of(const Scratch *scratch, const char *name) {
    char path[PATH_MAX];
    Error err;
    Buffer fingerprint = {0};
    assert_ok(path_join(path, scratch->folder, name, &err), err);
    Checkpoint *checkpoint = checkpoint_open(path, &err);
    assert_ok(checkpoint && checkpoint_fingerprint(checkpoint, &fingerprint, &err), err);
    checkpoint_close(checkpoint);
    return fingerprint;
}

static bool has_fingerprint(const Scratch *scratch, const char *name, const Buffer *expected) {
    Buffer actual = fingerprint_of(scratch, name);
    const bool same = actual.length == expected->length &&
                      memcmp(buffer_string(&actual), buffer_string(expected), actual.length) == 0;
    buffer_free(&actual);
    return same;
}

// Puts the mtime back. A file system's clock is coarse, so this goes on until it has ticked.
static void change_byte(Scratch *scratch, size_t file, size_t offset) {
    struct stat before, after;
    assert_int_equal(fstat(scratch->files[file], &before), 0);
    scratch->contents[file].data[offset] ^= 1;
    write_at(scratch->files[file], offset, scratch->contents[file].data + offset, 1);
    do {
        usleep(1000);
        assert_int_equal(futimens(scratch->files[file], (struct timespec[]){before.st_atim, before.st_mtim}), 0);
        assert_int_equal(fstat(scratch->files[file], &after), 0);
    } while (memcmp(&before.st_ctim, &after.st_ctim, sizeof after.st_ctim) == 0);
}

static void check_fingerprint(Scratch *scratch, size_t file, const char *name) {
    enum { SAMPLE = 4096 };
    const Buffer *contents = &scratch->contents[file];
    Buffer first = fingerprint_of(scratch, name);
    assert_true(first.length < contents->length / 2);
    assert_non_null(memmem(buffer_string(&first), first.length, contents->data + contents->length - SAMPLE, SAMPLE));
    assert_true(has_fingerprint(scratch, name, &first));

    char link[PATH_MAX];
    Error err;
    assert_ok(path_join(link, scratch->folder, "link", &err), err);
    assert_int_equal(symlink(name, link), 0);
    assert_true(has_fingerprint(scratch, "link", &first));
    unlink(link);

    change_byte(scratch, file, contents->length - SAMPLE - 1); // between two samples
    assert_false(has_fingerprint(scratch, name, &first));
    buffer_free(&first);
}

static void test_fingerprints_follow_the_weights(void **state) {
    check_fingerprint(*state, 0, NAMES[0]);
    check_fingerprint(*state, 2, ".");
}

static int trained_context(const char *path, ConfigOverrides overrides) {
    Error err;
    Checkpoint *checkpoint = checkpoint_open_with(path, &overrides, &err);
    assert_ok(checkpoint, err);
    const int context = checkpoint ? checkpoint->config.trained_context : 0;
    checkpoint_close(checkpoint);
    return context;
}

static void test_only_yarn_lengthens_the_trained_context(UNUSED void **state) {
    static const char *const PATHS[] = {TINY("qwen2/model"), TINY("qwen2/model.gguf"), TINY("llama/model"),
                                        TINY("llama/model.gguf")};
    for (size_t i = 0; i < COUNT_OF(PATHS); i++) {
        ConfigOverrides overrides = {.rope_scale = 4};
        assert_int_equal(trained_context(PATHS[i], overrides), 512);
        overrides.has_rope_scaling = true;
        overrides.rope_scaling = ROPE_YARN;
        assert_int_equal(trained_context(PATHS[i], overrides), 2048);
        overrides.yarn_original_context = 300;
        assert_int_equal(trained_context(PATHS[i], overrides), 1200);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_mutated_headers, copy_files, remove_files),
        cmocka_unit_test_setup_teardown(test_truncated_files, copy_files, remove_files),
        cmocka_unit_test(test_llama_rows_read_as_in_the_folder),
        cmocka_unit_test_setup_teardown(test_fingerprints_follow_the_weights, copy_files, remove_files),
        cmocka_unit_test(test_only_yarn_lengthens_the_trained_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
