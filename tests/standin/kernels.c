#include "kernels.h"

// gcc gives false alarms about vectors that are written an element at a time. clang checks the same code.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "device/gpu/kernels/all.c" // NOLINT(bugprone-suspicious-include)

extern uint8_t shared_start[] __asm__("__start_" SHARED_SECTION), shared_stop[] __asm__("__stop_" SHARED_SECTION);

#define DEFINE_ENTRY(name, Arguments, threads)        \
    static void enter_##name(const void *arguments) { \
        name(*(const Arguments *)arguments);          \
    }
GPU_KERNELS(DEFINE_ENTRY)

#define LIST_KERNEL(name, Arguments, threads) \
    {#name, enter_##name, sizeof(Arguments), threads, shared_start, shared_stop, 0},
HostKernel host_kernels[] = {GPU_KERNELS(LIST_KERNEL){0}};
