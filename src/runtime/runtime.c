#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/system_cores.h"

struct Runtime {
    Hardware hardware;
    Turns turns;
    int memory_mib;

    pthread_mutex_t loading;            // is held for the whole of a load, and guards `total`
    MemoryBudget total;                 // as it was measured when no engine was open
    _Atomic uint64_t planned[MEMORIES]; // by the open engines; an engine may close during another's load

    // Guarded by `registry`.
    int references;
    Buffer choice; // describes the hardware options, if the runtime may be shared
    LIST_ENTRY(Runtime) link;
};

static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Runtime) shared_runtimes;

static void runtime_free(Runtime *runtime) {
    hardware_close(&runtime->hardware);
    buffer_free(&runtime->choice);
    free(runtime);
}

Runtime *runtime_open(const EngineOptions *options, Error *err) {
    Runtime *runtime = malloc(sizeof *runtime);
    if (!runtime) {
        error_out_of_memory(err);
        return NULL;
    }
    *runtime = (Runtime){.turns = TURNS_INITIALIZER,
                         .memory_mib = options->memory_mib,
                         .loading = PTHREAD_MUTEX_INITIALIZER,
                         .references = 1};
    if (hardware_open(&runtime->hardware, options, err))
        return runtime;
    runtime_free(runtime);
    return NULL;
}

// Equal for options that choose the same hardware.
static Buffer describe_choice(const EngineOptions *options) {
    const SplitOptions *split = &options->split;
    Buffer out = {0};
    buffer_printf(&out, "%d threads of %s, %d MiB, on %s, split %d %d %d",
                  options->threads > 0 ? options->threads : usable_core_count(), options->kernels ?: "the best",
                  options->memory_mib, options->cpu_only ? "the CPU" : options->device ?: "the best", split->mode,
                  split->has_main ? split->main : -1, split->peer_copies);
    for (int card = 0; card < MAX_CARDS; card++)
        buffer_printf(&out, " %a", split->shares[card]);
    return out;
}

Runtime *runtime_share(const EngineOptions *options, Error *err) {
    Buffer choice = describe_choice(options);
    if (choice.failed) {
        buffer_free(&choice);
        error_out_of_memory(err);
        return NULL;
    }
    pthread_mutex_lock(&registry);
    Runtime *runtime = LIST_FIRST(&shared_runtimes);
    while (runtime && strcmp(buffer_string(&runtime->choice), buffer_string(&choice)) != 0)
        runtime = LIST_NEXT(runtime, link);
    if (runtime)
        runtime->references++;
    else
        runtime = runtime_open(options, err);
    if (runtime && !runtime->choice.length) {
        runtime->choice = choice;
        choice = (Buffer){0};
        LIST_INSERT_HEAD(&shared_runtimes, runtime, link);
    }
    pthread_mutex_unlock(&registry);
    buffer_free(&choice);
    return runtime;
}

void runtime_release(Runtime *runtime) {
    if (!runtime)
        return;
    pthread_mutex_lock(&registry);
    const bool is_last = --runtime->references == 0;
    if (is_last && runtime->choice.length)
        LIST_REMOVE(runtime, link);
    pthread_mutex_unlock(&registry);
    if (is_last)
        runtime_free(runtime);
}

// Free memory alone would mislead, since an engine takes most of its plan only as its pools fill. The ledger alone
// would miss what other programs have taken since it was opened.
static MemoryBudget budget_left(Runtime *runtime) {
    const Hardware *hardware = &runtime->hardware;
    if (!runtime->planned[MEMORY_HOST]) {
        runtime->total = memory_budget(runtime->memory_mib, hardware->cards, hardware->card_count);
        return runtime->total;
    }
    MemoryBudget left = runtime->total;
    for (int memory = 0; memory <= hardware->card_count; memory++) {
        const uint64_t planned = runtime->planned[memory];
        left.bytes[memory] -= MIN(left.bytes[memory], planned);
        left.own_bytes[memory] -= MIN(left.own_bytes[memory], planned);
        left.limited_by[memory] = "the memory that other models leave";
    }
    const MemoryBudget now = memory_budget(0, NULL, 0);
    if (now.bytes[MEMORY_HOST] < left.bytes[MEMORY_HOST]) {
        left.bytes[MEMORY_HOST] = now.bytes[MEMORY_HOST];
        left.limited_by[MEMORY_HOST] = now.limited_by[MEMORY_HOST];
    }
    return left;
}

Engine *runtime_open_engine(Runtime *runtime, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    pthread_mutex_lock(&runtime->loading);
    const Allowance allowance = {&runtime->hardware, &runtime->turns, budget_left(runtime)};
    Engine *engine = engine_open(checkpoint, options, &allowance, err);
    for (int memory = 0; engine && memory <= engine_info(engine)->plan.cards; memory++)
        runtime->planned[memory] += plan_total(&engine_info(engine)->plan, memory);
    pthread_mutex_unlock(&runtime->loading);
    pthread_mutex_lock(&registry);
    runtime->references += engine != NULL;
    pthread_mutex_unlock(&registry);
    return engine;
}

void runtime_close_engine(Runtime *runtime, Engine *engine) {
    if (!engine)
        return;
    const MemoryPlan plan = engine_info(engine)->plan;
    engine_close(engine);
    for (int memory = plan.cards; memory >= 0; memory--)
        runtime->planned[memory] -= plan_total(&plan, memory);
    runtime_release(runtime);
}
