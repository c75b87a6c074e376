// Chooses among the kernel sets by what the processor has.
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/buffer.h"
#include "device/cpu/kernels.h"

#if defined(__x86_64__)
// Every processor with AVX2 and FMA has F16C, which not every compiler can ask about.
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

// Not every compiler can ask about AVX-VNNI, so this reads CPUID itself.
static bool has_avx2_vnni(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_avx512_bf16(void) {
    return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16");
}
#endif

typedef struct {
    const char *name;
    void (*add)(CpuKernels *kernels);
    bool (*runs_here)(void); // NULL if anywhere
} KernelSet;

// Slowest first.
static const KernelSet SETS[] = {
    {"portable", kernels_add_portable, NULL},
#if defined(__x86_64__)
    {"avx2", kernels_add_avx2, has_avx2},
    {"avx2-vnni", kernels_add_avx2_vnni, has_avx2_vnni},
    {"avx512", kernels_add_avx512, has_avx512},
    {"avx512-vnni", kernels_add_avx512_vnni, has_avx512_vnni},
    {"avx512-vnni-bf16", kernels_add_avx512_bf16, has_avx512_bf16},
#endif
};

// Lists the sets that this processor runs, and returns how many there are.
static int supported_sets(const KernelSet *out[COUNT_OF(SETS)]) {
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(SETS); i++)
        if (!SETS[i].runs_here || SETS[i].runs_here())
            out[count++] = &SETS[i];
    return count;
}

const char *cpu_kernels_name(int index) {
    const KernelSet *sets[COUNT_OF(SETS)];
    return index < supported_sets(sets) ? sets[index]->name : NULL;
}

bool cpu_kernels_select(const char *name, CpuKernels *out, Error *err) {
    const KernelSet *sets[COUNT_OF(SETS)];
    const int count = supported_sets(sets);
    for (int i = 0; i < count; i++) {
        sets[i]->add(out);
        out->name = sets[i]->name;
        if (name && *name ? strcmp(name, out->name) == 0 : i == count - 1)
            return true;
    }
    Buffer names = {0};
    for (int i = 0; i < count; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", sets[i]->name);
    error_set(err, ERROR_INVALID, "this processor has no kernels named '%s'; it runs %s", name, buffer_string(&names));
    buffer_free(&names);
    return false;
}
