#include "cli/flags/engine_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system_cores.h"
#include "cli/compat/crane_variables.h"
#include "device/cpu/kernels.h"
#include "device/gpu/choose.h"

bool engine_flags_parse_device(const char *text, void *value, Error *err) {
    EngineOptions *options = value;
    (void)err;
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

bool engine_flags_parse_cpu_experts(const char *text, void *value, Error *err) {
    (void)text, (void)err;
    ((EngineOptions *)value)->cpu_expert_layers = MAX_LAYERS;
    return true;
}

bool engine_flags_parse_split_mode(const char *text, void *value, Error *err) {
    static const struct {
        const char *name;
        SplitMode mode;
    } MODES[] = {
        {"layer", SPLIT_BY_LAYER}, {"tensor", SPLIT_BY_TENSOR}, {"row", SPLIT_BY_TENSOR}, {"none", SPLIT_NONE}};
    for (size_t i = 0; i < COUNT_OF(MODES); i++)
        if (strcasecmp(text, MODES[i].name) == 0) {
            ((SplitOptions *)value)->mode = MODES[i].mode;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected layer, tensor, row or none, not '%s'", text);
}

bool engine_flags_parse_shares(const char *text, void *value, Error *err) {
    float *shares = memset(((SplitOptions *)value)->shares, 0, sizeof(float) * MAX_CARDS);
    const char *next = text;
    for (int card = 0; *next || card == 0; card++) {
        char *end;
        const float share = strtof(next, &end);
        if (end == next || !(share >= 0 && share <= 1e12f) || !strchr(",/ ", *end))
            return FAIL(err, ERROR_INVALID, "expected numbers from 0 up, such as 3,1, not '%s'", text);
        if (card < MAX_CARDS)
            shares[card] = share;
        else if (share > 0)
            return FAIL(err, ERROR_LIMIT, "'%s' is for more than the limit of %d cards", text, MAX_CARDS);
        next = end + strspn(end, ",/ ");
    }
    return true;
}

bool engine_flags_parse_main_gpu(const char *text, void *value, Error *err) {
    SplitOptions *split = value;
    char *end;
    const long card = strtol(text, &end, 10);
    if (end == text || *end || card < 0 || card >= MAX_CARDS)
        return FAIL(err, ERROR_INVALID, "expected a whole number from 0 to %d, not '%s'", MAX_CARDS - 1, text);
    split->has_main = true;
    split->main = (int)card;
    return true;
}

bool engine_flags_list_devices(const char *text, void *value, Error *err) {
    (void)text, (void)value, (void)err;
    Buffer gpus = {0};
    CpuKernels kernels;
    gpu_list(&gpus);
    printf("%sCPU: %d cores, %s kernels\n", buffer_string(&gpus), usable_core_count(),
           cpu_kernels_select(NULL, &kernels, err) ? kernels.name : "no");
    buffer_free(&gpus);
    exit(0);
}

static bool is_set(const char *name) {
    const char *value = getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}

void engine_options_from_environment(EngineOptions *options) {
    options->kernels = getenv("HERON_KERNELS");
    options->profile.times_ops = is_set("HERON_PROF");
    options->top_k_on_host = is_set("HERON_TOPK_HOST");
    options->unfused_gdn = is_set("HERON_GDN_PORTABLE");
    crane_apply_variables(options);
}
