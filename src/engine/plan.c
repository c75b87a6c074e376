#include "engine/plan.h"

#include <stdio.h>

#include "base/system_memory.h"
#include "base/units.h"
#include "engine/cache/cache.h"

enum {
    MIB = 1 << 20,
    PROGRAM_BYTES = 96 * MIB,  // code, libraries, stacks, the tokenizer and ordinary requests
    MAX_HOST_CACHE_MIB = 8192, // unless more is asked for
    MIN_CONTEXT = 512,         // likewise less
    SPARE_SLOTS = 2,           // a sequence may read one snapshot and save another in one step
    SLOTS_PER_SEQUENCE = 4,    // its own, and snapshots where its last turn opened, called a tool and ended
    MIN_SLOTS_WANTED = 8,
};

MemoryBudget memory_budget(const EngineOptions *options) {
    MemoryBudget budget = {.shared = !options->memory_mib};
    const uint64_t available = system_memory_available("", &budget.limited_by);
    const uint64_t asked = (uint64_t)options->memory_mib * MIB;
    budget.bytes = MIN(available - available / 16, INT64_MAX / 4); // the kernel and the page cache need some
    if (asked && asked <= available)
        budget = (MemoryBudget){asked, "--memory", false};
    return budget;
}

ModelLimits plan_limits(const MemoryPlan *plan) {
    return (ModelLimits){plan->context, plan->device_blocks[BLOCK_PAGE], plan->device_blocks[BLOCK_SLOT],
                         plan->parallel};
}

static uint64_t bytes_of(const MemoryPlan *plan, const int *blocks, BlockKind kind) {
    return (uint64_t)blocks[kind] * plan->sizes.block_bytes[kind];
}

static uint64_t host_cache_bytes(const MemoryPlan *plan) {
    return bytes_of(plan, plan->host_blocks, BLOCK_PAGE) + bytes_of(plan, plan->host_blocks, BLOCK_SLOT);
}

uint64_t plan_total(const MemoryPlan *plan) {
    return plan->sizes.weights + plan->working + bytes_of(plan, plan->device_blocks, BLOCK_PAGE) +
           bytes_of(plan, plan->device_blocks, BLOCK_SLOT) + host_cache_bytes(plan);
}

static void count_working(MemoryPlan *plan, const EngineOptions *options) {
    plan->working = PROGRAM_BYTES + plan->sizes.scratch + sizeof(Page) * plan->device_blocks[BLOCK_PAGE] +
                    (uint64_t)plan->parallel * plan->context * 2 * sizeof(int32_t);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        plan->working +=
            shelf_overhead_bytes(plan->sizes.block_bytes[kind], plan->host_blocks[kind], options->cache_folder);
}

static int64_t bytes_left(MemoryPlan *plan, const EngineOptions *options) {
    count_working(plan, options);
    return (int64_t)plan->budget.bytes - (int64_t)plan_total(plan);
}

// Adds up to `wanted` blocks within `bytes`. Each is charged a little for its place in an index.
static void add_blocks(const MemoryPlan *plan, int *blocks, BlockKind kind, int64_t wanted, int64_t bytes) {
    const int64_t each = (int64_t)plan->sizes.block_bytes[kind];
    if (each)
        blocks[kind] += (int)MAX(0, MIN(wanted, bytes / (each + (int64_t)sizeof(Page))));
}

static void add_host_cache(MemoryPlan *plan, int64_t bytes) {
    add_blocks(plan, plan->host_blocks, BLOCK_SLOT, MAX_TIER_BLOCKS, bytes / 2);
    add_blocks(plan, plan->host_blocks, BLOCK_PAGE, MAX_TIER_BLOCKS, bytes - (int64_t)host_cache_bytes(plan));
}

// The least that runs: one window of pages, and one more to copy into.
static MemoryPlan least_plan(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, int context) {
    MemoryPlan plan = {.context = context, .parallel = options->parallel > 0 ? options->parallel : DEFAULT_PARALLEL};
    const ModelLimits limits = plan_limits(&plan);
    plan.sizes = model_measure(checkpoint, device, &limits);
    plan.device_blocks[BLOCK_PAGE] = DIVIDE_UP(context, PAGE_TOKENS) + 1;
    if (plan.sizes.block_bytes[BLOCK_SLOT])
        plan.device_blocks[BLOCK_SLOT] = MAX(options->parallel, 1) + SPARE_SLOTS;
    add_host_cache(&plan, (int64_t)MAX(0, options->host_cache_mib) * MIB);
    count_working(&plan, options);
    return plan;
}

static int slots_lacking(const MemoryPlan *plan) {
    return MAX(MIN_SLOTS_WANTED, SLOTS_PER_SEQUENCE * plan->parallel) - plan->device_blocks[BLOCK_SLOT];
}

// Up to `limit`; 0 if not even a page fits.
static int largest_context(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, int limit,
                           uint64_t bytes) {
    int fitting = 0;
    for (int step = MAX_CONTEXT; step >= PAGE_TOKENS; step /= 2) {
        const MemoryPlan plan = least_plan(checkpoint, device, options, MIN(limit, fitting + step));
        if (plan_total(&plan) <= bytes)
            fitting = plan.context;
    }
    return fitting;
}

// A window that took every byte would leave a model with GDN layers no snapshots, so they get up to a quarter.
static int default_context(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, uint64_t bytes) {
    const int trained = checkpoint->config.trained_context;
    const int limit = options->context_ceiling ? MIN(options->context_ceiling, trained) : trained;
    const MemoryPlan least = least_plan(checkpoint, device, options, MIN(limit, MIN_CONTEXT));
    if (plan_total(&least) > bytes)
        return least.context;
    const uint64_t for_slots =
        MIN((bytes - plan_total(&least)) / 4, slots_lacking(&least) * least.sizes.block_bytes[BLOCK_SLOT]);
    return MAX(least.context, largest_context(checkpoint, device, options, limit, bytes - for_slots));
}

static bool refuse(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, const MemoryPlan *plan,
                   Error *err) {
    EngineOptions modest = *options;
    modest.parallel = 1;
    modest.host_cache_mib = 0;
    const int as_asked = largest_context(checkpoint, device, options, plan->context, plan->budget.bytes);
    const int at_best = largest_context(checkpoint, device, &modest, plan->context, plan->budget.bytes);
    const MemoryPlan least = least_plan(checkpoint, device, &modest, MIN(plan->context, MIN_CONTEXT));
    char advice[200];
    if (as_asked >= MIN(at_best, MIN_CONTEXT) && as_asked)
        snprintf(advice, sizeof advice, "--ctx-size %d would fit", as_asked);
    else if (at_best)
        snprintf(advice, sizeof advice, "--ctx-size %d --parallel 1 --cache-ram 0 would fit", at_best);
    else
        snprintf(
            advice, sizeof advice, "the weights take %s; a model whose weights take up to %s would fit",
            size_text(plan->sizes.weights).text,
            size_text(plan->budget.bytes - MIN(plan->budget.bytes, plan_total(&least) - least.sizes.weights)).text);
    return FAIL(err, ERROR_MEMORY, "a context of %d tokens needs %s, but %s allows %s: %s", plan->context,
                size_text(plan_total(plan)).text, plan->budget.limited_by, size_text(plan->budget.bytes).text, advice);
}

bool plan_make(const Checkpoint *checkpoint, Device *device, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err) {
    const int context =
        options->context ? options->context : default_context(checkpoint, device, options, budget.bytes);
    if (context < 2 || context > MAX_CONTEXT)
        return FAIL(err, ERROR_INVALID, "a context must have from 2 to %d tokens, for a prompt and a reply",
                    MAX_CONTEXT);
    *plan = least_plan(checkpoint, device, options, context);
    plan->budget = budget;
    if (bytes_left(plan, options) < 0)
        return refuse(checkpoint, device, options, plan, err);

    // What is left goes to snapshots, then to windows for the other sequences, then to the host cache.
    add_blocks(plan, plan->device_blocks, BLOCK_SLOT, slots_lacking(plan), bytes_left(plan, options) / 2);
    if (options->parallel <= 0 && plan->device_blocks[BLOCK_SLOT])
        plan->parallel = MIN(plan->parallel, plan->device_blocks[BLOCK_SLOT] / 2);
    const int64_t for_others = budget.shared ? bytes_left(plan, options) / 2 : 0;
    const bool chooses_host = options->host_cache_mib < 0;
    add_blocks(plan, plan->device_blocks, BLOCK_PAGE,
               MIN((int64_t)(plan->parallel - 1) * plan->device_blocks[BLOCK_PAGE], MAX_CONTEXT / PAGE_TOKENS),
               (bytes_left(plan, options) - for_others) / 4 * (chooses_host ? 3 : 4));
    if (chooses_host)
        add_host_cache(plan, MIN(bytes_left(plan, options) - for_others - MIB, (int64_t)MAX_HOST_CACHE_MIB * MIB));
    count_working(plan, options);
    return true;
}

void plan_describe(const MemoryPlan *plan, Buffer *out) {
    const int *device = plan->device_blocks, *host = plan->host_blocks;
    buffer_printf(out, "%-14s%d tokens a request, and up to %d at once\n", "context", plan->context, plan->parallel);
    buffer_printf(out, "%-14s%s\n", "weights", size_text(plan->sizes.weights).text);
    buffer_printf(out, "%-14s%s: %d tokens of %s\n", "KV pool", size_text(bytes_of(plan, device, BLOCK_PAGE)).text,
                  device[BLOCK_PAGE] * PAGE_TOKENS, size_text(plan->sizes.block_bytes[BLOCK_PAGE] / PAGE_TOKENS).text);
    if (device[BLOCK_SLOT])
        buffer_printf(out, "%-14s%s: %d running states and snapshots of %s\n", "GDN state",
                      size_text(bytes_of(plan, device, BLOCK_SLOT)).text, device[BLOCK_SLOT],
                      size_text(plan->sizes.block_bytes[BLOCK_SLOT]).text);
    if (host_cache_bytes(plan)) {
        buffer_printf(out, "%-14s%s: %d tokens", "host cache", size_text(host_cache_bytes(plan)).text,
                      host[BLOCK_PAGE] * PAGE_TOKENS);
        buffer_printf(out, device[BLOCK_SLOT] ? " and %d snapshots\n" : "\n", host[BLOCK_SLOT]);
    }
    buffer_printf(out, "%-14s%s\n", "working", size_text(plan->working).text);
    buffer_printf(out, "%-14s%s at most, of the %s that %s allows\n", "total", size_text(plan_total(plan)).text,
                  size_text(plan->budget.bytes).text, plan->budget.limited_by);
}
