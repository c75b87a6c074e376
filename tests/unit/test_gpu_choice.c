// Which GPU is chosen, and what is said when none can be, on pretend machines: a tree for /sys and /dev, with the
// stand-in as its runtime.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/sizes.h"
#include "check.h"
#include "device/gpu/choose.h"
#include "device/gpu/images.h"
#include "scratch.h"

#define GIB (1ULL << 30)
#define HIP "libamdhip64.so.7"
#define CUDA "libcuda.so.1"

enum { RYZEN = 100306, RX_6800 = 100300, PHOENIX = 110003, KRACKAN = 110502, RADEON_820M = 110503 };
enum { STRIX_POINT = 110500, STRIX_HALO = 110501, RX_9060 = 120000, R9700 = 120001 };

// This takes the place of the build's own list.
static GpuImage images[] = {{"gfx1150", "placeholder for gfx1150"}, {"gfx1151", "placeholder for gfx1151"},
                            {"gfx1201", "placeholder for gfx1201"}, {"ptx", "placeholder for ptx"},
                            {"gfx1103", "placeholder for gfx1103"}, {"gfx1152", "placeholder for gfx1152"},
                            {"gfx1153", "placeholder for gfx1153"}, {0}};

const GpuImage *gpu_images(void) {
    return images;
}

static char root[PATH_MAX];
static int node_count;
// The last GPU chosen, and whether it uses graphs.
static GpuInfo info;
static bool uses_graphs;
static Buffer said, warned;

static void note_warning(UNUSED LogLevel level, const char *line) {
    buffer_printf(&warned, "%s\n", line);
}

static const char *place(const char *name) {
    static char path[PATH_MAX];
    Error err;
    assert_ok(path_join(path, root, name, &err), err);
    assert_true(path_make_parents(path, 0755));
    return path;
}

__attribute__((format(printf, 2, 3))) static void put(const char *name, const char *format, ...) {
    FILE *file = fopen(place(name), "we");
    va_list args;
    va_start(args, format);
    assert_true(file && vfprintf(file, format, args) >= 0 && fclose(file) == 0);
    va_end(args);
}

static void link_library(const char *name, const char *library) {
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s/%s", STANDIN_FOLDER, library);
    assert_int_equal(symlink(target, place(name)), 0);
}

static void put_memory(int node, const char *kind, unsigned long long bytes) {
    char name[128];
    snprintf(name, sizeof name, "sys/class/drm/renderD%d/device/mem_info_%s", 127 + node, kind);
    put(name, "%llu\n", bytes);
}

static void put_pool(int node, unsigned long long bytes) {
    char name[128];
    snprintf(name, sizeof name, "sys/devices/virtual/kfd/kfd/topology/nodes/%d/mem_banks/0/properties", node);
    put(name, "heap_type 1\nsize_in_bytes %llu\nflags 0\nwidth 256\n", bytes);
}

static void put_properties(int node, int version, const char *more) {
    char name[128];
    snprintf(name, sizeof name, "sys/devices/virtual/kfd/kfd/topology/nodes/%d/properties", node);
    put(name,
        "cpu_cores_count 0\nsimd_count 80\nsimd_per_cu 2\ngfx_target_version %d\nlocation_id %d\ndomain 0\n"
        "drm_render_minor %d\n%smax_engine_clk_fcompute 2900\n",
        version, node << 8, 127 + node, more);
}

// Node 0 is the CPU. The nth GPU is on bus n, as the stand-in's nth card is.
static void add_node(int version, uint64_t vram, uint64_t gtt) {
    char name[128];
    const int node = ++node_count;
    put_properties(node, version, "cwsr_size 19185664\n");
    put("sys/devices/virtual/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 32\nsimd_count 0\n");
    put_memory(node, "vram_total", vram);
    put_memory(node, "gtt_total", gtt);
    snprintf(name, sizeof name, "dev/dri/renderD%d", 127 + node);
    put(name, "\n");
    put("dev/kfd", "\n");
}

static void install_hip(const char *cards) {
    link_library("opt/rocm/lib/" HIP, HIP);
    setenv("STANDIN_CARDS", cards, 1);
}

static void add_nvidia(void) {
    put("dev/nvidia0", "\n");
    put("dev/nvidiactl", "\n");
}

static int make_root(UNUSED void **state) {
    static const char *const VARIABLES[] = {
        "HERON_GPU_LIBRARY", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",     "ROCM_PATH",
        "HIP_PATH",          "VIRTUAL_ENV",         "GPU_MAX_HW_QUEUES",    "HSA_OVERRIDE_GFX_VERSION", "STANDIN_CARDS",
        "STANDIN_FAULTS",    "HERON_GPU_GRAPHS",    "LD_LIBRARY_PATH",
    };
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++)
        unsetenv(VARIABLES[i]);
    node_count = 0;
    log_set_sink(note_warning);
    umask(022);
    scratch_create(root);
    return chmod(root, 0755) == 0 ? setenv("HERON_SYSTEM_ROOT", root, 1) : -1;
}

static int remove_root(UNUSED void **state) {
    buffer_free(&said);
    buffer_free(&warned);
    assert_int_equal(seteuid(getuid()), 0);
    scratch_remove(root);
    return 0;
}

static void expect_words(const char *words) {
    if (!strstr(buffer_string(&said), words))
        fail_msg("'%s' lacks '%s'", buffer_string(&said), words);
}

// `chip` is NULL for the CPU.
static void expect_choice(const char *wanted, const char *chip, const char *words) {
    Driver *driver;
    Error err;
    buffer_free(&said);
    buffer_free(&warned);
    assert_ok(gpu_choose(wanted, &driver, &said, &err), err);
    assert_string_equal(driver ? driver->info.chip : "CPU", chip ?: "CPU");
    if (driver) {
        info = driver->info;
        uses_graphs = driver_uses_graphs(driver);
        driver->close(driver);
    }
    expect_words(words);
}

static void expect_refusal(const char *wanted, const char *words) {
    Driver *driver;
    Error err;
    buffer_free(&said);
    assert_false(gpu_choose(wanted, &driver, &said, &err));
    assert_null(driver);
    buffer_append_string(&said, err.message);
    expect_words(words);
    if (!wanted)
        expect_words("--cpu");
}

static void expect_report(void (*report)(Buffer *), const char *words) {
    buffer_free(&said);
    report(&said);
    expect_words(words);
}

static void no_gpu_is_silent(UNUSED void **state) {
    install_hip("gfx1201 sm_90"); // never asked, since the system has no GPU
    link_library("usr/lib/" CUDA, CUDA);
    expect_choice(NULL, NULL, "");
    assert_true(said.length == 0 && !getenv("GPU_MAX_HW_QUEUES"));
    expect_refusal("ROCm0", "no GPU named 'ROCm0'; this machine has none");
    expect_report(gpu_diagnose, "GPU: none found");
    // A container that sees the host's driver, and has the toolkit's stub.
    put("proc/driver/nvidia/version", "\n");
    setenv("STANDIN_FAULTS", "init=34", 1);
    expect_choice(NULL, NULL, "");
    assert_int_equal(said.length, 0);
}

static void gpus_that_only_a_runtime_knows(UNUSED void **state) {
    put("dev/dxg", "\n"); // WSL
    expect_choice(NULL, NULL, "");
    assert_int_equal(said.length, 0);
    link_library("usr/lib/" CUDA, CUDA);
    setenv("STANDIN_CARDS", "sm_86", 1);
    expect_choice(NULL, "sm_86", "the only GPU");
    setenv("STANDIN_FAULTS", "init=803", 1);
    expect_choice(NULL, NULL, "the CPU; starting the runtime failed with CUDA error 803");
    unsetenv("STANDIN_FAULTS");
    setenv("HERON_GPU_LIBRARY", STANDIN_FOLDER "/" HIP, 1);
    expect_choice(NULL, NULL, "the CPU; HERON_GPU_LIBRARY shows no GPU");
}

static void small_gpu_first(UNUSED void **state) {
    add_node(RYZEN, GIB / 2, 30 * GIB);
    add_node(R9700, 32 * GIB, 30 * GIB);
    install_hip("gfx1036,integrated,memory=65536 gfx1201,memory=32768");
    expect_choice(NULL, "gfx1201", "ROCm1 (Stand-in Radeon, gfx1201, 32.00 GiB); not ROCm0");
    expect_words("small integrated GPU");
    assert_string_equal(info.name, "Stand-in Radeon (gfx1201)");
    assert_string_equal(info.runtime, "HIP 7.15.0");
    assert_true(info.usable_bytes == 32 * GIB - GIB / 2 && info.own_bytes == info.usable_bytes);
    assert_string_equal(getenv("GPU_MAX_HW_QUEUES"), "1");
    expect_choice("rocm1", "gfx1201", "as asked");
    expect_refusal("ROCm0", "no kernels for gfx1036, only for gfx1150 gfx1151 gfx1201 ptx");
    expect_refusal("CUDA0", "this machine has ROCm0, ROCm1");
    expect_report(gpu_list, "gfx1201, 32.00 GiB): the default\n");
    expect_words("ROCm0 (Stand-in Radeon, gfx1036, integrated): not usable");
}

static void small_gpu_last_and_in_another_order_than_the_kernel_s(UNUSED void **state) {
    add_node(STRIX_POINT, GIB / 2, 30 * GIB);
    add_node(R9700, 32 * GIB, 30 * GIB);
    install_hip("gfx1201,pci=0000:02:00.0 gfx1150,pci=0000:01:00.0,memory=65536");
    setenv("GPU_MAX_HW_QUEUES", "4", 1);
    expect_choice(NULL, "gfx1201", "not ROCm1 (Stand-in Radeon, gfx1150, integrated): it is a small integrated GPU");
    expect_choice("ROCm1", "gfx1150", "as asked");
    assert_string_equal(getenv("GPU_MAX_HW_QUEUES"), "4");
}

static void a_desktop_s_own_gpu_leaves_the_cpu_to_run(UNUSED void **state) {
    add_node(RYZEN, GIB / 2, 30 * GIB);
    expect_choice(NULL, NULL, "the CPU; not the AMD GPU (gfx1036, integrated): this build has no kernels for gfx1036");
    install_hip("gfx1036,integrated");
    expect_choice(NULL, NULL, "not ROCm0");
}

static void a_wrong_chip_is_refused(UNUSED void **state) {
    add_node(RX_9060, 16 * GIB, 30 * GIB);
    add_node(STRIX_POINT, GIB / 2, 30 * GIB);
    expect_refusal(NULL, "no kernels for gfx1200, only for gfx1150 gfx1151 gfx1201 ptx");
    install_hip("gfx1200 gfx1150,integrated");
    expect_refusal(NULL, "no kernels for gfx1200");
}

static void the_best_of_several(UNUSED void **state) {
    add_node(RX_6800, 16 * GIB, 30 * GIB);
    add_node(STRIX_HALO, GIB, 100 * GIB);
    install_hip("gfx1030 gfx1151,integrated,memory=102400");
    expect_choice(NULL, "gfx1151", "no kernels for gfx1030");
    add_node(R9700, 16 * GIB, 30 * GIB);
    add_nvidia();
    link_library("usr/lib/" CUDA, CUDA);
    setenv("STANDIN_CARDS", "gfx1030 gfx1151,integrated,memory=102400 gfx1201 sm_89,memory=24576", 1);
    expect_choice(NULL, "sm_89", "gfx1151, integrated): a discrete GPU is faster");
    expect_words("gfx1201, 16.00 GiB): it has less memory");
    assert_string_equal(info.runtime, "CUDA 13.0");
}

static void variables_hide_gpus(UNUSED void **state) {
    add_node(R9700, 32 * GIB, 30 * GIB);
    add_node(STRIX_HALO, GIB, 100 * GIB);
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    expect_choice(NULL, NULL, "HIP_VISIBLE_DEVICES='-1' hides it"); // even with no runtime
    unsetenv("HIP_VISIBLE_DEVICES");
    install_hip("gfx1201 gfx1151,integrated");
    static const char *const NAMES[] = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        setenv(NAMES[i], "1", 1);
        expect_choice(NULL, "gfx1151", NAMES[i]);
        expect_choice("ROCm0", "gfx1151", "as asked");
        setenv(NAMES[i], "", 1);
        expect_choice(NULL, NULL, NAMES[i]);
        unsetenv(NAMES[i]);
    }
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("HIP_VISIBLE_DEVICES", "0", 1);
    expect_choice(NULL, "gfx1201", "HIP_VISIBLE_DEVICES='0' hides it");
}

// The mode shuts out the owner and others. Root has to become one of those.
static void expect_denial(const char *device) {
    const bool is_root = getuid() == 0;
    const unsigned group = is_root ? 4711 : getgid();
    assert_true(chown(place(device), -1, group) == 0 && chmod(place(device), 0060) == 0);
    assert_true(!is_root || seteuid(65534) == 0);
    char words[128];
    snprintf(words, sizeof words, "no permission for /%s; join group %u", device, group);
    expect_refusal(NULL, words);
    expect_report(gpu_diagnose, words);
    snprintf(words, sizeof words, "--group-add %u", group);
    expect_words(words);
    assert_true(seteuid(getuid()) == 0 && chmod(place(device), 0666) == 0);
}

static void denial_names_the_group(UNUSED void **state) {
    add_node(RYZEN, GIB / 2, 30 * GIB);
    add_node(R9700, 32 * GIB, 30 * GIB);
    install_hip("");
    expect_denial("dev/kfd");
    expect_denial("dev/dri/renderD129");
    expect_refusal(NULL, "HIP 7.15.0 does not list it");
    assert_int_equal(unlink(place("dev/kfd")), 0);
    expect_refusal(NULL, "--device /dev/kfd");
    expect_refusal("ROCm0", "--device /dev/kfd");
}

static void runtimes_that_are_missing_or_unfit(UNUSED void **state) {
    add_node(STRIX_HALO, GIB, 100 * GIB);
    expect_refusal(NULL, "(libamdhip64) was not found; install it");
    expect_report(gpu_diagnose, "/opt/rocm/core/lib/libamdhip64.so.6: cannot open");
    put("opt/rocm-6.4.0/lib/libamdhip64.so.6", "not a library");
    expect_refusal(NULL, "rocm-6.4.0/lib/libamdhip64.so.6: file too short");
    install_hip("gfx1151,integrated");
    setenv("STANDIN_FAULTS", "version=50700000", 1);
    expect_refusal(NULL, "HIP 5.7.0, which heron cannot use");
    setenv("STANDIN_FAULTS", "version=60400000 load=209", 1);
    expect_refusal(NULL, "gfx1151 kernels into HIP 6.4.0 failed with ROCm error 209");
    expect_words("newer ROCm");
    setenv("HERON_GPU_LIBRARY", "/no/such.so", 1);
    expect_refusal(NULL, "HERON_GPU_LIBRARY: /no/such.so");
    setenv("HERON_GPU_LIBRARY", "libm.so.6", 1);
    expect_refusal(NULL, "has no hipInit");
}

// Each place has a file that cannot be loaded, so that all are tried: those that were named, and then by version.
static void places_are_tried_in_order(UNUSED void **state) {
    static const char *const PLACES[][2] = {
        {"a/lib/libamdhip64.so.7", ".0.1"},
        {"a/lib/libamdhip64.so.6", ".0.1"},
        {"b/lib/libamdhip64.so.6", ".1.1"},
        {"d/libamdhip64.so.6", ".2.1"},
        {"opt/rocm/core-10.0/lib/libamdhip64.so.7", ".15.26300-a1b2c3"},
        {"opt/rocm/core/lib/libamdhip64.so.7", ".14.26200"},
        {"c/lib/python3.12/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7", NULL},
        {"opt/rocm-7.2.0/lib/libamdhip64.so.7", ".2.70200"},
        {"usr/lib64/libamdhip64.so.7", ".1.52802"},
        {"opt/rocm/lib/libamdhip64.so.6", ".4.60403"},
        {"usr/lib/x86_64-linux-gnu/libamdhip64.so.6", ".1.40093"},
        {"usr/lib/libamdhip64.so.7", NULL}, // which only the loader would find
    };
    add_node(R9700, 32 * GIB, 30 * GIB);
    setenv("ROCM_PATH", place("a"), 1);
    setenv("HIP_PATH", place("b"), 1);
    setenv("VIRTUAL_ENV", place("c"), 1);
    setenv("LD_LIBRARY_PATH", place("d"), 1);
    put("etc/ld.so.cache", "glibc%c/usr/lib/x86_64-linux-gnu/libamdhip64.so.6%c/usr/lib64/libamdhip64.so.7%c", 0, 0, 0);
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        char file[128];
        snprintf(file, sizeof file, "%s%s", PLACES[i][0], PLACES[i][1] ?: "");
        put(file, "\n");
        assert_true(!PLACES[i][1] || symlink(strrchr(file, '/') + 1, place(PLACES[i][0])) == 0);
    }
    expect_report(gpu_diagnose, "ROCm runtime: ");
    const char *at = buffer_string(&said);
    for (size_t i = 0; i < COUNT_OF(PLACES) && at; i++)
        at = strstr(at, place(PLACES[i][0]));
    if (!at)
        fail_msg("not in order: %s", buffer_string(&said));
}

static void an_overridden_chip_is_refused(UNUSED void **state) {
    add_node(STRIX_HALO, GIB, 100 * GIB);
    install_hip("gfx1150,integrated");
    setenv("HSA_OVERRIDE_GFX_VERSION", "11.5.0", 1);
    expect_refusal(NULL, "takes this gfx1151 for a gfx1150; unset HSA_OVERRIDE_GFX_VERSION");
    expect_report(gpu_diagnose, "warning: HSA_OVERRIDE_GFX_VERSION is '11.5.0'");
}

static void nvidia(UNUSED void **state) {
    add_nvidia();
    expect_refusal(NULL, "the NVIDIA GPU: NVIDIA's driver library (libcuda.so.1) was not found");
    link_library("usr/lib/" CUDA, CUDA);
    setenv("STANDIN_CARDS", "sm_75", 1);
    expect_refusal(NULL, "sm_80 or later, and this is sm_75");
    setenv("STANDIN_CARDS", "sm_120", 1);
    expect_choice(NULL, "sm_120", "CUDA0 (Stand-in GeForce, sm_120, 16.00 GiB), the only GPU");
    setenv("STANDIN_FAULTS", "version=11080", 1);
    expect_refusal(NULL, "CUDA 11.8, which heron cannot use");
    static const char *const REMEDIES[][2] = {{"init=803", "reboot"},        {"init=802", "nvidia-fabricmanager"},
                                              {"init=804", "cuda-compat"},   {"load=46", "compute mode"},
                                              {"load=226", "restart heron"}, {"load=810", "restart heron"}};
    for (size_t i = 0; i < COUNT_OF(REMEDIES); i++) {
        setenv("STANDIN_FAULTS", REMEDIES[i][0], 1);
        expect_refusal(NULL, REMEDIES[i][1]);
    }
    setenv("STANDIN_FAULTS", "load=218", 1);
    expect_refusal(NULL, "ptxas fatal: a pretend failure");
    setenv("CUDA_VISIBLE_DEVICES", "3", 1);
    expect_choice(NULL, NULL, "CUDA_VISIBLE_DEVICES='3' hides it");
}

static void expect_budget(uint64_t room, bool own, const char *limited_by) {
    expect_choice(NULL, "gfx1151", "the only GPU");
    assert_int_equal(info.usable_bytes, room - GIB / 2);
    assert_int_equal(info.own_bytes, own ? info.usable_bytes : 0);
    assert_string_equal(info.limited_by, limited_by);
}

static void unified_memory(UNUSED void **state) {
    add_node(STRIX_HALO, GIB, 64 * GIB);
    install_hip("gfx1151,integrated,memory=122880"); // which is not to be believed
    put("proc/meminfo", "MemTotal: %llu kB\nMemAvailable: %llu kB\n", 63 * GIB >> 10, 58 * GIB >> 10);
    expect_budget(58 * GIB, false, "free memory");
    put("sys/module/ttm/parameters/pages_limit", "%llu\n", 40 * GIB / getpagesize());
    expect_budget(40 * GIB, false, "ttm.pages_limit");
    put_memory(1, "gtt_total", 31 * GIB);
    put_memory(1, "gtt_used", 2 * GIB);
    expect_budget(29 * GIB, false, "ttm.pages_limit");
    expect_report(gpu_diagnose, "heron may use 28.50 GiB, limited by ttm.pages_limit");
    put_memory(1, "vram_total", 96 * GIB);
    expect_budget(96 * GIB, true, "the memory that the BIOS gives the GPU");
}

static void the_kernel_s_pool_shows_where_an_integrated_gpu_allocates(UNUSED void **state) {
    add_node(STRIX_HALO, 96 * GIB, 8 * GIB);
    install_hip("gfx1151,integrated,memory=98304");
    put("proc/meminfo", "MemAvailable: %llu kB\n", 28 * GIB >> 10);
    put_pool(1, 96 * GIB);
    expect_budget(96 * GIB, true, "the memory that the BIOS gives the GPU");
    put_pool(1, 8 * GIB); // Linux 6.10 to 6.15
    expect_budget(8 * GIB, false, "ttm.pages_limit (this kernel leaves the BIOS's carve-out unused)");
    uint64_t total, available;
    Error err;
    assert_ok(gpu_memory("ROCm0", &total, &available, &err), err);
    assert_int_equal(total, 8 * GIB);
    put_memory(1, "gtt_total", 120 * GIB); // later ones, with amdgpu.gttsize above ttm.pages_limit
    put("sys/module/ttm/parameters/pages_limit", "%llu\n", 16 * GIB / getpagesize());
    put_pool(1, 16 * GIB);
    expect_budget(16 * GIB, false, "ttm.pages_limit (this kernel leaves the BIOS's carve-out unused)");
    put_memory(1, "vram_total", 8 * GIB); // earlier ones, which never use GTT
    put_pool(1, 8 * GIB);
    expect_budget(8 * GIB, true, "the memory that the BIOS gives the GPU");
}

static void what_the_desktop_holds_is_not_free(UNUSED void **state) {
    add_node(R9700, 8 * GIB, 30 * GIB);
    put_pool(1, 8 * GIB);
    put_memory(1, "vram_used", 3 * GIB);
    install_hip("gfx1201,memory=8192");
    expect_choice(NULL, "gfx1201", "the only GPU");
    assert_true(info.usable_bytes == 5 * GIB - GIB / 2 && info.own_bytes == info.usable_bytes);
    setenv("STANDIN_CARDS", "gfx1201,memory=4096", 1); // the runtime knows of less
    expect_choice(NULL, "gfx1201", "the only GPU");
    assert_int_equal(info.usable_bytes, 4 * GIB - GIB / 2);
}

static void a_laptop_s_gpu_runs_unless_there_is_a_larger_one(UNUSED void **state) {
    static const struct {
        int version;
        const char *chip;
    } CHIPS[] = {{PHOENIX, "gfx1103"}, {KRACKAN, "gfx1152"}, {RADEON_820M, "gfx1153"}};
    install_hip("");
    add_node(PHOENIX, GIB / 2, 16 * GIB);
    for (size_t i = 0; i < COUNT_OF(CHIPS); i++) {
        put_properties(1, CHIPS[i].version, "");
        setenv("STANDIN_CARDS", CHIPS[i].chip, 1); // a runtime that does not call it integrated
        expect_choice(NULL, CHIPS[i].chip, "integrated), the only GPU");
        assert_true(info.own_bytes == 0 && warned.length == 0);
    }
    add_node(R9700, 8 * GIB, 16 * GIB);
    setenv("STANDIN_CARDS", "gfx1153 gfx1201,memory=8192", 1);
    expect_choice(NULL, "gfx1201", "it is a small integrated GPU");
}

static void a_laptop_s_unusable_gpu_leaves_the_cpu_to_run_unless_it_is_named(UNUSED void **state) {
    add_node(RADEON_820M, GIB / 2, 16 * GIB);
    expect_choice(NULL, NULL,
                  "the CPU; not the AMD GPU (gfx1153, integrated): AMD's HIP runtime (libamdhip64) was not");
    expect_refusal("ROCm0", "(libamdhip64) was not found; install it");
    install_hip("");
    expect_choice(NULL, NULL, "HIP 7.15.0 does not list it; the runtime may be too old");
    setenv("STANDIN_CARDS", "gfx1153,integrated", 1);
    setenv("STANDIN_FAULTS", "load=209", 1);
    expect_choice(NULL, NULL, "the CPU; not ROCm0 (Stand-in Radeon, gfx1153, integrated): loading the gfx1153 kernels");
    expect_refusal("ROCm0", "newer ROCm");
    setenv("STANDIN_CARDS", "", 1);
    assert_int_equal(unlink(place("dev/kfd")), 0);
    expect_choice(NULL, NULL, "--device /dev/kfd");
}

// Both when the card is opened and in the doctor's report. NULL expects none.
static void expect_warning(const char *chip, const char *words) {
    expect_choice(NULL, chip, "the only GPU");
    expect_report(gpu_diagnose, words ?: "");
    if (words)
        assert_non_null(strstr(buffer_string(&warned), words));
    else
        assert_true(warned.length == 0 && !strstr(buffer_string(&said), "warning"));
}

static void parts_that_are_known_to_fail_are_named(UNUSED void **state) {
    static const char MES[] = "sys/class/drm/renderD128/device/fw_version/mes_fw_version";
    add_node(STRIX_HALO, GIB, 100 * GIB);
    install_hip("gfx1151,integrated");
    put(MES, "0x00000086\n");
    put("sys/class/drm/renderD128/device/fw_version/smc_fw_version", "0x0a640700\n");
    expect_warning("gfx1151", NULL);
    expect_words("40 compute units, up to 2900 MHz\n  firmware: mes 0x86 smc 0xa640700\n");
    setenv("STANDIN_FAULTS", "version=70152802", 1);
    expect_warning("gfx1151", "HIP 7.1.52802 miscounts gfx1151's registers, which can crash or hang it; install ROCm");
    setenv("STANDIN_FAULTS", "version=60443484", 1);
    expect_warning("gfx1151", "HIP 6.4.43484 miscounts");
    unsetenv("STANDIN_FAULTS");
    put_properties(1, STRIX_HALO, "");
    expect_warning("gfx1151", "install Linux 6.18.4 or later");
    put(MES, "0x00000083\n");
    expect_warning("gfx1151", "MES firmware 0x83");

    put_properties(1, R9700, ""); // none of it concerns another chip
    setenv("STANDIN_CARDS", "gfx1201", 1);
    setenv("STANDIN_FAULTS", "version=60443484", 1);
    expect_warning("gfx1201", NULL);
}

static void rocm_7_2_gets_graphs_only_on_request(UNUSED void **state) {
    add_node(R9700, 32 * GIB, 30 * GIB);
    install_hip("gfx1201");
    static const struct {
        const char *version, *variable, *warning;
        bool graphs;
    } CASES[] = {
        {"version=70152802", "", NULL, true},
        {"version=70226015", "", "HIP 7.2.26015 may replay graphs with stale data, so kernels are launched one", false},
        {"version=70226015", "1", "HERON_GPU_GRAPHS=1 uses them anyway", true},
        {"version=70226015", "0", NULL, false},
        {"version=71300000", "", NULL, true},
        {"version=71300000", "0", NULL, false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        setenv("STANDIN_FAULTS", CASES[i].version, 1);
        setenv("HERON_GPU_GRAPHS", CASES[i].variable, 1);
        expect_warning("gfx1201", CASES[i].warning);
        assert_int_equal(uses_graphs, CASES[i].graphs);
    }
}

// The list of targets is read once, so this runs in a process of its own.
static void a_build_without_kernels(UNUSED void **state) {
    images[0].target = NULL;
    add_node(STRIX_POINT, GIB / 2, 30 * GIB);
    expect_choice(NULL, NULL, "this build has no GPU kernels");
    add_node(R9700, 32 * GIB, 30 * GIB);
    expect_refusal(NULL, "(gfx1201, 32.00 GiB): this build has no GPU kernels; install clang-22");
    assert_string_equal(gpu_targets(), "");
}

#define ON_A_NEW_MACHINE(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest without_kernels[] = {ON_A_NEW_MACHINE(a_build_without_kernels)};
    const struct CMUnitTest tests[] = {
        ON_A_NEW_MACHINE(no_gpu_is_silent),
        ON_A_NEW_MACHINE(gpus_that_only_a_runtime_knows),
        ON_A_NEW_MACHINE(small_gpu_first),
        ON_A_NEW_MACHINE(small_gpu_last_and_in_another_order_than_the_kernel_s),
        ON_A_NEW_MACHINE(a_desktop_s_own_gpu_leaves_the_cpu_to_run),
        ON_A_NEW_MACHINE(a_wrong_chip_is_refused),
        ON_A_NEW_MACHINE(the_best_of_several),
        ON_A_NEW_MACHINE(variables_hide_gpus),
        ON_A_NEW_MACHINE(denial_names_the_group),
        ON_A_NEW_MACHINE(runtimes_that_are_missing_or_unfit),
        ON_A_NEW_MACHINE(places_are_tried_in_order),
        ON_A_NEW_MACHINE(an_overridden_chip_is_refused),
        ON_A_NEW_MACHINE(nvidia),
        ON_A_NEW_MACHINE(unified_memory),
        ON_A_NEW_MACHINE(the_kernel_s_pool_shows_where_an_integrated_gpu_allocates),
        ON_A_NEW_MACHINE(what_the_desktop_holds_is_not_free),
        ON_A_NEW_MACHINE(a_laptop_s_gpu_runs_unless_there_is_a_larger_one),
        ON_A_NEW_MACHINE(a_laptop_s_unusable_gpu_leaves_the_cpu_to_run_unless_it_is_named),
        ON_A_NEW_MACHINE(parts_that_are_known_to_fail_are_named),
        ON_A_NEW_MACHINE(rocm_7_2_gets_graphs_only_on_request),
    };
    const pid_t child = fork();
    if (child == 0)
        return cmocka_run_group_tests(without_kernels, NULL, NULL);
    int status = -1;
    waitpid(child, &status, 0);
    return cmocka_run_group_tests(tests, NULL, NULL) || status != 0;
}
