#include "cli/engine_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "device/cpu/kernels.h"
#include "device/gpu/choose.h"

bool engine_flags_parse_device(const char *text, void *value, Error *err) {
    EngineOptions *options = value;
    if (strchr(text, ','))
        return FAIL(err, ERROR_UNSUPPORTED, "heron runs on one GPU at a time, not '%s'", text);
    options->cpu_only = strcasecmp(text, "none") == 0 || strcasecmp(text, "cpu") == 0;
    options->device = text;
    return true;
}

bool engine_flags_parse_gpu_layers(const char *text, void *value, Error *err) {
    EngineOptions *options = value;
    char *end;
    const long layers = strtol(text, &end, 10);
    const bool is_word = strcmp(text, "all") == 0 || strcmp(text, "auto") == 0;
    if (!is_word && (end == text || *end))
        return FAIL(err, ERROR_INVALID, "expected a number, all or auto, not '%s'", text);
    options->gpu_layers = is_word || layers < 0 ? MAX_LAYERS : (int)MIN(layers, MAX_LAYERS);
    options->cpu_only |= options->gpu_layers == 0;
    return true;
}

bool engine_flags_list_devices(const char *text, void *value, Error *err) {
    (void)text, (void)value, (void)err;
    Buffer gpus = {0};
    CpuKernels kernels;
    gpu_list(&gpus);
    printf("%sCPU: %d cores, %s kernels\n", buffer_string(&gpus), physical_core_count(),
           cpu_kernels_select(NULL, &kernels, err) ? kernels.name : "no");
    buffer_free(&gpus);
    exit(0);
}

static bool is_set(const char *name) {
    const char *value = getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}

static long number_in(const char *name) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 0) : 0;
}

// Crane's switches and rocBLAS's hold under every name, each with the values that its owner takes.
void engine_options_from_environment(EngineOptions *options) {
    enum { CRANE_WINDOW = 64, ROCBLAS_PROFILE_BIT = 4 };
    const long every = number_in("CRANE_PROF_EVERY");
    const char *crane_portable = getenv("CRANE_GDN_PORTABLE");
    options->kernels = getenv("HERON_KERNELS");
    options->profile.times_ops = is_set("HERON_PROF");
    options->profile.counts_shapes = number_in("ROCBLAS_LAYER") & ROCBLAS_PROFILE_BIT;
    if (is_set("CRANE_PROF"))
        options->profile.crane_window = every > 0 ? (int)MIN(every, 1 << 20) : CRANE_WINDOW;
    options->selects_on_host = is_set("HERON_TOPK_HOST") || number_in("CRANE_TOPK_HOST") == 1;
    options->unfused_gdn = is_set("HERON_GDN_PORTABLE") || (crane_portable && *crane_portable);
}
