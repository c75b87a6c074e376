// NVIDIA's driver library, which needs no toolkit.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "device/gpu/discovery/topology.h"
#include "device/gpu/runtimes/runtime.h"

enum { ATTRIBUTE_INTEGRATED = 18, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };
enum { OPTION_ERROR_LOG = 5, OPTION_ERROR_LOG_SIZE = 6 };

static void list_places(Buffer *paths) {
    buffer_printf(paths, "%s%slibcuda.so.1", system_root(), loader_folder());
    buffer_append(paths, "", 1);
}

static void *open_library(const char *path, Buffer *cause) {
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the user may choose the library
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        buffer_append_string(cause, dlerror());
    return library;
}

// The kernels are PTX 8.0, which came with CUDA 12.
static bool accept_version(Runtime *runtime, int version) {
    snprintf(runtime->version, sizeof runtime->version, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    return version >= 12000;
}

static const char *code_name(const Runtime *runtime, int code) {
    const char *name = NULL;
    return runtime->cuGetErrorName(code, &name) ? NULL : name;
}

static int describe(const Runtime *runtime, int ordinal, DeviceFacts *out) {
    *out = (DeviceFacts){0};
    int major = 0, minor = 0, integrated = 0;
    size_t memory = 0;
    int code = runtime->cuDeviceGet(&out->handle, ordinal);
    code = code ?: runtime->cuDeviceGetName(out->name, sizeof out->name - 1, out->handle);
    code = code ?: runtime->cuDeviceGetAttribute(&major, ATTRIBUTE_MAJOR, out->handle);
    code = code ?: runtime->cuDeviceGetAttribute(&minor, ATTRIBUTE_MINOR, out->handle);
    code = code ?: runtime->cuDeviceGetAttribute(&integrated, ATTRIBUTE_INTEGRATED, out->handle);
    code = code ?: runtime->cuDeviceTotalMem_v2(&memory, out->handle);
    code = code ?: runtime->pci_address(out->pci, sizeof out->pci, out->handle);
    snprintf(out->chip, sizeof out->chip, "sm_%d", 10 * major + minor);
    snprintf(out->target, sizeof out->target, "%s", major >= 8 ? "ptx" : "");
    out->memory = memory;
    out->integrated = integrated;
    return code;
}

static int open_context(const Runtime *runtime, int handle, void **context) {
    const int code = runtime->cuDevicePrimaryCtxSetFlags_v2(handle, BLOCKING_WAITS);
    return code ?: runtime->cuDevicePrimaryCtxRetain(context, handle);
}

static int make_current(const Runtime *runtime, int handle, void *context) {
    (void)handle;
    return runtime->cuCtxSetCurrent(context);
}

static void close_context(const Runtime *runtime, int handle) {
    runtime->cuDevicePrimaryCtxRelease_v2(handle);
}

static int wait_for_stream(const Runtime *runtime, void *stream) {
    return runtime->wait(stream);
}

// The driver compiles the PTX here, or finds it in its cache.
static int load_module(const Runtime *runtime, const char *image, void **module, Buffer *log) {
    char text[400] = {0};
    const int options[] = {OPTION_ERROR_LOG, OPTION_ERROR_LOG_SIZE};
    void *values[] = {text, (void *)(sizeof text - 1)}; // NOLINT(performance-no-int-to-ptr): CUDA's convention
    const int code = runtime->cuModuleLoadDataEx(module, image, 2, options, values);
    buffer_append(log, text, strcspn(text, "\n"));
    return code;
}

static int enable_peer(const Runtime *runtime, int handle, void *context) {
    (void)handle;
    return runtime->cuCtxEnablePeerAccess(context, 0);
}

static int copy_between(const Runtime *runtime, Remote to, Remote from, size_t bytes, void *stream) {
    return runtime->cuMemcpyPeerAsync(to.memory, to.context, from.memory, from.context, bytes, stream);
}

#define COMMON_SYMBOL(field, parameters, hip, cuda) {#cuda, offsetof(Runtime, field)},
#define OWN_SYMBOL(symbol, Result, parameters) {#symbol, offsetof(Runtime, symbol)},
static const Symbol SYMBOLS[] = {RUNTIME_CALLS(COMMON_SYMBOL) CUDA_CALLS(OWN_SYMBOL){0}};

static const char *const VISIBILITY[] = {"CUDA_VISIBLE_DEVICES", NULL};

const Vendor CUDA_VENDOR = {
    .label = "CUDA",
    .library = "NVIDIA's driver library (libcuda.so.1)",
    .install = "install NVIDIA's driver, 525 or later, or start the container with --gpus all",
    .upgrade = "the driver may be too old for this chip, so try a newer one",
    .symbols = SYMBOLS,
    .visibility_variables = VISIBILITY,
    .list_places = list_places,
    .open_library = open_library,
    .accept_version = accept_version,
    .code_name = code_name,
    .describe = describe,
    .open_context = open_context,
    .make_current = make_current,
    .close_context = close_context,
    .wait = wait_for_stream,
    .load_module = load_module,
    .enable_peer = enable_peer,
    .copy_between = copy_between,
};
