#include "support/kernel_sets.h"

#include <stdlib.h>

void emulated_add_avx2(CpuKernels *kernels);
void emulated_add_avx2_vnni(CpuKernels *kernels);
void emulated_add_avx512(CpuKernels *kernels);
void emulated_add_avx512_vnni(CpuKernels *kernels);
void emulated_add_avx512_bf16(CpuKernels *kernels);

static const struct {
    const char *name;
    void (*add)(CpuKernels *kernels);
} EMULATED[] = {
    {"emulated-avx2", emulated_add_avx2},
    {"emulated-avx2-vnni", emulated_add_avx2_vnni},
    {"emulated-avx512", emulated_add_avx512},
    {"emulated-avx512-vnni", emulated_add_avx512_vnni},
    {"emulated-avx512-vnni-bf16", emulated_add_avx512_bf16},
};

bool kernel_set(int index, CpuKernels *out) {
    int native = 0;
    while (cpu_kernels_name(native))
        native++;
    Error err;
    if (index < native)
        return cpu_kernels_select(cpu_kernels_name(index), out, &err);
    if (index - native >= (int)COUNT_OF(EMULATED) || getenv("HERON_TEST_NATIVE"))
        return false;
    for (int level = 0; level <= index - native; level++)
        EMULATED[level].add(out);
    out->name = EMULATED[index - native].name;
    return true;
}
