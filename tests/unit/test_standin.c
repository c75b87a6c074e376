// The stand-in must be as unkind as a card, or the tests that run on it prove little. Its machine is tried on small
// kernels of this file's, and its libraries through heron's driver.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sizes.h"
#include "check.h"
#include "device/gpu/kernels/abi.h"
#include "device/gpu/kernels/hardware.h"
#include "queue.h"
#include "regions.h"
#include "support/standin.h"

extern uint8_t shared_start[] __asm__("__start_" SHARED_SECTION), shared_stop[] __asm__("__stop_" SHARED_SECTION);

static uint32_t seen[4][64];

static HostKernel kernel_of(void (*run)(const void *), unsigned threads) {
    return (HostKernel){"trial", run, sizeof(void *), threads, shared_start, shared_stop, 0};
}

static const char *run_blocks(HostKernel *kernel, unsigned blocks, const void *arguments) {
    return run_kernel(kernel, (unsigned[]){blocks, 1, 1}, 0, arguments);
}

static void assert_says(const char *text, const char *words) {
    if (!text || !strstr(text, words))
        fail_msg("'%s' lacks '%s'", text ?: "", words);
}

static void mirror(const void *with_barrier) {
    SHARED uint32_t values[64];
    values[thread_index()] = (uint32_t)(100 * block_index(0) + thread_index());
    if (with_barrier)
        block_barrier();
    seen[block_index(0)][thread_index()] = shuffle_xor(values[63 - thread_index()], 1);
}

static void a_missing_barrier_shows_in_both_directions(UNUSED void **state) {
    HostKernel kernel = kernel_of(mirror, 64);
    assert_null(run_blocks(&kernel, 4, "yes"));
    for (int block = 0; block < 4; block++)
        for (int thread = 0; thread < 64; thread++)
            assert_int_equal(seen[block][thread], 100 * block + 63 - (thread ^ 1));
    // The wave that goes first reads spoilt memory, not the last block's values.
    assert_null(run_blocks(&kernel, 4, NULL));
    for (int block = 0; block < 4; block++) {
        assert_int_equal(seen[block][block % 2 ? 0 : 63], UINT32_MAX);
        assert_int_not_equal(seen[block][block % 2 ? 63 : 0], UINT32_MAX);
    }
}

static void note_block(UNUSED const void *arguments) {
    seen[0][0] = (uint32_t)(100 * block_index(2) + 10 * block_index(1) + block_index(0));
}

static void blocks_run_in_both_orders(UNUSED void **state) {
    HostKernel kernel = kernel_of(note_block, 32);
    for (int run = 0; run < 2; run++) {
        assert_null(run_kernel(&kernel, (unsigned[]){2, 3, 4}, 0, NULL));
        assert_int_equal(seen[0][0], run ? 0 : 321);
    }
}

static void misbehave(const void *arguments) {
    const int mistake = *(const int *)arguments, thread = thread_index();
    if (mistake == 0 && thread != 40)
        shuffle_xor(0, 1);
    if (mistake == 1)
        shuffle_xor(0, thread == 40 ? 2 : 1);
    if (mistake == 2 && thread < 32)
        block_barrier();
    if (mistake == 3 && thread % 2)
        mma_i8_k32((Words4){0}, (Words2){0}, (Ints4){0});
    if (mistake == 4)
        shuffle_xor(0, 32);
}

static void lanes_that_disagree_are_reported(UNUSED void **state) {
    static const char *const WORDS[] = {
        "thread 40: reached the end", "a shuffle (2)", "a barrier", "a matrix instruction", "mask of 32",
    };
    for (int mistake = 0; mistake < (int)COUNT_OF(WORDS); mistake++) {
        HostKernel kernel = kernel_of(misbehave, 64);
        assert_says(run_blocks(&kernel, 1, &mistake), WORDS[mistake]);
        assert_null(run_blocks(&kernel, 1, &(int){-1}));
    }
}

static struct {
    TileInstruction instruction;
    Registers a[WAVE_LANES], b[WAVE_LANES], c[WAVE_LANES], d[WAVE_LANES];
} tile;

static void multiply_tile(UNUSED const void *arguments) {
    const int lane = thread_index();
    tile.d[lane] = run_tile(tile.instruction, tile.a[lane], tile.b[lane], tile.c[lane]);
}

static void run_one_tile(void) {
    HostKernel kernel = kernel_of(multiply_tile, WAVE_LANES);
    assert_null(run_blocks(&kernel, 1, NULL));
}

static bool is_int8(TileInstruction instruction) {
    return instruction == TILE_I8_K16 || instruction == TILE_I8_K32;
}

// The layout again, the other way round: from an element of a matrix to its lane and its place there.
static void put_element(Registers *lanes, int item, int k, int value) {
    const int per_word = is_int8(tile.instruction) ? 4 : 2, later = k / (4 * per_word);
    const int lane = item % 8 * 4 + k / per_word % 4, word = lanes == tile.a ? 2 * later + item / 8 : later;
    const uint32_t bits = per_word == 4                  ? (uint8_t)value
                          : tile.instruction == TILE_F16 ? float_to_f16(value)
                                                         : float_to_bf16(value);
    lanes[lane][word] |= bits << k % per_word * (32 / per_word);
}

static uint32_t *result_in(Registers *lanes, int row, int column) {
    return (uint32_t *)&lanes[row % 8 * 4 + column / 2] + row / 8 * 2 + column % 2;
}

static void tiles_multiply_matrices(UNUSED void **state) {
    uint64_t seed = 1;
    for (TileInstruction instruction = TILE_I8_K16; instruction <= TILE_BF16; instruction++) {
        const int depth = instruction == TILE_I8_K32 ? 32 : 16, columns = 8;
        memset(&tile, 0, sizeof tile);
        tile.instruction = instruction;
        int a[16][32], b[16][32];
        for (int item = 0; item < 16; item++) {
            for (int k = 0; k < depth; k++) {
                put_element(tile.a, item, k, a[item][k] = random_below(&seed, 256) - 128);
                if (item < columns)
                    put_element(tile.b, item, k, b[item][k] = random_below(&seed, 256) - 128);
            }
            for (int column = 0; column < columns; column++)
                *result_in(tile.c, item, column) = is_int8(instruction) ? (uint32_t)item << 25 : float_bits(item);
        }
        run_one_tile();
        for (int row = 0; row < 16; row++) {
            for (int column = 0; column < columns; column++) {
                int sum = is_int8(instruction) ? row << 25 : row;
                for (int k = 0; k < depth; k++)
                    sum += a[row][k] * b[column][k];
                const uint32_t expected = is_int8(instruction) ? (uint32_t)sum : float_bits(sum);
                assert_int_equal(*result_in(tile.d, row, column), expected);
            }
        }
    }
}

static void arithmetic_has_the_hardware_s_faults(UNUSED void **state) {
    assert_true(multiply_add_24(0x1000003, -5, 1) == -14 && multiply_add_24(0x800000, 1, 0) == -0x800000);
    assert_true(fast_exp2(0) == 1 && fast_exp2(-130) == 0);
}

// Whether `action` ends a child process in any way but success.
static bool is_fatal(void (*action)(void *), void *argument) {
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        close(STDERR_FILENO);
        action(argument);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status != 0;
}

static void write_byte(const void *arguments) {
    **(uint8_t *const *)arguments = 1;
}

static void write_from_kernel(void *address) {
    Queue queue = {0};
    HostKernel kernel = kernel_of(write_byte, WAVE_LANES);
    queue_kernel(&queue, &kernel, (unsigned[]){1, 1, 1}, 0, &address);
    if (queue_drain(&queue, 0))
        _exit(1);
}

static void read_from_host(void *address) {
    (void)*(volatile uint8_t *)address;
}

static void stray_accesses_are_fatal(UNUSED void **state) {
    uint8_t *memory = region_allocate(0, 1000);
    assert_int_equal((uintptr_t)memory % 256, 0);
    assert_false(is_fatal(write_from_kernel, memory) || is_fatal(write_from_kernel, memory + 999));
    assert_true(is_fatal(write_from_kernel, memory - 1) && is_fatal(write_from_kernel, memory + 1000));
    assert_true(is_fatal(write_from_kernel, memory + 100000));
    assert_true(is_fatal(read_from_host, memory));
    assert_true(region_release(0, memory));
}

// One output row of row 0, for the simplest of heron's kernels.
enum { WIDTH = 256, ROW_BYTES = WIDTH * sizeof(float) };

typedef struct {
    Driver *gpu;
    void *kernel;
    GatherArguments arguments;
    float *host;
    Error err;
} Rig;

static bool rig_open(Rig *rig, int vendor, const char *faults) {
    const char *name;
    setenv("STANDIN_FAULTS", faults, 1);
    if (!standin_open(vendor, &rig->gpu, &name))
        return false;
    Driver *gpu = rig->gpu;
    Error *err = &rig->err;
    rig->arguments = (GatherArguments){.step = gpu->allocate(gpu, sizeof(GpuStep), err),
                                       .input = gpu->allocate(gpu, ROW_BYTES, err),
                                       .output = gpu->allocate(gpu, ROW_BYTES, err),
                                       .width = WIDTH};
    rig->kernel = gpu->find_kernel(gpu, "gather_outputs", err);
    rig->host = gpu->allocate_pinned(gpu, MAX(sizeof(GpuStep), ROW_BYTES), err);
    assert_ok(rig->kernel, *err);
    assert_non_null(rig->host);
    memset(rig->host, 0, sizeof(GpuStep));
    assert_ok(gpu->copy(gpu, COPY_TO_GPU, (void *)rig->arguments.step, rig->host, sizeof(GpuStep), err), *err);
    assert_ok(gpu->wait(gpu, err), *err);
    return true;
}

static void rig_close(Rig *rig) {
    Driver *gpu = rig->gpu;
    gpu->release(gpu, (void *)rig->arguments.step);
    gpu->release(gpu, (void *)rig->arguments.input);
    gpu->release(gpu, rig->arguments.output);
    gpu->release_pinned(gpu, rig->host);
    gpu->close(gpu);
}

static bool launch(Rig *rig, unsigned blocks, unsigned threads) {
    return rig->gpu->launch(rig->gpu, rig->kernel, (unsigned[]){blocks, 1, 1}, threads, &rig->arguments, &rig->err);
}

// Sends `value` through the kernel, or through a graph of it.
static float round_trip(Rig *rig, void *graph, float value) {
    Driver *gpu = rig->gpu;
    Error *err = &rig->err;
    rig->host[7] = -1;
    assert_ok(gpu->copy(gpu, COPY_TO_GPU, (void *)rig->arguments.input, rig->host, ROW_BYTES, err), *err);
    assert_ok(graph ? gpu->launch_graph(gpu, graph, err) : launch(rig, 1, 256), *err);
    assert_ok(gpu->copy(gpu, COPY_FROM_GPU, rig->host, rig->arguments.output, ROW_BYTES, err), *err);
    assert_true(rig->host[7] == -1);
    rig->host[7] = value; // nothing has run yet
    assert_ok(gpu->wait(gpu, err), *err);
    return rig->host[7];
}

static void *round_trip_thread(void *rig) {
    return round_trip(rig, NULL, 4) == 4 ? rig : NULL;
}

static void work_waits_and_graphs_replay(UNUSED void **state) {
    Rig rigs[2];
    for (int vendor = 0; vendor < 2; vendor++)
        assert_true(rig_open(&rigs[vendor], vendor, ""));
    for (Rig *rig = rigs; rig < rigs + 2; rig++) {
        Driver *gpu = rig->gpu;
        assert_true(round_trip(rig, NULL, 1) == 1);
        assert_ok(gpu->begin_capture(gpu, &rig->err) && launch(rig, 1, 256), rig->err);
        void *graph = gpu->end_capture(gpu, &rig->err);
        assert_ok(graph, rig->err);
        assert_true(round_trip(rig, graph, 2) == 2 && round_trip(rig, graph, 3) == 3);
        gpu->free_graph(gpu, graph);
        pthread_t thread;
        void *result = NULL;
        assert_true(!pthread_create(&thread, NULL, round_trip_thread, rig) && !pthread_join(thread, &result) && result);
        rig_close(rig);
    }
    assert_false(rig_open(rigs, 2, ""));
}

static void fresh_memory_is_nan_and_cheap(UNUSED void **state) {
    Rig rig;
    assert_true(rig_open(&rig, 0, ""));
    Driver *gpu = rig.gpu;
    uint8_t *memory = gpu->allocate(gpu, 12ULL << 30, &rig.err), *far = memory + (9ULL << 30);
    assert_ok(memory, rig.err);
    rig.host[0] = 5;
    assert_true(gpu->copy(gpu, COPY_TO_GPU, far, rig.host, 4, &rig.err) &&
                gpu->copy(gpu, COPY_WITHIN_GPU, memory, far, 8, &rig.err) &&
                gpu->copy(gpu, COPY_FROM_GPU, rig.host + 1, memory, 8, &rig.err) &&
                gpu->copy(gpu, COPY_FROM_GPU, rig.host + 3, far - (4ULL << 30), 4, &rig.err) &&
                gpu->wait(gpu, &rig.err));
    assert_true(rig.host[1] == 5 && isnan(rig.host[2]) && isnan(rig.host[3]));
    assert_null(gpu->allocate(gpu, 5ULL << 30, &rig.err));
    assert_int_equal(rig.err.code, ERROR_MEMORY);
    assert_says(rig.err.message, "allocating 5.00 GiB of GPU memory");
    gpu->release(gpu, memory);
    rig_close(&rig);
}

static void misuse_is_refused(UNUSED void **state) {
    Rig rig;
    for (int vendor = 0; rig_open(&rig, vendor, ""); vendor++) {
        Driver *gpu = rig.gpu;
        float unpinned;
        assert_false(launch(&rig, 0, 256) || launch(&rig, 1, 128));
        assert_false(gpu->copy(gpu, COPY_FROM_GPU, &unpinned, rig.arguments.output, 4, &rig.err));
        assert_false(gpu->copy(gpu, COPY_TO_GPU, rig.arguments.output + 1, rig.host, ROW_BYTES, &rig.err));
        assert_null(gpu->find_kernel(gpu, "no_such_kernel", &rig.err));
        assert_says(rig.err.message, "no_such_kernel");
        for (int waiting = 0; waiting < 2; waiting++) {
            assert_ok(gpu->begin_capture(gpu, &rig.err), rig.err);
            assert_false(waiting ? gpu->wait(gpu, &rig.err) : gpu->allocate(gpu, 1, &rig.err) != NULL);
            assert_null(gpu->end_capture(gpu, &rig.err));
            assert_true(round_trip(&rig, NULL, 1) == 1);
        }
        rig_close(&rig);
    }
}

static void faults_come_when_asked(UNUSED void **state) {
    Rig rig;
    for (int vendor = 0; rig_open(&rig, vendor, "allocation=4 launch=2 wait=3 wrong=gather_outputs"); vendor++) {
        Driver *gpu = rig.gpu;
        assert_null(gpu->allocate(gpu, 1, &rig.err));
        assert_int_equal(rig.err.code, ERROR_MEMORY);
        assert_true(isnan(round_trip(&rig, NULL, 1)));
        assert_false(launch(&rig, 1, 256));
        assert_says(rig.err.message, "launching a kernel failed");
        assert_true(launch(&rig, 1, 256));
        assert_false(gpu->wait(gpu, &rig.err));
        assert_int_equal(rig.err.code, ERROR_COMPUTE);
        assert_says(rig.err.message, "719");
        assert_false(launch(&rig, 1, 256));
        assert_says(rig.err.message, "restart heron");
        rig_close(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_barrier_shows_in_both_directions),
        cmocka_unit_test(blocks_run_in_both_orders),
        cmocka_unit_test(lanes_that_disagree_are_reported),
        cmocka_unit_test(tiles_multiply_matrices),
        cmocka_unit_test(arithmetic_has_the_hardware_s_faults),
        cmocka_unit_test(stray_accesses_are_fatal),
        cmocka_unit_test(work_waits_and_graphs_replay),
        cmocka_unit_test(fresh_memory_is_nan_and_cheap),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(faults_come_when_asked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
