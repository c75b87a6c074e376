// Chooses among the kernel sets by what the processor has.
#include <string.h>

#include "base/buffer.h"
#include "device/cpu/kernels.h"

// Each level needs all that the ones before it need.
static const struct {
    const char *name;
    void (*add)(CpuKernels *kernels);
} LEVELS[] = {
    {"portable", kernels_add_portable},
#if defined(__x86_64__)
    {"avx2", kernels_add_avx2},
    {"avx512", kernels_add_avx512},
    {"avx512-vnni", kernels_add_avx512_vnni},
    {"avx512-vnni-bf16", kernels_add_avx512_bf16},
#endif
};

static int supported_levels(void) {
#if defined(__x86_64__)
    // Every processor with AVX2 and FMA has F16C, which not every compiler can ask about.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return 2;
    if (!__builtin_cpu_supports("avx512vnni"))
        return 3;
    if (!__builtin_cpu_supports("avx512bf16"))
        return 4;
#endif
    return COUNT_OF(LEVELS);
}

const char *cpu_kernels_name(int index) {
    return index < supported_levels() ? LEVELS[index].name : NULL;
}

bool cpu_kernels_select(const char *name, CpuKernels *out, Error *err) {
    const int levels = supported_levels();
    const char *wanted = name && *name ? name : LEVELS[levels - 1].name;
    for (int level = 0; level < levels; level++) {
        LEVELS[level].add(out);
        out->name = LEVELS[level].name;
        if (strcmp(wanted, out->name) == 0)
            return true;
    }
    Buffer names = {0};
    for (int level = 0; level < levels; level++)
        buffer_printf(&names, "%s%s", level ? ", " : "", LEVELS[level].name);
    error_set(err, ERROR_INVALID, "this processor has no kernels named '%s'; it runs %s", wanted,
              buffer_string(&names));
    buffer_free(&names);
    return false;
}
