// The memory plan, for people.
#include <string.h>

#include "base/units.h"
#include "engine/memory/plan.h"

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

static void describe_total(const MemoryPlan *plan, int memory, const char *name, Buffer *out) {
    const int length = (int)strlen(name);
    buffer_printf(out, "%s%-*s%s at most, of the %s that %s allows", name, 14 - length, length ? " total" : "total",
                  size_text(plan_total(plan, memory)).text, size_text(plan->budget.bytes[memory]).text,
                  plan->budget.limited_by[memory]);
    if (memory != MEMORY_HOST && plan->cards > 1 && !plan->placement.tensor_parallel)
        buffer_printf(out, "; layers %d", placement_layers(&plan->placement, plan->layers, memory - MEMORY_FIRST_CARD));
    buffer_printf(out, "\n");
}

static void describe_pools(const MemoryPlan *plan, Buffer *out) {
    const int *blocks = plan->device_blocks;
    const size_t page = plan_block_bytes(plan, BLOCK_PAGE), window_page = plan_block_bytes(plan, BLOCK_WINDOW_PAGE);
    const size_t state = plan_block_bytes(plan, BLOCK_STATE);
    if (page)
        buffer_printf(out, "%-14s%s: %d tokens of %s\n", "KV pool", size_text(blocks[BLOCK_PAGE] * page).text,
                      blocks[BLOCK_PAGE] * PAGE_TOKENS, size_text(page / PAGE_TOKENS).text);
    if (window_page)
        buffer_printf(out, "%-14s%s: %d tokens of %s, for layers that keep the last %d\n", "window pool",
                      size_text(blocks[BLOCK_WINDOW_PAGE] * window_page).text, blocks[BLOCK_WINDOW_PAGE] * PAGE_TOKENS,
                      size_text(window_page / PAGE_TOKENS).text, plan->window);
    if (state)
        buffer_printf(out, "%-14s%s: %d running states and snapshots of %s\n", "GDN state",
                      size_text(blocks[BLOCK_STATE] * state).text, blocks[BLOCK_STATE], size_text(state).text);
}

static void describe_host_cache(const MemoryPlan *plan, Buffer *out) {
    const int *blocks = plan->host_blocks;
    const bool has_pages = plan_block_bytes(plan, BLOCK_PAGE);
    buffer_printf(out, "%-14s%s: ", "host cache", size_text(plan_host_cache_bytes(plan)).text);
    if (has_pages)
        buffer_printf(out, "%d tokens", blocks[BLOCK_PAGE] * PAGE_TOKENS);
    if (plan->window)
        buffer_printf(out, "%s%d tokens of windows", has_pages ? " and " : "", blocks[BLOCK_WINDOW_PAGE] * PAGE_TOKENS);
    if (plan_block_bytes(plan, BLOCK_STATE))
        buffer_printf(out, "%s%d snapshots", has_pages || plan->window ? " and " : "", blocks[BLOCK_STATE]);
    buffer_printf(out, "\n");
}

void plan_describe(const MemoryPlan *plan, Buffer *out) {
    const ModelSizes sizes = plan_sizes(plan);
    if (plan->encodes) {
        buffer_printf(out, "%-14s%d tokens an input, and up to %d inputs or %d tokens in a step\n", "context",
                      plan->context, plan->parallel, plan->rows);
    } else {
        buffer_printf(out, "%-14s%d tokens a request, and up to %d at once\n", "context", plan->context,
                      plan->parallel);
        buffer_printf(out, "%-14sup to %d rows\n", "steps", plan->rows);
        describe_drafts(plan, out);
    }
    buffer_printf(out, "%-14s%s", "weights", size_text(sizes.weights).text);
    if (sizes.widening)
        buffer_printf(out, " (%s more than on disk, since some types are widened)", size_text(sizes.widening).text);
    if (plan->gpu_layers)
        buffer_printf(out, ", with %d of %d layers on the GPU%s", plan->gpu_layers, plan->layers,
                      plan->cards > 1 ? "s" : "");
    buffer_printf(out, plan->host_expert_layers ? ", but the experts of %d of those on the CPU\n" : "\n",
                  plan->host_expert_layers);
    describe_pools(plan, out);
    if (plan_host_cache_bytes(plan))
        describe_host_cache(plan, out);
    buffer_printf(out, "%-14s%s, of which %s for requests\n", "working",
                  size_text(plan_overhead_bytes(plan) + sizes.scratch).text, size_text(plan->request_bytes).text);
    for (int memory = MEMORY_FIRST_CARD; memory <= plan->cards; memory++)
        describe_total(plan, memory, plan->budget.labels[memory] ?: "GPU", out);
    describe_total(plan, MEMORY_HOST, plan->cards ? "host" : "", out);
}
