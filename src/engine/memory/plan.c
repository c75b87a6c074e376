#include "engine/memory/plan.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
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
    EMPTY_STATES = 256,   // where only layers slide, a state takes no memory, and just keeps a snapshot's place
    MIN_PROMPT_ROWS = 16, // that a step has beside those of replies and drafts
    ROW_ALIGNMENT = 64,   // the most rows in a kernel's tile
};

ModelLimits plan_limits(const MemoryPlan *plan) {
    return (ModelLimits){.context = plan->context,
                         .rows = plan->rows,
                         .pages = plan->device_blocks[BLOCK_PAGE],
                         .window_pages = plan->device_blocks[BLOCK_WINDOW_PAGE],
                         .states = plan->device_blocks[BLOCK_STATE],
                         .output_rows = plan->parallel + plan->speculation.rows,
                         .journals = plan->speculation.sequences,
                         .drafts = speculation_drafts(&plan->speculation)};
}

// The window, the step's rows, a page that those end in, and the page of a snapshot that it copies.
int plan_least_window_pages(const MemoryPlan *plan) {
    const int sliding = window_pages(plan->window) + DIVIDE_UP(plan->rows, PAGE_TOKENS) + 1;
    return plan->window ? MIN(sliding, DIVIDE_UP(plan->context, PAGE_TOKENS)) + 1 : 0;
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
    uint64_t bytes = 0;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += plan->host_blocks[kind] * plan_block_bytes(plan, kind);
    return bytes;
}

uint64_t plan_overhead_bytes(const MemoryPlan *plan) {
    uint64_t bytes = PROGRAM_BYTES + plan->request_bytes + (uint64_t)plan->cards * GPU_RUNTIME_BYTES +
                     sizeof(Page) * plan->device_blocks[BLOCK_PAGE] +
                     sizeof(WindowPage) * plan->device_blocks[BLOCK_WINDOW_PAGE] +
                     sizeof(int32_t) * window_pages(plan->window) * plan->device_blocks[BLOCK_STATE] +
                     (uint64_t)plan->parallel * plan->context * 2 * sizeof(int32_t);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += offload_overhead_bytes(plan_block_bytes(plan, kind), plan->host_blocks[kind], plan->has_disk);
    return bytes;
}

static uint64_t model_bytes(const MemoryPlan *plan, int memory) {
    const ModelSizes *sizes = &plan->sizes[memory];
    uint64_t bytes = sizes->weights + sizes->scratch;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += plan->device_blocks[kind] * sizes->block_bytes[kind];
    return bytes;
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

// A ceiling that lets a plan which fits take a share of the room that it has left.
static Ceiling share_of(const MemoryPlan *plan, Ceiling ceiling, double share) {
    for (int memory = 0; memory < MEMORIES; memory++)
        ceiling.bytes[memory] -= (uint64_t)((1 - share) * (double)(ceiling.bytes[memory] - plan_total(plan, memory)));
    return ceiling;
}

// Adds as many as fit, up to `wanted`, to one of the plan's counts.
static void grow(MemoryPlan *plan, int *blocks, BlockKind kind, int wanted, Ceiling ceiling) {
    for (int step = MAX_CONTEXT; step; step /= 2) {
        blocks[kind] += step;
        if (step <= wanted && fits(plan, ceiling))
            wanted -= step;
        else
            blocks[kind] -= step;
    }
}

// The kinds of block that the model has share the bytes equally, and pages take what the others cannot use.
static void add_host_cache(MemoryPlan *plan, uint64_t bytes, Ceiling ceiling) {
    static const BlockKind ORDER[] = {BLOCK_STATE, BLOCK_WINDOW_PAGE, BLOCK_PAGE};
    int kinds_left = 0;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        kinds_left += plan_block_bytes(plan, kind) > 0;
    for (const BlockKind *kind = ORDER; kinds_left && kind < ORDER + COUNT_OF(ORDER); kind++) {
        const uint64_t block_bytes = plan_block_bytes(plan, *kind);
        if (!block_bytes)
            continue;
        const uint64_t blocks = (bytes - plan_host_cache_bytes(plan)) / kinds_left / block_bytes;
        grow(plan, plan->host_blocks, *kind, (int)MIN(MAX_TIER_BLOCKS, blocks),
             share_of(plan, ceiling, 1.0 / kinds_left));
        kinds_left--;
    }
}

// What a plan is made from.
typedef struct {
    const Checkpoint *checkpoint;
    Placement placement;
    EngineOptions options;
    MemoryBudget budget;
    uint64_t request_bytes;
    Error *unmeasured; // gets a code if any plan could not be measured, which makes them all void
} Problem;

// An encoder's step must hold any one input.
static int step_rows(const MemoryPlan *plan, int asked) {
    const int least = plan->encodes ? plan->context : plan->parallel + plan->speculation.rows + MIN_PROMPT_ROWS;
    const int wanted = asked > 0 ? asked : DEFAULT_STEP_ROWS;
    return MIN(ROUND_UP(MAX(wanted, least), ROW_ALIGNMENT), MAX_STEP_ROWS);
}

// A decoder needs one context of pages, and one more to copy into. An encoder needs pages only for the inputs of one
// step, each of which may leave one part empty.
static void add_least_blocks(MemoryPlan *plan, const EngineOptions *options) {
    int *blocks = plan->device_blocks;
    if (plan->encodes) {
        blocks[BLOCK_PAGE] = plan->rows / PAGE_TOKENS + plan->parallel;
        blocks[BLOCK_WINDOW_PAGE] = plan->window ? blocks[BLOCK_PAGE] : 0;
        return;
    }
    blocks[BLOCK_PAGE] = DIVIDE_UP(plan->context, PAGE_TOKENS) + 1;
    blocks[BLOCK_WINDOW_PAGE] = plan_least_window_pages(plan);
    if (plan_block_bytes(plan, BLOCK_STATE))
        blocks[BLOCK_STATE] = MAX(options->parallel, 1) + SPARE_STATES;
    else if (plan->window)
        blocks[BLOCK_STATE] = EMPTY_STATES;
    add_host_cache(plan, (uint64_t)MAX(0, options->host_cache_mib) * MIB, no_ceiling());
}

// The least that runs.
static MemoryPlan least_plan(const Problem *problem, int context) {
    const EngineOptions *options = &problem->options;
    const int layers = problem->checkpoint->config.layers;
    const bool has_gpu = problem->placement.front;
    const ModelConfig *config = &problem->checkpoint->config;
    MemoryPlan plan = {.context = context,
                       .parallel = options->parallel > 0 ? options->parallel : DEFAULT_PARALLEL,
                       .window = MIN(config->window, context),
                       .encodes = config->bidirectional,
                       .layers = layers,
                       .gpu_layers = has_gpu ? layers - problem->placement.front_layers : 0,
                       .cards = has_gpu ? problem->placement.count : 0,
                       .placement = problem->placement,
                       .has_disk = options->cache_folder,
                       .request_bytes = problem->request_bytes,
                       .budget = problem->budget};
    if (has_gpu && config->experts.count)
        plan.host_expert_layers = MAX(0, problem->placement.front_expert_layers - problem->placement.front_layers);
    plan.speculation = speculation_settings(problem->checkpoint, &options->speculation, plan.parallel);
    plan.drafter = plan.speculation.model_drafts ? drafter_kind_name(problem->checkpoint->drafter) : NULL;
    plan.rows = step_rows(&plan, options->step_rows);
    const ModelLimits limits = plan_limits(&plan);
    model_measure(problem->checkpoint, problem->placement, &limits, plan.sizes, problem->unmeasured);
    if (!has_gpu) { // the one device is the host
        model_sizes_add(&plan.sizes[MEMORY_HOST], plan.sizes[MEMORY_FIRST_CARD]);
        plan.sizes[MEMORY_FIRST_CARD] = (ModelSizes){0};
    }
    for (int card = 0; card < plan.cards; card++)
        plan.sizes[MEMORY_FIRST_CARD + card].scratch +=
            (uint64_t)(placement_layers(&plan.placement, layers, card) + 4) * GPU_PAGE_BYTES;
    if (!plan_block_bytes(&plan, BLOCK_WINDOW_PAGE))
        plan.window = 0;
    add_least_blocks(&plan, options);
    return plan;
}

// The window pages that the plan lacks for so many windows. It has no use for more than its sequences' whole contexts.
static int window_pages_lacking(const MemoryPlan *plan, int windows) {
    const int64_t sliding = (int64_t)(windows - 1) * (window_pages(plan->window) + 1) + plan_least_window_pages(plan);
    const int64_t whole = (int64_t)plan->parallel * (DIVIDE_UP(plan->context, PAGE_TOKENS) + 1);
    return plan->window
               ? (int)MIN(MIN(sliding, whole), MAX_CONTEXT / PAGE_TOKENS) - plan->device_blocks[BLOCK_WINDOW_PAGE]
               : 0;
}

static int snapshots_wanted(const MemoryPlan *plan) {
    return MAX(MIN_STATES_WANTED, STATES_PER_SEQUENCE * plan->parallel);
}

// Adds recurrent states for snapshots, and a window for each sequence and for the fewest snapshots. `share` is of the
// room that the plan leaves under the ceiling.
static void add_states(MemoryPlan *plan, Ceiling ceiling, double share) {
    ceiling = share_of(plan, ceiling, share);
    if (plan_block_bytes(plan, BLOCK_STATE))
        grow(plan, plan->device_blocks, BLOCK_STATE, snapshots_wanted(plan) - plan->device_blocks[BLOCK_STATE],
             plan->window ? share_of(plan, ceiling, 0.5) : ceiling);
    grow(plan, plan->device_blocks, BLOCK_WINDOW_PAGE,
         window_pages_lacking(plan, MAX(plan->parallel, MIN_STATES_WANTED)), ceiling);
}

// Adds pages for the other sequences' contexts, and windows for more snapshots.
static void add_pages(MemoryPlan *plan, Ceiling ceiling) {
    int *blocks = plan->device_blocks;
    const int64_t more_pages = (int64_t)(plan->parallel - 1) * blocks[BLOCK_PAGE];
    grow(plan, blocks, BLOCK_WINDOW_PAGE, window_pages_lacking(plan, snapshots_wanted(plan)),
         share_of(plan, ceiling, 0.5));
    grow(plan, blocks, BLOCK_PAGE, (int)MIN(more_pages, MAX_CONTEXT / PAGE_TOKENS), ceiling);
    grow(plan, blocks, BLOCK_WINDOW_PAGE, window_pages_lacking(plan, snapshots_wanted(plan)), ceiling);
}

// The largest context up to `limit` that fits beside `more` blocks of each kind, which may be NULL; 0 if not even a
// page does.
static int largest_context(const Problem *problem, int limit, const int *more) {
    int fitting = 0;
    for (int step = MAX_CONTEXT; step >= PAGE_TOKENS; step /= 2) {
        MemoryPlan plan = least_plan(problem, MIN(limit, fitting + step));
        for (BlockKind kind = 0; more && kind < BLOCK_KINDS; kind++)
            plan.device_blocks[kind] += more[kind];
        if (fits(&plan, whole_budget(&problem->budget)))
            fitting = plan.context;
    }
    return fitting;
}

// A context that took every byte would leave no room for snapshots, so they get up to a quarter. Windows are counted at
// the shortest context that fills them.
static int default_context(const Problem *problem) {
    const ModelConfig *config = &problem->checkpoint->config;
    const int ceiling = problem->options.context_ceiling;
    const int limit = ceiling ? MIN(ceiling, config->trained_context) : config->trained_context;
    const Ceiling budget = whole_budget(&problem->budget);
    MemoryPlan least = least_plan(problem, MIN(limit, MAX(MIN_CONTEXT, 2 * config->window)));
    if (!fits(&least, budget))
        least = least_plan(problem, MIN(limit, MIN_CONTEXT));
    if (!fits(&least, budget))
        return least.context;
    MemoryPlan roomy = least;
    add_states(&roomy, budget, 0.25);
    int more[BLOCK_KINDS];
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        more[kind] = roomy.device_blocks[kind] - least.device_blocks[kind];
    return largest_context(problem, limit, least.encodes ? NULL : more);
}

// The most layers on the GPUs with which the plan's context fits; 0 if no number does.
static int most_gpu_layers(Problem problem, const MemoryPlan *plan) {
    for (int layers = plan->gpu_layers - 1; layers > 0; layers--) {
        problem.placement.front_layers = plan->layers - layers;
        const MemoryPlan tried = least_plan(&problem, plan->context);
        if (fits(&tried, whole_budget(&problem.budget)))
            return layers;
    }
    return 0;
}

// The fewest layers whose experts must stay on the host for the plan's context to fit; 0 if no number is enough.
// Experts on the host cost much less speed than whole layers there.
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
    modest.options.parallel = plan->encodes ? plan->parallel : 1;
    modest.options.host_cache_mib = 0;
    const int as_asked = largest_context(problem, plan->context, NULL),
              at_best = largest_context(&modest, plan->context, NULL);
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

// A measure that is least when the cards are equally full.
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

// Cards in tensor parallel wait for the slowest, so they get the same. Layers follow the room on each, which the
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

// The memory for requests, with a share of what the plan leaves of the host's budget.
static uint64_t more_request_bytes(const Problem *problem, const MemoryPlan *plan, int divisor) {
    const uint64_t budget = problem->budget.bytes[MEMORY_HOST],
                   spare = budget - MIN(budget, plan_total(plan, MEMORY_HOST));
    return MIN(MAX_REQUEST_MEMORY, plan->request_bytes + (problem->options.holds_requests ? spare / divisor : 0));
}

static bool plan_as_asked(Problem problem, MemoryPlan *plan, Error *err) {
    const EngineOptions *options = &problem.options;
    if (problem.placement.count > 1 && problem.placement.shares[0] == 0)
        choose_shares(&problem);
    if (!placement_check(&problem.placement, problem.checkpoint, err))
        return false;
    if (!options->context) { // requests get their share first, or the context would take all
        *plan = least_plan(&problem, MIN_CONTEXT);
        problem.request_bytes = more_request_bytes(&problem, plan, 16);
    }
    const int context = options->context ? options->context : default_context(&problem);
    if (context < 2 || context > MAX_CONTEXT)
        return FAIL(err, ERROR_INVALID, "a context must have from 2 to %d tokens, for a prompt and a reply",
                    MAX_CONTEXT);
    Ceiling ceiling = whole_budget(&problem.budget);
    *plan = least_plan(&problem, context);
    if (!fits(plan, ceiling))
        return refuse(&problem, plan, err);

    if (plan->encodes) {
        plan->request_bytes = more_request_bytes(&problem, plan, 4);
        return true;
    }

    // What is left goes to snapshots, then to requests, then to the other sequences' pages, then to the host cache.
    add_states(plan, ceiling, options->context || plan->window ? 0.5 : 1);
    if (options->parallel <= 0 && plan_block_bytes(plan, BLOCK_STATE))
        plan->parallel = MIN(plan->parallel, plan->device_blocks[BLOCK_STATE] / 2);
    plan->request_bytes = more_request_bytes(&problem, plan, 4);
    if (problem.budget.shared)
        ceiling.bytes[MEMORY_HOST] = share_of(plan, ceiling, 0.5).bytes[MEMORY_HOST];
    Ceiling for_pages = ceiling;
    if (options->host_cache_mib < 0)
        for_pages.bytes[MEMORY_HOST] = share_of(plan, ceiling, 0.75).bytes[MEMORY_HOST];
    add_pages(plan, for_pages);
    if (options->host_cache_mib < 0)
        add_host_cache(plan, (uint64_t)MAX_HOST_CACHE_MIB * MIB, ceiling);
    return true;
}

// An encoder's inputs cost nothing to run together, and leave nothing to cache. It has no positions beyond those that
// it was trained on, and takes each input in one step.
static EngineOptions encoder_options(const ModelConfig *config, EngineOptions options) {
    const int longest = MIN(config->trained_context, MAX_STEP_ROWS);
    if (options.context > longest)
        log_line(LOG_WARNING, "this encoder takes at most %d tokens in an input, so that is its context", longest);
    options.context = MIN(options.context, longest);
    options.context_ceiling = MIN(options.context_ceiling ?: longest, longest);
    options.parallel = MAX_PARALLEL;
    options.cache_folder = NULL;
    return options;
}

static uint64_t cache_bytes(const MemoryPlan *plan) {
    uint64_t bytes = 0;
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        bytes += (uint64_t)plan->device_blocks[kind] * plan_block_bytes(plan, kind);
    return bytes;
}

// A GPU reads a prompt faster in long steps, whose last blocks leave it idle less often; and much faster with a
// mixture, nearly all of whose experts each step reads. Cards that take a dense model's layers in turn gain more from
// overlapping short ones. The longer buffers may cost a sixteenth of the context, and of the cache.
static void lengthen_steps(Problem problem, MemoryPlan *plan) {
    const bool is_all_on_gpus = plan->gpu_layers == plan->layers && !plan->host_expert_layers;
    const bool overlaps = problem.placement.count > 1 && !problem.placement.tensor_parallel;
    if (!is_all_on_gpus || (overlaps && !problem.checkpoint->config.experts.count) || plan->encodes ||
        problem.options.step_rows || plan->context <= plan->rows)
        return;
    problem.options.step_rows = MIN(LONG_STEP_ROWS, plan->context);
    MemoryPlan longer;
    Error ignored;
    if (plan_as_asked(problem, &longer, &ignored) && longer.context >= plan->context - plan->context / 16 &&
        cache_bytes(&longer) >= cache_bytes(plan) / 16 * 15 && longer.parallel == plan->parallel)
        *plan = longer;
}

// Drafting that nobody asked for is no reason to refuse.
bool plan_make(const Checkpoint *checkpoint, Placement placement, const EngineOptions *options, MemoryBudget budget,
               MemoryPlan *plan, Error *err) {
    const EngineOptions asked =
        checkpoint->config.bidirectional ? encoder_options(&checkpoint->config, *options) : *options;
    Error unmeasured = {0};
    Problem problem = {checkpoint, placement, asked, budget, MIN_REQUEST_MEMORY, &unmeasured};
    bool ok = plan_as_asked(problem, plan, err);
    if (!ok && asked.speculation.types == SPECULATE_AUTO && !asked.speculation.draft_model) {
        problem.options.speculation.types = 0;
        ok = plan_as_asked(problem, plan, err);
    }
    if (ok)
        lengthen_steps(problem, plan);
    if (unmeasured.code)
        *err = unmeasured;
    return ok && !unmeasured.code;
}
