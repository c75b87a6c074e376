// The calls that HIP and CUDA have in common, which each library exports under its own names. They return the
// runtimes' codes, and explain a caller's mistake on standard error.
#pragma once

#include <stddef.h>

#include "fibers.h"
#include "settings.h"

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY = 209,
    NOT_FOUND = 500,
    OUT_OF_RESOURCES = 701,
    ALREADY_PEERS = 704,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

// Each library defines this.
void vendor_settings(Settings *settings);

// For the calls that differ.
const PretendCard *card_at(int ordinal); // NULL if there is none
int make_current(int ordinal);
int set_wait_flags(int ordinal, unsigned flags);
int call_enable_peer(int peer, unsigned flags);
int call_copy_between(void *to, int to_card, const void *from, int from_card, size_t bytes, void *stream);
int current_card(void);
int reported_version(int usual);
const char *code_name(int code);

// X(name, parameters, arguments, HIP's symbol, CUDA's symbol)
// clang-format off
#define COMMON_CALLS(X) \
    X(initialise, (unsigned flags), (flags), hipInit, cuInit) \
    X(count_cards, (int *count), (count), hipGetDeviceCount, cuDeviceGetCount) \
    X(pci_address, (char *out, int size, int ordinal), (out, size, ordinal), hipDeviceGetPCIBusId, \
      cuDeviceGetPCIBusId) \
    X(memory_info, (size_t *available, size_t *total), (available, total), hipMemGetInfo, cuMemGetInfo_v2) \
    X(allocate, (void **out, size_t bytes), (out, bytes), hipMalloc, cuMemAlloc_v2) \
    X(release, (void *memory), (memory), hipFree, cuMemFree_v2) \
    X(allocate_pinned, (void **out, size_t bytes, unsigned flags), (out, bytes, flags), hipHostMalloc, cuMemHostAlloc) \
    X(release_pinned, (void *memory), (memory), hipHostFree, cuMemFreeHost) \
    X(create_stream, (void **out, unsigned flags), (out, flags), hipStreamCreateWithFlags, cuStreamCreate) \
    X(destroy_stream, (void *stream), (stream), hipStreamDestroy, cuStreamDestroy_v2) \
    X(wait_for, (void *stream), (stream), hipStreamSynchronize, cuStreamSynchronize) \
    X(copy_to_device, (void *to, const void *from, size_t bytes, void *stream), (to, from, bytes, stream), \
      hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2) \
    X(copy_to_host, (void *to, const void *from, size_t bytes, void *stream), (to, from, bytes, stream), \
      hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2) \
    X(copy_within, (void *to, const void *from, size_t bytes, void *stream), (to, from, bytes, stream), \
      hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2) \
    X(create_event, (void **out, unsigned flags), (out, flags), hipEventCreateWithFlags, cuEventCreate) \
    X(destroy_event, (void *event), (event), hipEventDestroy, cuEventDestroy_v2) \
    X(record_event, (void *event, void *stream), (event, stream), hipEventRecord, cuEventRecord) \
    X(await_event, (void *stream, void *event, unsigned flags), (stream, event, flags), hipStreamWaitEvent, \
      cuStreamWaitEvent) \
    X(can_reach_peer, (int *possible, int ordinal, int peer), (possible, ordinal, peer), hipDeviceCanAccessPeer, \
      cuDeviceCanAccessPeer) \
    X(load_module, (void **out, const void *image), (out, image), hipModuleLoadData, cuModuleLoadData) \
    X(unload_module, (void *module), (module), hipModuleUnload, cuModuleUnload) \
    X(find_kernel, (void **out, void *module, const char *name), (out, module, name), hipModuleGetFunction, \
      cuModuleGetFunction) \
    X(launch, (void *kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y, \
               unsigned threads_z, unsigned shared_bytes, void *stream, void **parameters, void **extra), \
      (kernel, x, y, z, threads, threads_y, threads_z, shared_bytes, stream, parameters, extra), \
      hipModuleLaunchKernel, cuLaunchKernel) \
    X(begin_capture, (void *stream, int mode), (stream, mode), hipStreamBeginCapture, cuStreamBeginCapture_v2) \
    X(end_capture, (void *stream, void **out), (stream, out), hipStreamEndCapture, cuStreamEndCapture) \
    X(instantiate, (void **out, void *recording, unsigned long long flags), (out, recording, flags), \
      hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags) \
    X(destroy_recording, (void *recording), (recording), hipGraphDestroy, cuGraphDestroy) \
    X(launch_graph, (void *graph, void *stream), (graph, stream), hipGraphLaunch, cuGraphLaunch) \
    X(destroy_graph, (void *graph), (graph), hipGraphExecDestroy, cuGraphExecDestroy)
// clang-format on

#define DECLARE_CALL(name, parameters, arguments, hip, cuda) int call_##name parameters;
COMMON_CALLS(DECLARE_CALL)

// Calls hold one lock, since all cards share the fibers. `unlock_calls` passes the code on.
void lock_calls(void);
int unlock_calls(int code);

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations
#define EXPORT(declaration)                             \
    __attribute__((visibility("default"))) declaration; \
    declaration

#define EXPORT_CALL(symbol, name, parameters, arguments) \
    EXPORT(int symbol parameters) {                      \
        lock_calls();                                    \
        return unlock_calls(call_##name arguments);      \
    }
// NOLINTEND(bugprone-macro-parentheses)
