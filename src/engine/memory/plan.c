#include "engine/memory/plan.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/system_memory.h"
#include "base/units.h"
#include "engine/cache/cache.h"
#include "model/drafter.h"

enum {
    MIB = 1 << 20,
    PROGRAM_BYTES = 32 * MIB,      // code, libraries, stacks and the tokenizer
    GPU_RUNTIME_BYTES = 512 * MIB, // on the host, for each card: the vendor's libraries, and pinned buffers
    GPU_PAGE_BYTES = 2 * MIB,      // that a driver rounds each layer's blocks and the activations up to
    MAX_HOST_CACHE_MIB = 8192,     // unless more is asked for
    MIN_CONTEXT = 512,             // unless less is asked for
    USUAL_CONTEXT = 32768,         // that layers are shared out for, if none is asked for
    SPARE_STATES = 2,              // a sequence may read one snapshot and save another in one step
    STATES_PER_SEQUENCE = 4,       // its own, and snapshots where its last turn opened, called a tool and ended
    MIN_STATES_WANTED = 8,
};

static void grant(MemoryBudget *budget, int memory, uint64_t asked, uint64_t available) {
    budget->bytes[memory] = MIN(asked, available);
    if (asked <= available)
        budget->limited_by[memory] = "--memory";
    else
        log_line(LOG_WARNING, "--memory asks for %s, but is capped at the %s that %s allows", size_text(asked).text,
                 size_text(available).text, budget->limited_by[memory]);
}

MemoryBudget memory_budget(const EngineOptions *options, Driver *const *cards, int card_count) {
    const uint64_t asked = (uint64_t)options->memory_mib * MIB;
    MemoryBudget budget = {.shared = card_count || !asked};
    const uint64_t available = MIN(system_memory_available("", &budget.limited_by[MEMORY_HOST]), INT64_MAX / 4);
    budget.bytes[MEMORY_HOST] = available - available / 16; // the kernel and the page cache need some
    if (!budget.shared)
        grant(&budget, MEMORY_HOST, asked, available);
    for (int memory = MEMORY_FIRST_CARD; memory <= card_count; memory++) {
        const GpuInfo *gpu = &cards[memory - MEMORY_FIRST_CARD]->info;
        budget.bytes[memory] = gpu->usable_bytes;
        budget.limited_by[memory] = gpu->limited_by;
        budget.labels[memory] = card_count > 1 ? gpu->label : NULL;
        budget.own_bytes[memory] = gpu->own_bytes;
        if (asked)
            grant(&budget, memory, asked, gpu->usable_bytes);
        budget.shared &= !asked || budget.bytes[memory] <= gpu->own_bytes;
    }
    return budget;
}

ModelLimits plan_limits(const MemoryPlan *plan) {
    return (ModelLimits){plan->context,
                         DEFAULT_STEP_ROWS,
                         plan->device_blocks[BLOCK_PAGE],
                         0,
                         plan->device_blocks[BLOCK_STATE],
                         plan->parallel + plan->speculation.rows,
                         plan->speculation.sequences,
                         speculation_drafts(&plan->speculation)};
}

ModelSizes plan_sizes(const MemoryPlan *plan) {
    ModelSizes sum = {0};
    for (int memory = 0; memory <= plan->cards; memory++)
        model_sizes_add(&sum, plan->sizes[memory]);
    return sum;
}

size_t plan_block_bytes(const MemoryPlan *plan, BlockKind kind) {
    return plan_sizes(plan).block_bytes[kind];
}

uint64_t plan_host_cache_bytes(const MemoryPlan *plan) {
    return plan->host_blocks[BLOCK_PAGE] * plan_block_bytes(plan, BLOCK_PAGE) +
           plan->host_blocks[BLOCK_STATE] * plan_block_bytes(plan, BLOCK_STATE);
}

uint64_t plan_overhead_bytes(const MemoryPlan *plan) {
    uint64_t bytes = PROGRAM_BYTES + plan->request_bytes + (uint64_t)plan->cards * GPU_RUNTIME_BYTES +
                     sizeof(Page) * plan->device_blocks[BLOCK_PAGE] +
                     (uint64_t)plan->parallel * plan->context * 2 * sizeof(int32_t);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += offload_overhead_bytes(plan_block_bytes(plan, kind), plan->host_blocks[kind], plan->has_disk);
    return bytes;
}

static uint64_t model_bytes(const MemoryPlan *plan, int memory) {
    const ModelSizes *sizes = &plan->sizes[memory];
    return sizes->weights + sizes->scratch + plan->device_blocks[BLOCK_PAGE] * sizes->block_bytes[BLOCK_PAGE] +
           plan->device_blocks[BLOCK_STATE] * sizes->block_bytes[BLOCK_STATE];
}

uint64_t plan_total(const MemoryPlan *plan, int memory) {
    if (memory != MEMORY_HOST)
        return model_bytes(plan, memory);
    uint64_t bytes = model_bytes(plan, memory) + plan_overhead_bytes(plan) + plan_host_cache_bytes(plan);
    for (int card = MEMORY_FIRST_CARD; card <= plan->cards; card++)
        bytes += model_bytes(plan, card) - MIN(model_bytes(plan, card), plan->budget.own_bytes[card]);
    return bytes;
}

uint64_t plan_gpu_total(const MemoryPlan *plan) {
    uint64_t bytes = 0;
    for (int card = MEMORY_FIRST_CARD; card <= plan->cards; card++)
        bytes += model_bytes(plan, card);
    return bytes;
}

typedef struct {
    uint64_t bytes[MEMORIES];
} Ceiling;

static Ceiling whole_budget(const MemoryBudget *budget) {
    Ceiling ceiling;
    memcpy(ceiling.bytes, budget->bytes, sizeof ceiling.bytes);
    return ceiling;
}

static Ceiling no_ceiling(void) {
    Ceiling ceiling;
    for (int memory = 0; memory < MEMORIES; memory++)
        ceiling.bytes[memory] = INT64_MAX;
    return ceiling;
}

// The last memory that the plan overfills, or -1.
static int overfilled(const MemoryPlan *plan, Ceiling ceiling) {
    int memory = plan->cards;
    while (memory >= 0 && plan_total(plan, memory) <= ceiling.bytes[memory])
        memory--;
    return memory;
}

static bool fits(const MemoryPlan *plan, Ceiling ceiling) {
    return overfilled(plan, ceiling) < 0;
}

// That lets a plan which fits take a share of the room that it has left.
static Ceiling share_of(const MemoryPlan *plan, Ceiling ceiling, double share) {
    for (int memory = 0; memory < MEMORIES; memory++)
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
    const uint64_t state_bytes = MAX(1, plan_block_bytes(plan, BLOCK_STATE)),
                   page_bytes = MAX(1, plan_block_bytes(plan, BLOCK_PAGE));
    grow(plan, plan->host_blocks, BLOCK_STATE, (int)MIN(MAX_TIER_BLOCKS, bytes / 2 / state_bytes),
         share_of(plan, ceiling, 0.5));
    grow(plan, plan->host_blocks, BLOCK_PAGE,
         (int)MIN(MAX_TIER_BLOCKS, (bytes - plan_host_cache_bytes(plan)) / page_bytes), ceiling);
}

// What a plan is made from.
typedef struct {
    const Checkpoint *checkpoint;
    Placement placement;
    EngineOptions options;
    MemoryBudget budget;
    uint64_t request_bytes;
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
                       .cards = has_gpu ? problem->placement.count : 0,
                       .placement = problem->placement,
                       .has_disk = options->cache_folder,
                       .request_bytes = problem->request_bytes,
                       .budget = problem->budget};
    if (has_gpu && problem->checkpoint->config.experts.count)
        plan.host_expert_layers = MAX(0, problem->placement.front_expert_layers - problem->placement.front_layers);
    plan.speculation = speculation_settings(problem->checkpoint, &options->speculation, plan.parallel);
    plan.drafter = plan.speculation.model_drafts ? drafter_kind_name(problem->checkpoint->drafter) : NULL;
    const ModelLimits limits = plan_limits(&plan);
    model_measure(problem->checkpoint, problem->placement, &limits, plan.sizes);
    if (!has_gpu) { // the one device is the host
        model_sizes_add(&plan.sizes[MEMORY_HOST], plan.sizes[MEMORY_FIRST_CARD]);
        plan.sizes[MEMORY_FIRST_CARD] = (ModelSizes){0};
    }
    for (int card = 0; card < plan.cards; card++)
        plan.sizes[MEMORY_FIRST_CARD + card].scratch +=
            (uint64_t)(placement_layers(&plan.placement, layers, card) + 4) * GPU_PAGE_BYTES;
    plan.device_blocks[BLOCK_PAGE] = DIVIDE_UP(context, PAGE_TOKENS) + 1;
    if (plan_block_bytes(&plan, BLOCK_STATE))
        plan.device_blocks[BLOCK_STATE] = MAX(options->parallel, 1) + SPARE_STATES;
    add_host_cache(&plan, (uint64_t)MAX(0, options->host_cache_mib) * MIB, no_ceiling());
    return plan;
}

static int states_lacking(const MemoryPlan *plan) {
    return MAX(MIN_STATES_WANTED, STATES_PER_SEQUENCE * plan->parallel) - plan->device_blocks[BLOCK_STATE];
}

// Up to `limit`, beside `more_slots`; 0 if not even a page fits.
static int largest_context(const Problem *problem, int limit, int more_states) {
    int fitting = 0;
    for (int step = MAX_CONTEXT; step >= PAGE_TOKENS; step /= 2) {
        MemoryPlan plan = least_plan(problem, MIN(limit, fitting + step));
        plan.device_blocks[BLOCK_STATE] += more_states;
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
    grow(&roomy, roomy.device_blocks, BLOCK_STATE, states_lacking(&least),
         share_of(&least, whole_budget(&problem->budget), 0.25));
    return largest_context(problem, limit, roomy.device_blocks[BLOCK_STATE] - least.device_blocks[BLOCK_STATE]);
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

// Likewise. Experts on the host cost much less speed than whole layers there.
static int fewest_host_expert_layers(Problem problem, const MemoryPlan *plan) {
    Placement *placement = &problem.placement;
    while (plan->cards && problem.checkpoint->config.experts.count && placement->front_expert_layers++ < plan->layers) {
        const MemoryPlan tried = least_plan(&problem, plan->context);
        if (fits(&tried, whole_budget(&problem.budget)))
            return placement->front_expert_layers;
    }
    return 0;
}

static bool refuse(const Problem *problem, const MemoryPlan *plan, Error *err) {
    const MemoryBudget *budget = &plan->budget;
    const int memory = overfilled(plan, whole_budget(budget));
    ASSUME(memory >= 0);
    Problem modest = *problem;
    modest.options.parallel = 1;
    modest.options.host_cache_mib = 0;
    const int as_asked = largest_context(problem, plan->context, 0),
              at_best = largest_context(&modest, plan->context, 0);
    const int expert_layers = at_best ? 0 : fewest_host_expert_layers(*problem, plan);
    const int gpu_layers = at_best ? 0 : most_gpu_layers(*problem, plan);
    const MemoryPlan least = least_plan(&modest, MIN(plan->context, MIN_CONTEXT));
    const uint64_t weights = plan_sizes(plan).weights;
    const uint64_t excess = plan_total(&least, memory) - MIN(plan_total(&least, memory), budget->bytes[memory]);
    char advice[200];
    if (as_asked >= MIN(at_best, MIN_CONTEXT) && as_asked)
        snprintf(advice, sizeof advice, "--ctx-size %d would fit", as_asked);
    else if (at_best)
        snprintf(advice, sizeof advice, "--ctx-size %d --parallel 1 --cache-ram 0 would fit", at_best);
    else if (expert_layers)
        snprintf(advice, sizeof advice, "--n-cpu-moe %d would fit, with more for a longer context", expert_layers);
    else if (gpu_layers)
        snprintf(advice, sizeof advice, "--n-gpu-layers %d would fit, with fewer for a longer context", gpu_layers);
    else
        snprintf(advice, sizeof advice, "the weights take %s; a model whose weights take up to %s would fit",
                 size_text(weights).text, size_text(weights - MIN(weights, excess)).text);
    return FAIL(err, ERROR_MEMORY, "a context of %d tokens needs %s%s%s, but %s allows %s: %s", plan->context,
                size_text(plan_total(plan, memory)).text, memory == MEMORY_HOST ? "" : " on ", memory == MEMORY_HOST ? "" : budget->labels[memory] ?: "the GPU",
                budget->limited_by[memory], size_text(budget->bytes[memory]).text, advice);
}

// Least when the cards are equally full.
static double unevenness(const Problem *problem) {
    const int trained = problem->checkpoint->config.trained_context;
    const MemoryPlan plan = least_plan(problem, problem->options.context ?: MIN(trained, USUAL_CONTEXT));
    double sum = 0;
    for (int card = MEMORY_FIRST_CARD; card <= plan.cards; card++) {
        const double bytes = (double)plan_total(&plan, card);
        sum += bytes * bytes / (double)(problem->budget.bytes[card] + 1);
    }
    return sum;
}

// Moves a layer from one card to another, if any such move helps.
static bool even_out(Problem *problem) {
    const double before = unevenness(problem);
    const int count = problem->placement.count;
    for (int from = 0; from < count; from++)
        for (int to = 0; to < count && problem->placement.shares[from] > 1; to++) {
            Problem moved = *problem;
            moved.placement.shares[from]--;
            moved.placement.shares[to]++;
            if (unevenness(&moved) < before) {
                *problem = moved;
                return true;
            }
        }
    return false;
}

// Cards that work side by side wait for the slowest, so they get the same. Layers follow the room on each, which the
// embedding, the head and a drafter also take from.
static void choose_shares(Problem *problem) {
    Placement *placement = &problem->placement;
    for (int i = 0; i < placement->count; i++)
        placement->shares[i] =
            placement->tensor_parallel ? 1 : (float)(problem->budget.bytes[MEMORY_FIRST_CARD + i] + 1);
    const Placement by_bytes = *placement;
    for (int i = 0; !placement->tensor_parallel && i < placement->count; i++)
        placement->shares[i] = (float)MAX(1, placement_layers(&by_bytes, problem->checkpoint->config.layers, i));
    while (!placement->tensor_parallel && even_out(problem)) {
    }
}

// With a share of what the plan leaves of the host's budget.
static uint64_t more_request_bytes(const Problem *problem, const MemoryPlan *plan, int divisor) {
    const uint64_t budget = problem->budget.bytes[MEMORY_HOST],
                   spare = budget - MIN(budget, plan_total(plan, MEMORY_HOST));
    return MIN(MAX_REQUEST_MEMORY, plan->request_bytes + (problem->options.holds_requests ? spare / divisor : 0));
}

static bool plan_as_asked(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options,
                          MemoryBudget budget, MemoryPlan *plan, Error *err) {
    Problem problem = {checkpoint, placement, *options, budget, MIN_REQUEST_MEMORY};
    if (placement.count > 1 && placement.shares[0] == 0)
        choose_shares(&problem);
    if (!placement_check(&problem.placement, checkpoint, err))
        return false;
    if (!options->context) { // or it would take all
        *plan = least_plan(&problem, MIN_CONTEXT);
        problem.request_bytes = more_request_bytes(&problem, plan, 16);
    }
    const int context = options->context ? options->context : default_context(&problem);
    if (context < 2 || context > MAX_CONTEXT)
        return FAIL(err, ERROR_INVALID, "a context must have from 2 to %d tokens, for a prompt and a reply",
                    MAX_CONTEXT);
    Ceiling ceiling = whole_budget(&budget);
    *plan = least_plan(&problem, context);
    if (!fits(plan, ceiling))
        return refuse(&problem, plan, err);

    // What is left goes to snapshots, then to requests, then to windows for the other sequences, then to the host
    // cache.
    grow(plan, plan->device_blocks, BLOCK_STATE, states_lacking(plan),
         share_of(plan, ceiling, options->context ? 0.5 : 1));
    if (options->parallel <= 0 && plan->device_blocks[BLOCK_STATE])
        plan->parallel = MIN(plan->parallel, plan->device_blocks[BLOCK_STATE] / 2);
    plan->request_bytes = more_request_bytes(&problem, plan, 4);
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
    return plan_as_asked(checkpoint, placement, options, budget, plan, err) ||
           (optional && plan_as_asked(checkpoint, placement, &plain, budget, plan, err));
}
