// AMD's runtime, in ROCm 6, 7 and 10.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "device/gpu/runtimes/hip_faults.h"
#include "device/gpu/runtimes/hip_library.h"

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

// With more queues, some cards stay at full power while idle.
static void before_loading(void) {
    setenv("GPU_MAX_HW_QUEUES", "1", 0);
}

static bool accept_version(Runtime *runtime, int version) {
    const int major = version / 10000000;
    snprintf(runtime->version, sizeof runtime->version, "HIP %d.%d.%d", major, version / 100000 % 100,
             version % 100000);
    runtime->release_number = version / 100000;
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
    hip_watch_for_faults(runtime);
    return hip_fault() ?: runtime->hipSetDevice(handle) ?: runtime->hipSetDeviceFlags(BLOCKING_WAITS);
}

static int make_current(const Runtime *runtime, int handle, void *context) {
    (void)context;
    return hip_fault() ?: runtime->hipSetDevice(handle);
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
    .upgrade = "the runtime may be too old for this chip, so try a newer ROCm, such as 7.13 or later",
    .symbols = SYMBOLS,
    .visibility_variables = VISIBILITY,
    .list_places = hip_list_places,
    .open_library = hip_open_library,
    .before_loading = before_loading,
    .accept_version = accept_version,
    .code_name = code_name,
    .describe = describe,
    .open_context = open_context,
    .make_current = make_current,
    .wait = hip_wait,
    .load_module = load_module,
    .enable_peer = enable_peer,
    .copy_between = copy_between,
};
