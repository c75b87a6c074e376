// A vendor's library, opened at run time. HIP copies CUDA's driver interface, so most calls differ only in name.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

// The codes that heron tells apart, which are the same in HIP and CUDA, or are CUDA's alone.
enum {
    RUNTIME_OUT_OF_MEMORY = 2,
    RUNTIME_STUB = 34,
    RUNTIME_UNAVAILABLE = 46,
    RUNTIME_NO_DEVICE = 100,
    RUNTIME_INVALID_IMAGE = 200,
    RUNTIME_NO_BINARY = 209,
    RUNTIME_NO_PTX_COMPILER = 221,
    RUNTIME_PTX_TOO_NEW = 222,
    RUNTIME_ALREADY_PEERS = 704,
    RUNTIME_SYSTEM_NOT_READY = 802,
    RUNTIME_DRIVER_MISMATCH = 803,
    RUNTIME_NO_FORWARD_COMPATIBILITY = 804,
};

enum { BLOCKING_WAITS = 4 }; // a device's flag; without it, a wait spins

// X(field, parameters, HIP's symbol, CUDA's symbol). Each returns a code. CUDA's names without _v2 are old interfaces.
// clang-format off
#define RUNTIME_CALLS(X) \
    X(init, (unsigned flags), hipInit, cuInit) \
    X(get_version, (int *version), hipRuntimeGetVersion, cuDriverGetVersion) \
    X(count_devices, (int *count), hipGetDeviceCount, cuDeviceGetCount) \
    X(pci_address, (char *out, int size, int device), hipDeviceGetPCIBusId, cuDeviceGetPCIBusId) \
    X(memory_info, (size_t *available, size_t *total), hipMemGetInfo, cuMemGetInfo_v2) \
    X(allocate, (void **out, size_t bytes), hipMalloc, cuMemAlloc_v2) \
    X(release, (void *memory), hipFree, cuMemFree_v2) \
    X(allocate_pinned, (void **out, size_t bytes, unsigned flags), hipHostMalloc, cuMemHostAlloc) \
    X(release_pinned, (void *memory), hipHostFree, cuMemFreeHost) \
    X(create_stream, (void **out, unsigned flags), hipStreamCreateWithFlags, cuStreamCreate) \
    X(destroy_stream, (void *stream), hipStreamDestroy, cuStreamDestroy_v2) \
    X(wait, (void *stream), hipStreamSynchronize, cuStreamSynchronize) \
    X(copy_to_gpu, (void *to, const void *from, size_t bytes, void *stream), hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2) \
    X(copy_to_host, (void *to, const void *from, size_t bytes, void *stream), hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2) \
    X(copy_within, (void *to, const void *from, size_t bytes, void *stream), hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2) \
    X(create_event, (void **out, unsigned flags), hipEventCreateWithFlags, cuEventCreate) \
    X(destroy_event, (void *event), hipEventDestroy, cuEventDestroy_v2) \
    X(record_event, (void *event, void *stream), hipEventRecord, cuEventRecord) \
    X(await_event, (void *stream, void *event, unsigned flags), hipStreamWaitEvent, cuStreamWaitEvent) \
    X(can_reach_peer, (int *possible, int device, int peer), hipDeviceCanAccessPeer, cuDeviceCanAccessPeer) \
    X(unload_module, (void *module), hipModuleUnload, cuModuleUnload) \
    X(find_kernel, (void **out, void *module, const char *name), hipModuleGetFunction, cuModuleGetFunction) \
    X(launch, (void *kernel, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y, \
               unsigned threads_z, unsigned shared_bytes, void *stream, void **parameters, void **extra), \
      hipModuleLaunchKernel, cuLaunchKernel) \
    X(begin_capture, (void *stream, int mode), hipStreamBeginCapture, cuStreamBeginCapture_v2) \
    X(end_capture, (void *stream, void **recording), hipStreamEndCapture, cuStreamEndCapture) \
    X(instantiate, (void **graph, void *recording, unsigned long long flags), hipGraphInstantiateWithFlags, \
      cuGraphInstantiateWithFlags) \
    X(destroy_recording, (void *recording), hipGraphDestroy, cuGraphDestroy) \
    X(launch_graph, (void *graph, void *stream), hipGraphLaunch, cuGraphLaunch) \
    X(destroy_graph, (void *graph), hipGraphExecDestroy, cuGraphExecDestroy)

// X(symbol, result, parameters)
#define HIP_CALLS(X) \
    X(hipGetErrorName, const char *, (int code)) \
    X(hipGetDevicePropertiesR0600, int, (void *properties, int device)) \
    X(hipSetDevice, int, (int device)) \
    X(hipSetDeviceFlags, int, (unsigned flags)) \
    X(hipDeviceEnablePeerAccess, int, (int peer, unsigned flags)) \
    X(hipMemcpyPeerAsync, int, (void *to, int to_device, const void *from, int from_device, size_t bytes, \
                                void *stream)) \
    X(hipModuleLoadData, int, (void **out, const void *image))

#define CUDA_CALLS(X) \
    X(cuGetErrorName, int, (int code, const char **name)) \
    X(cuDeviceGet, int, (int *device, int ordinal)) \
    X(cuDeviceGetName, int, (char *name, int size, int device)) \
    X(cuDeviceGetAttribute, int, (int *value, int attribute, int device)) \
    X(cuDeviceTotalMem_v2, int, (size_t *bytes, int device)) \
    X(cuDevicePrimaryCtxSetFlags_v2, int, (int device, unsigned flags)) \
    X(cuDevicePrimaryCtxRetain, int, (void **context, int device)) \
    X(cuDevicePrimaryCtxRelease_v2, int, (int device)) \
    X(cuCtxSetCurrent, int, (void *context)) \
    X(cuCtxEnablePeerAccess, int, (void *peer, unsigned flags)) \
    X(cuMemcpyPeerAsync, int, (void *to, void *to_context, const void *from, void *from_context, size_t bytes, \
                               void *stream)) \
    X(cuModuleLoadDataEx, int, (void **out, const void *image, unsigned count, const int *options, void **values))
// clang-format on

typedef struct Vendor Vendor;

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations
#define COMMON_FIELD(field, parameters, hip, cuda) int(*field) parameters;
#define VENDOR_FIELD(symbol, Result, parameters) Result(*symbol) parameters;
// NOLINTEND(bugprone-macro-parentheses)

// A Runtime may be copied, since its library is never closed: runtimes leave threads and exit handlers behind.
typedef struct {
    const Vendor *vendor;
    void *library;
    char path[PATH_MAX];
    char version[32];   // "HIP 7.2.26015"
    int release_number; // HIP's alone: 702 for that
    RUNTIME_CALLS(COMMON_FIELD)
    HIP_CALLS(VENDOR_FIELD)
    CUDA_CALLS(VENDOR_FIELD)
} Runtime;

typedef struct {
    const char *name;
    size_t offset; // in a Runtime
} Symbol;

// A GPU as its runtime describes it.
typedef struct {
    int handle;
    char name[96], chip[16], pci[16];
    char target[16]; // of the image that it needs; empty if there could be none
    uint64_t memory;
    bool integrated;
} DeviceFacts;

// An address, and its card as each runtime names one.
typedef struct {
    void *memory;
    int handle;
    void *context;
} Remote;

// What differs between HIP and CUDA. Functions that return an int return the runtime's code.
struct Vendor {
    const char *label;     // of its devices, before their number
    const char *library;   // for messages
    const char *install;   // how to get it
    const char *upgrade;   // how to get a newer one
    const Symbol *symbols; // ends with a NULL name; the first tells its library from the other's
    const char *const *visibility_variables;

    void (*list_places)(Buffer *paths); // best first, each ending with NUL
    void (*before_loading)(void);       // or NULL
    void *(*open_library)(const char *path, Buffer *cause);
    bool (*accept_version)(Runtime *runtime, int version);
    const char *(*code_name)(const Runtime *runtime, int code);
    int (*describe)(const Runtime *runtime, int ordinal, DeviceFacts *out);

    int (*open_context)(const Runtime *runtime, int handle, void **context);
    int (*make_current)(const Runtime *runtime, int handle, void *context);
    void (*close_context)(const Runtime *runtime, int handle); // or NULL
    int (*wait)(const Runtime *runtime, void *stream);
    int (*load_module)(const Runtime *runtime, const char *image, void **module, Buffer *log);
    int (*enable_peer)(const Runtime *runtime, int handle, void *context);
    int (*copy_between)(const Runtime *runtime, Remote to, Remote from, size_t bytes, void *stream);
};

extern const Vendor HIP_VENDOR, CUDA_VENDOR;

// HERON_GPU_LIBRARY, or NULL.
const char *runtime_override(void);

// Loads the override, or else the first of the vendor's places that can be opened, and notes each failure as a line in
// `attempts`. No second library is opened after one that is unfit, since the two would share their own libraries.
// An override that is another vendor's library fails with ERROR_NONE.
bool runtime_load(const Vendor *vendor, Runtime *out, Buffer *attempts, Error *err);

// True for a code of 0. Otherwise the error is "<what> failed: <code>", and its remedy if there is one.
bool runtime_check(const Runtime *runtime, int code, const char *what, Error *err);
