// AMD's runtime, in ROCm 6, 7 and 10.
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "device/gpu/runtime.h"
#include "device/gpu/topology.h"

// The parts that heron reads of hipDeviceProp_tR0600.
typedef struct {
    char name[256], unread_1[32];
    uint64_t memory;
    char unread_2[100];
    int integrated;
    char unread_3[760], chip[256], unread_4[56];
} Properties;

_Static_assert(offsetof(Properties, memory) == 288 && offsetof(Properties, integrated) == 396 &&
                   offsetof(Properties, chip) == 1160 && sizeof(Properties) == 1472,
               "HIP's layout");

// ROCm 10 still has version 7.
static void add_folder(Buffer *paths, const char *folder, const char *below) {
    for (int version = 7; version >= 6 && folder; version--) {
        buffer_printf(paths, "%s%slibamdhip64.so.%d", folder, below, version);
        buffer_append(paths, "", 1);
    }
}

static int newest_first(const void *a, const void *b) {
    return strverscmp(*(char *const *)b, *(char *const *)a);
}

static void add_matches(Buffer *paths, const char *folder, const char *pattern) {
    char whole[PATH_MAX];
    glob_t found;
    if (!folder || snprintf(whole, sizeof whole, "%s%s", folder, pattern) >= PATH_MAX || glob(whole, 0, NULL, &found))
        return;
    qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, newest_first);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_folder(paths, found.gl_pathv[i], "/");
    globfree(&found);
}

// A bundle has `lib` beside the program, or beside its `bin`.
static void add_bundle(Buffer *paths) {
    char program[PATH_MAX] = {0};
    char *slash = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    if (!slash)
        return;
    *slash = '\0';
    add_folder(paths, program, "/lib/");
    add_folder(paths, program, "/../lib/");
}

static void list_places(Buffer *paths) {
    add_bundle(paths);
    add_folder(paths, getenv("ROCM_PATH"), "/lib/");
    add_folder(paths, getenv("HIP_PATH"), "/lib/");
    add_folder(paths, system_root(), loader_folder());
    add_folder(paths, system_root(), "/opt/rocm/lib/");
    add_folder(paths, system_root(), "/opt/rocm/core/lib/");
    add_matches(paths, system_root(), "/opt/rocm/core-*/lib");
    add_matches(paths, system_root(), "/opt/rocm-*/lib");
    add_matches(paths, getenv("VIRTUAL_ENV"), "/lib/python*/site-packages/_rocm_sdk_core/lib");
}

// With more queues, some cards stay at full power while idle.
static void before_loading(void) {
    setenv("GPU_MAX_HW_QUEUES", "1", 0);
}

static bool accept_version(Runtime *runtime, int version) {
    const int major = version / 10000000;
    snprintf(runtime->version, sizeof runtime->version, "HIP %d.%d.%d", major, version / 100000 % 100,
             version % 100000);
    return major == 6 || major == 7;
}

static const char *code_name(const Runtime *runtime, int code) {
    return runtime->hipGetErrorName(code);
}

static int describe(const Runtime *runtime, int ordinal, DeviceFacts *out) {
    Properties properties = {0};
    const int code = runtime->hipGetDevicePropertiesR0600(&properties, ordinal);
    *out = (DeviceFacts){.handle = ordinal, .memory = properties.memory, .integrated = properties.integrated};
    snprintf(out->name, sizeof out->name, "%.95s", properties.name[0] ? properties.name : "AMD GPU");
    memcpy(out->chip, properties.chip, MIN(strcspn(properties.chip, ":"), sizeof out->chip - 1)); // features follow
    memcpy(out->target, out->chip, sizeof out->target);
    return code ?: runtime->pci_address(out->pci, sizeof out->pci, ordinal);
}

static int open_context(const Runtime *runtime, int handle, void **context) {
    *context = NULL;
    return runtime->hipSetDevice(handle) ?: runtime->hipSetDeviceFlags(BLOCKING_WAITS);
}

static int make_current(const Runtime *runtime, int handle, void *context) {
    (void)context;
    return runtime->hipSetDevice(handle);
}

static int load_module(const Runtime *runtime, const char *image, void **module, Buffer *log) {
    (void)log;
    return runtime->hipModuleLoadData(module, image);
}

static int enable_peer(const Runtime *runtime, int handle, void *context) {
    (void)context;
    return runtime->hipDeviceEnablePeerAccess(handle, 0);
}

static int copy_between(const Runtime *runtime, Remote to, Remote from, size_t bytes, void *stream) {
    return runtime->hipMemcpyPeerAsync(to.memory, to.handle, from.memory, from.handle, bytes, stream);
}

#define COMMON_SYMBOL(field, parameters, hip, cuda) {#hip, offsetof(Runtime, field)},
#define OWN_SYMBOL(symbol, Result, parameters) {#symbol, offsetof(Runtime, symbol)},
static const Symbol SYMBOLS[] = {RUNTIME_CALLS(COMMON_SYMBOL) HIP_CALLS(OWN_SYMBOL){0}};

static const char *const VISIBILITY[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", NULL};

const Vendor HIP_VENDOR = {
    .label = "ROCm",
    .library = "AMD's HIP runtime (libamdhip64)",
    .install = "install it from ROCm 6, 7 or 10, or name its folder in ROCM_PATH or its file in HERON_GPU_LIBRARY",
    .upgrade = "the runtime may be too old for this chip, so try a newer ROCm (6.4 for gfx12, 7.2 for gfx1151)",
    .symbols = SYMBOLS,
    .visibility_variables = VISIBILITY,
    .list_places = list_places,
    .before_loading = before_loading,
    .accept_version = accept_version,
    .code_name = code_name,
    .describe = describe,
    .open_context = open_context,
    .make_current = make_current,
    .load_module = load_module,
    .enable_peer = enable_peer,
    .copy_between = copy_between,
};
