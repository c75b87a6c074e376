#pragma once

#include "device/profile.h"
#include "device/step.h"

enum { DEFAULT_PARALLEL = 16, MAX_PARALLEL = MAX_STEP_SPANS, DEFAULT_DISK_CACHE_MIB = 16384 };

typedef enum {
    SPECULATE_AUTO = 1, // stands alone, and uses whatever drafter there is, as far as that pays
    SPECULATE_LOOKUP = 2,
    SPECULATE_MTP = 4, // at most one of the types that have weights may be named
    SPECULATE_DFLASH = 8,
    SPECULATE_DFLASH2 = 16,
    SPECULATE_SMALL_MODEL = 32,
} SpeculationType;

enum { SPECULATE_WITH_WEIGHTS = SPECULATE_MTP | SPECULATE_DFLASH | SPECULATE_DFLASH2 | SPECULATE_SMALL_MODEL };

enum { NO_DRAFTS = -1 };

typedef struct {
    unsigned types;               // of SpeculationType
    const char *draft_model;      // a path, or NULL
    int max_drafts;               // 0 for the default, or NO_DRAFTS
    const char *spare_drafter;    // the path of one that fits the model but was not asked for, so the plan may drop it
    const char *draft_repository; // -hfd, which the command line turns into `draft_model`
} SpeculationOptions;

typedef enum { SPLIT_BY_LAYER, SPLIT_BY_TENSOR, SPLIT_NONE } SplitMode;

// How several cards are used. Cards are counted in the order that they are named, or else listed.
typedef struct {
    SplitMode mode;
    float shares[MAX_CARDS]; // in proportion, with 0 to leave a card out; all 0 to let heron choose
    bool has_main;
    int main; // the card that has the output head and the drafter, or that works alone
    bool peer_copies;
} SplitOptions;

// Zeroed, these ask for the largest context that fits, draft nothing, and keep nothing beyond the device.
typedef struct {
    int context;         // each request's tokens, for prompt and reply; 0 for the largest that fits, up to the model's
    int context_ceiling; // if not 0, a further bound on the largest context
    int parallel;        // sequences that run at once; 0 or less for as many as fit, up to DEFAULT_PARALLEL
    int step_rows;       // the most in one step; 0 lets the plan choose. No result depends on it.
    int threads;         // 0 or less for usable_core_count()
    const char *kernels; // a CPU kernel set by name; NULL for the best that the machine runs

    const char *device; // GPUs by name, with commas between; NULL for the best and its like, if there are any
    SplitOptions split;
    bool cpu_only;
    int gpu_layers;        // how many of the model's last layers go on the GPUs; 0 for all
    bool folds_weights;    // on a GPU; this changes results slightly
    int cpu_expert_layers; // how many of the first layers leave their routed experts to the CPU

    SpeculationOptions speculation;

    // For measuring.
    ProfileSettings profile;
    bool top_k_on_host, unfused_gdn;

    int memory_mib;           // the most to plan for; 0 to go by what is free
    int host_cache_mib;       // for what leaves the device; negative for a share of what is left
    const char *cache_folder; // or NULL for no disk cache
    int disk_cache_mib;       // 0 for the default

    bool holds_requests; // plans memory for a server's requests and replies too
} EngineOptions;
