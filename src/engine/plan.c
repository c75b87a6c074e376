#include "engine/plan.h"

#include <stdio.h>

#include "base/system_memory.h"
#include "base/units.h"
#include "engine/cache/cache.h"
#include "format/drafter.h"

enum {
    MIB = 1 << 20,
    PROGRAM_BYTES = 96 * MIB,      // code, libraries, stacks, the tokenizer and ordinary requests
    GPU_RUNTIME_BYTES = 512 * MIB, // on the host: the vendor's libraries, and pinned buffers
    GPU_PAGE_BYTES = 2 * MIB,      // that a driver rounds each layer's blocks and the activations up to
    MAX_HOST_CACHE_MIB = 8192,     // unless more is asked for
    MIN_CONTEXT = 512,             // likewise less
    SPARE_SLOTS = 2,               // a sequence may read one snapshot and save another in one step
    SLOTS_PER_SEQUENCE = 4,        // its own, and snapshots where its last turn opened, called a tool and ended
    MIN_SLOTS_WANTED = 8,
};

MemoryBudget memory_budget(const EngineOptions *options, const GpuInfo *gpu) {
    MemoryBudget budget = {.shared = true};
    const uint64_t available = MIN(system_memory_available("", &budget.limited_by[MEMORY_HOST]), INT64_MAX / 4);
    budget.bytes[MEMORY_HOST] = available - available / 16; // the kernel and the page cache need some
    if (gpu) {
        budget.bytes[MEMORY_GPU] = gpu->usable_bytes;
        budget.limited_by[MEMORY_GPU] = gpu->limited_by;
        budget.gpu_own_bytes = gpu->own_bytes;
    }
    const MemoryKind main = gpu ? MEMORY_GPU : MEMORY_HOST;
    const uint64_t asked = (uint64_t)options->memory_mib * MIB;
    if (asked && asked <= (gpu ? gpu->usable_bytes : available)) {
        budget.bytes[main] = asked;
        budget.limited_by[main] = "--memory";
        budget.shared = gpu && asked <= gpu->own_bytes;
    }
    return budget;
}

ModelLimits plan_limits(const MemoryPlan *plan) {
    return (ModelLimits){plan->context,
                         plan->device_blocks[BLOCK_PAGE],
                         plan->device_blocks[BLOCK_SLOT],
                         plan->parallel + plan->speculation.rows,
                         plan->speculation.sequences,
                         speculation_drafts(&plan->speculation)};
}

size_t plan_block_bytes(const MemoryPlan *plan, BlockKind kind) {
    return plan->sizes[MEMORY_HOST].block_bytes[kind] + plan->sizes[MEMORY_GPU].block_bytes[kind];
}

static uint64_t host_cache_bytes(const MemoryPlan *plan) {
    return plan->host_blocks[BLOCK_PAGE] * plan_block_bytes(plan, BLOCK_PAGE) +
           plan->host_blocks[BLOCK_SLOT] * plan_block_bytes(plan, BLOCK_SLOT);
}

// The program itself, and the cache's indexes.
static uint64_t overhead_bytes(const MemoryPlan *plan) {
    uint64_t bytes = PROGRAM_BYTES + (plan->gpu_layers ? GPU_RUNTIME_BYTES : 0) +
                     sizeof(Page) * plan->device_blocks[BLOCK_PAGE] +
                     (uint64_t)plan->parallel * plan->context * 2 * sizeof(int32_t);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += shelf_overhead_bytes(plan_block_bytes(plan, kind), plan->host_blocks[kind], plan->has_disk);
    return bytes;
}

static uint64_t model_bytes(const MemoryPlan *plan, MemoryKind memory) {
    const ModelSizes *sizes = &plan->sizes[memory];
    return sizes->weights + sizes->scratch + plan->device_blocks[BLOCK_PAGE] * sizes->block_bytes[BLOCK_PAGE] +
           plan->device_blocks[BLOCK_SLOT] * sizes->block_bytes[BLOCK_SLOT];
}

uint64_t plan_total(const MemoryPlan *plan, MemoryKind memory) {
    const uint64_t on_gpu = model_bytes(plan, MEMORY_GPU), borrowed = on_gpu - MIN(on_gpu, plan->budget.gpu_own_bytes);
    return memory == MEMORY_GPU ? on_gpu
                                : model_bytes(plan, memory) + overhead_bytes(plan) + host_cache_bytes(plan) + borrowed;
}

typedef struct {
    uint64_t bytes[MEMORIES];
} Ceiling;

static Ceiling whole_budget(const MemoryBudget *budget) {
    return (Ceiling){{budget->bytes[MEMORY_HOST], budget->bytes[MEMORY_GPU]}};
}

static bool fits(const MemoryPlan *plan, Ceiling ceiling) {
    return plan_total(plan, MEMORY_HOST) <= ceiling.bytes[MEMORY_HOST] &&
           plan_total(plan, MEMORY_GPU) <= ceiling.bytes[MEMORY_GPU];
}

// That lets a plan which fits take a share of the room that it has left.
static Ceiling share_of(const MemoryPlan *plan, Ceiling ceiling, double share) {
    for (MemoryKind memory = 0; memory < MEMORIES; memory++)
        ceiling.bytes[memory] -= (uint64_t)((1 - share) * (double)(ceiling.bytes[memory] - plan_total(plan, memory)));
    return ceiling;
}

// Adds as many as fit, up to `wanted`, to one of the plan's counts.
static void grow(MemoryPlan *plan, int *blocks, BlockKind kind, int wanted, Ceiling ceiling) {
    for (int step = MAX_CONTEXT; step && plan_block_bytes(plan, kind); step /= 2) {
        blocks[kind] += step;
        if (step <= wanted && fits(plan, ceiling))
            wanted -= step;
        else
            blocks[kind] -= step;
    }
}

static void add_host_cache(MemoryPlan *plan, uint64_t bytes, Ceiling ceiling) {
    const uint64_t slot_bytes = MAX(1, plan_block_bytes(plan, BLOCK_SLOT)),
                   page_bytes = MAX(1, plan_block_bytes(plan, BLOCK_PAGE));
    grow(plan, plan->host_blocks, BLOCK_SLOT, (int)MIN(MAX_TIER_BLOCKS, bytes / 2 / slot_bytes),
         share_of(plan, ceiling, 0.5));
    grow(plan, plan->host_blocks, BLOCK_PAGE, (int)MIN(MAX_TIER_BLOCKS, (bytes - host_cache_bytes(plan)) / page_bytes),
         ceiling);
}

// What a plan is made from.
typedef struct {
    const Checkpoint *checkpoint;
    Placement placement;
    EngineOptions options;
    MemoryBudget budget;
} Problem;

// The least that runs: one window of pages, and one more to copy into.
static MemoryPlan least_plan(const Problem *problem, int context) {
    const EngineOptions *options = &problem->options;
    const int layers = problem->checkpoint->config.layers;
    const bool has_gpu = problem->placement.front;
    MemoryPlan plan = {.context = context,
                       .parallel = options->parallel > 0 ? options->parallel : DEFAULT_PARALLEL,
                       .layers = layers,
                       .gpu_layers = has_gpu ? layers - problem->placement.front_layers : 0,
                       .has_disk = options->cache_folder,
                       .budget = problem->budget};
    plan.speculation = speculation_settings(problem->checkpoint, &options->speculation, plan.parallel);
    plan.drafter = plan.speculation.model_drafts ? drafter_kind_name(problem->checkpoint->drafter) : NULL;
    const ModelLimits limits = plan_limits(&plan);
    ModelSizes front;
    plan.sizes[has_gpu ? MEMORY_GPU : MEMORY_HOST] =
        model_measure(problem->checkpoint, problem->placement, &limits, &front);
    if (has_gpu) {
        plan.sizes[MEMORY_HOST] = front;
        plan.sizes[MEMORY_GPU].scratch += (uint64_t)(plan.gpu_layers + 4) * GPU_PAGE_BYTES;
    }
    plan.device_blocks[BLOCK_PAGE] = DIVIDE_UP(context, PAGE_TOKENS) + 1;
    if (plan_block_bytes(&plan, BLOCK_SLOT))
        plan.device_blocks[BLOCK_SLOT] = MAX(options->parallel, 1) + SPARE_SLOTS;
    add_host_cache(&plan, (uint64_t)MAX(0, options->host_cache_mib) * MIB, (Ceiling){{INT64_MAX, INT64_MAX}});
    return plan;
}

static int slots_lacking(const MemoryPlan *plan) {
    return MAX(MIN_SLOTS_WANTED, SLOTS_PER_SEQUENCE * plan->parallel) - plan->device_blocks[BLOCK_SLOT];
}

// Up to `limit`, beside `more_slots`; 0 if not even a page fits.
static int largest_context(const Problem *problem, int limit, int more_slots) {
    int fitting = 0;
    for (int step = MAX_CONTEXT; step >= PAGE_TOKENS; step /= 2) {
        MemoryPlan plan = least_plan(problem, MIN(limit, fitting + step));
        plan.device_blocks[BLOCK_SLOT] += more_slots;
        if (fits(&plan, whole_budget(&problem->budget)))
            fitting = plan.context;
    }
    return fitting;
}

// A window that took every byte would leave a model with GDN layers no snapshots, so they get up to a quarter.
static int default_context(const Problem *problem) {
    const int trained = problem->checkpoint->config.trained_context, ceiling = problem->options.context_ceiling;
    const int limit = ceiling ? MIN(ceiling, trained) : trained;
    const MemoryPlan least = least_plan(problem, MIN(limit, MIN_CONTEXT));
    MemoryPlan roomy = least;
    if (!fits(&least, whole_budget(&problem->budget)))
        return least.context;
    grow(&roomy, roomy.device_blocks, BLOCK_SLOT, slots_lacking(&least),
         share_of(&least, whole_budget(&problem->budget), 0.25));
    return largest_context(problem, limit, roomy.device_blocks[BLOCK_SLOT] - least.device_blocks[BLOCK_SLOT]);
}

// 0 if no number does.
static int most_gpu_layers(Problem problem, const MemoryPlan *plan) {
    for (int layers = plan->gpu_layers - 1; layers > 0; layers--) {
        problem.placement.front_layers = plan->layers - layers;
        const MemoryPlan tried = least_plan(&problem, plan->context);
        if (fits(&tried, whole_budget(&problem.budget)))
            return layers;
    }
    return 0;
}

static bool refuse(const Problem *problem, const MemoryPlan *plan, Error *err) {
    const MemoryBudget *budget = &plan->budget;
    const MemoryKind memory = plan_total(plan, MEMORY_GPU) > budget->bytes[MEMORY_GPU] ? MEMORY_GPU : MEMORY_HOST;
    Problem modest = *problem;
    modest.options.parallel = 1;
    modest.options.host_cache_mib = 0;
    const int as_asked = largest_context(problem, plan->context, 0),
              at_best = largest_context(&modest, plan->context, 0);
    const int gpu_layers = at_best ? 0 : most_gpu_layers(*problem, plan);
    const MemoryPlan least = least_plan(&modest, MIN(plan->context, MIN_CONTEXT));
    const uint64_t weights = plan->sizes[MEMORY_HOST].weights + plan->sizes[MEMORY_GPU].weights;
    const uint64_t excess = plan_total(&least, memory) - MIN(plan_total(&least, memory), budget->bytes[memory]);
    char advice[200];
    if (as_asked >= MIN(at_best, MIN_CONTEXT) && as_asked)
        snprintf(advice, sizeof advice, "--ctx-size %d would fit", as_asked);
    else if (at_best)
        snprintf(advice, sizeof advice, "--ctx-size %d --parallel 1 --cache-ram 0 would fit", at_best);
    else if (gpu_layers)
        snprintf(advice, sizeof advice, "--n-gpu-layers %d would fit, with fewer for a longer context", gpu_layers);
    else
        snprintf(advice, sizeof advice, "the weights take %s; a model whose weights take up to %s would fit",
                 size_text(weights).text, size_text(weights - MIN(weights, excess)).text);
    return FAIL(err, ERROR_MEMORY, "a context of %d tokens needs %s%s, but %s allows %s: %s", plan->context,
                size_text(plan_total(plan, memory)).text, memory == MEMORY_GPU ? " on the GPU" : "",
                budget->limited_by[memory], size_text(budget->bytes[memory]).text, advice);
}

static bool make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
                 MemoryPlan *plan, Error *err) {
    const Problem problem = {checkpoint, placement, *options, budget};
    const int context = options->context ? options->context : default_context(&problem);
    if (context < 2 || context > MAX_CONTEXT)
        return FAIL(err, ERROR_INVALID, "a context must have from 2 to %d tokens, for a prompt and a reply",
                    MAX_CONTEXT);
    Ceiling ceiling = whole_budget(&budget);
    *plan = least_plan(&problem, context);
    if (!fits(plan, ceiling))
        return refuse(&problem, plan, err);

    // What is left goes to snapshots, then to windows for the other sequences, then to the host cache.
    grow(plan, plan->device_blocks, BLOCK_SLOT, slots_lacking(plan),
         share_of(plan, ceiling, options->context ? 0.5 : 1));
    if (options->parallel <= 0 && plan->device_blocks[BLOCK_SLOT])
        plan->parallel = MIN(plan->parallel, plan->device_blocks[BLOCK_SLOT] / 2);
    if (budget.shared)
        ceiling.bytes[MEMORY_HOST] = share_of(plan, ceiling, 0.5).bytes[MEMORY_HOST];
    Ceiling for_pages = ceiling;
    if (options->host_cache_mib < 0)
        for_pages.bytes[MEMORY_HOST] = share_of(plan, ceiling, 0.75).bytes[MEMORY_HOST];
    const int64_t more_pages = (int64_t)(plan->parallel - 1) * plan->device_blocks[BLOCK_PAGE];
    grow(plan, plan->device_blocks, BLOCK_PAGE, (int)MIN(more_pages, MAX_CONTEXT / PAGE_TOKENS), for_pages);
    if (options->host_cache_mib < 0)
        add_host_cache(plan, (uint64_t)MAX_HOST_CACHE_MIB * MIB, ceiling);
    return true;
}

// Drafting that nobody asked for is no reason to refuse.
bool plan_make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err) {
    EngineOptions plain = *options;
    plain.speculation.types = 0;
    const bool optional = options->speculation.types == SPECULATE_AUTO && !options->speculation.draft_model;
    return make(checkpoint, placement, options, budget, plan, err) ||
           (optional && make(checkpoint, placement, &plain, budget, plan, err));
}

static void describe_drafts(const MemoryPlan *plan, Buffer *out) {
    const SpeculationSettings *settings = &plan->speculation;
    buffer_printf(out, "%-14s%s", "drafts", settings->rows ? "" : "none");
    if (plan->drafter)
        buffer_printf(out, "%s%d from %s%s", settings->paced ? "up to " : "", settings->model_drafts, plan->drafter,
                      settings->lookup_drafts ? ", or " : "");
    if (settings->lookup_drafts)
        buffer_printf(out, "up to %d from prompt lookup", settings->lookup_drafts);
    buffer_printf(out, "\n");
}

static void describe_total(const MemoryPlan *plan, MemoryKind memory, const char *label, Buffer *out) {
    buffer_printf(out, "%-14s%s at most, of the %s that %s allows\n", label, size_text(plan_total(plan, memory)).text,
                  size_text(plan->budget.bytes[memory]).text, plan->budget.limited_by[memory]);
}

void plan_describe(const MemoryPlan *plan, Buffer *out) {
    const int *device = plan->device_blocks, *host = plan->host_blocks;
    const size_t page = plan_block_bytes(plan, BLOCK_PAGE), slot = plan_block_bytes(plan, BLOCK_SLOT);
    const ModelSizes *on_host = &plan->sizes[MEMORY_HOST], *on_gpu = &plan->sizes[MEMORY_GPU];
    buffer_printf(out, "%-14s%d tokens a request, and up to %d at once\n", "context", plan->context, plan->parallel);
    describe_drafts(plan, out);
    buffer_printf(out, "%-14s%s", "weights", size_text(on_host->weights + on_gpu->weights).text);
    buffer_printf(out, plan->gpu_layers ? ", with %d of %d layers on the GPU\n" : "\n", plan->gpu_layers, plan->layers);
    buffer_printf(out, "%-14s%s: %d tokens of %s\n", "KV pool", size_text(device[BLOCK_PAGE] * page).text,
                  device[BLOCK_PAGE] * PAGE_TOKENS, size_text(page / PAGE_TOKENS).text);
    if (slot)
        buffer_printf(out, "%-14s%s: %d running states and snapshots of %s\n", "GDN state",
                      size_text(device[BLOCK_SLOT] * slot).text, device[BLOCK_SLOT], size_text(slot).text);
    if (host_cache_bytes(plan)) {
        buffer_printf(out, "%-14s%s: %d tokens", "host cache", size_text(host_cache_bytes(plan)).text,
                      host[BLOCK_PAGE] * PAGE_TOKENS);
        buffer_printf(out, slot ? " and %d snapshots\n" : "\n", host[BLOCK_SLOT]);
    }
    buffer_printf(out, "%-14s%s\n", "working",
                  size_text(overhead_bytes(plan) + on_host->scratch + on_gpu->scratch).text);
    if (plan->gpu_layers)
        describe_total(plan, MEMORY_GPU, "GPU total", out);
    describe_total(plan, MEMORY_HOST, plan->gpu_layers ? "host total" : "total", out);
}
