// The flags that the memory plan depends on.
#pragma once

#include <limits.h>

#include "base/pool.h"
#include "cli/flags/override_flags.h"
#include "cli/flags/speculation_flags.h"

#define SERVER_ENGINE_DEFAULTS \
    ((EngineOptions){.speculation.types = SPECULATE_AUTO, .host_cache_mib = -1, .holds_requests = true})

#define THREADS_HELP "threads to compute with (default: one for each physical core, within the cgroup's CPU quota)"

// Rows for a command's table of flags.
// clang-format off
#define DEVICE_FLAGS(engine)                                                                                           \
    {"-dev, --device", "NAMES", "the GPUs to use, as --list-devices names them, or none (default: the best, and "      \
     "any others of its kind)",                                                                                        \
     FLAG_CUSTOM, &(engine), .parse = engine_flags_parse_device},                                                      \
    {"--list-devices", NULL, "show the GPUs and the processor, and exit",                                              \
     FLAG_CUSTOM, .parse = engine_flags_list_devices},                                                                 \
    {"--cpu", NULL, "use no GPU", FLAG_SWITCH, .value = &(engine).cpu_only},                                           \
    {"-ngl, --n-gpu-layers, --gpu-layers", "N", "layers on the GPU; the first ones stay on the CPU (default: all)",    \
     FLAG_CUSTOM, &(engine), .parse = engine_flags_parse_gpu_layers},                                                  \
    {"-cmoe, --cpu-moe", NULL, "keep a mixture's routed experts on the CPU, and all else on the GPU",                  \
     FLAG_CUSTOM, &(engine), .parse = engine_flags_parse_cpu_experts},                                                 \
    {"-ncmoe, --n-cpu-moe", "N", "keep the experts of the first N layers on the CPU (default: 0)",                     \
     FLAG_INT, &(engine).cpu_expert_layers, 0, INT_MAX, NULL},                                                         \
    {"-sm, --split-mode", "MODE", "how several GPUs share a model: layer, tensor (or row) or none (default: layer)",   \
     FLAG_CUSTOM, &(engine).split, .parse = engine_flags_parse_split_mode},                                            \
    {"-ts, --tensor-split", "N,N", "each GPU's share, in proportion (default: by its memory, or equal for tensor)",    \
     FLAG_CUSTOM, &(engine).split, .parse = engine_flags_parse_shares},                                                \
    {"-mg, --main-gpu", "N", "the GPU, counted from 0, with the output head and the drafter (default: the last)",      \
     FLAG_CUSTOM, &(engine).split, .parse = engine_flags_parse_main_gpu},                                              \
    {"--peer-copies", NULL, "let GPUs copy straight from each other, and not through host memory",                     \
     FLAG_SWITCH, .value = &(engine).split.peer_copies},                                                               \
    {"--fold-weights", NULL, "read prompts faster on a GPU, by rounding K-type weights to 8 bits as they are used",    \
     FLAG_SWITCH, .value = &(engine).folds_weights},                                                                   \
    {"-t, --threads", "N", THREADS_HELP,                                                                               \
     FLAG_INT, &(engine).threads, -1, MAX_THREADS, NULL}

#define ENGINE_FLAGS(engine, overrides)                                                                                \
    {"-c, --ctx-size", "N", "a request's tokens of prompt and reply (default: as many as fit, up to the model's; "     \
     "'run' stops at 32768)", FLAG_INT, &(engine).context, 0, MAX_CONTEXT, NULL},                                      \
    DEVICE_FLAGS(engine),                                                                                              \
    {"--memory", "MIB", "the most memory to plan for: on each GPU, if any is used (default: what is free)",            \
     FLAG_INT, &(engine).memory_mib, 0, INT_MAX, NULL},                                                                \
    {"--cache-dir", "FOLDER", "keep the prompt cache on disk too, so that it survives a restart",                      \
     FLAG_TEXT, .value = &(engine).cache_folder},                                                                      \
    {"--cache-disk", "MIB", "the most that it may take there (default: 16384)",                                        \
     FLAG_INT, &(engine).disk_cache_mib, 1, INT_MAX, NULL},                                                            \
    SPECULATION_FLAGS((engine).speculation),                                                                           \
    OVERRIDE_FLAGS(overrides)

#define SERVER_ENGINE_FLAGS(engine)                                                                                    \
    {"-np, --parallel", "N", "requests that run at once; the rest wait (default: 16, if their state fits)",            \
     FLAG_INT, &(engine).parallel, -1, MAX_PARALLEL, NULL},                                                            \
    {"-cram, --cache-ram", "MIB", "host memory for cached prompts that leave the pool (default: -1, a share of what "  \
     "is left, up to 8192)", FLAG_INT, &(engine).host_cache_mib, -1, INT_MAX, NULL}
// clang-format on

// `value` is the whole EngineOptions, or for the list of devices nothing.
bool engine_flags_parse_device(const char *text, void *value, Error *err);
bool engine_flags_parse_gpu_layers(const char *text, void *value, Error *err);
bool engine_flags_parse_cpu_experts(const char *text, void *value, Error *err);
bool engine_flags_list_devices(const char *text, void *value, Error *err);

// `value` is the SplitOptions.
bool engine_flags_parse_split_mode(const char *text, void *value, Error *err);
bool engine_flags_parse_shares(const char *text, void *value, Error *err);
bool engine_flags_parse_main_gpu(const char *text, void *value, Error *err);

void engine_options_from_environment(EngineOptions *options);
