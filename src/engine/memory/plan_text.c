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

void plan_describe(const MemoryPlan *plan, Buffer *out) {
    const int *device = plan->device_blocks, *host = plan->host_blocks;
    const size_t page = plan_block_bytes(plan, BLOCK_PAGE), state = plan_block_bytes(plan, BLOCK_STATE);
    const ModelSizes sizes = plan_sizes(plan);
    buffer_printf(out, "%-14s%d tokens a request, and up to %d at once\n", "context", plan->context, plan->parallel);
    describe_drafts(plan, out);
    buffer_printf(out, "%-14s%s", "weights", size_text(sizes.weights).text);
    if (sizes.widening)
        buffer_printf(out, " (%s more than on disk, since some types are widened)", size_text(sizes.widening).text);
    if (plan->gpu_layers)
        buffer_printf(out, ", with %d of %d layers on the GPU%s", plan->gpu_layers, plan->layers,
                      plan->cards > 1 ? "s" : "");
    buffer_printf(out, plan->host_expert_layers ? ", but the experts of %d of those on the CPU\n" : "\n",
                  plan->host_expert_layers);
    buffer_printf(out, "%-14s%s: %d tokens of %s\n", "KV pool", size_text(device[BLOCK_PAGE] * page).text,
                  device[BLOCK_PAGE] * PAGE_TOKENS, size_text(page / PAGE_TOKENS).text);
    if (state)
        buffer_printf(out, "%-14s%s: %d running states and snapshots of %s\n", "GDN state",
                      size_text(device[BLOCK_STATE] * state).text, device[BLOCK_STATE], size_text(state).text);
    if (plan_host_cache_bytes(plan)) {
        buffer_printf(out, "%-14s%s: %d tokens", "host cache", size_text(plan_host_cache_bytes(plan)).text,
                      host[BLOCK_PAGE] * PAGE_TOKENS);
        buffer_printf(out, state ? " and %d snapshots\n" : "\n", host[BLOCK_STATE]);
    }
    buffer_printf(out, "%-14s%s, of which %s for requests\n", "working",
                  size_text(plan_overhead_bytes(plan) + sizes.scratch).text, size_text(plan->request_bytes).text);
    for (int memory = MEMORY_FIRST_CARD; memory <= plan->cards; memory++)
        describe_total(plan, memory, plan->budget.labels[memory] ?: "GPU", out);
    describe_total(plan, MEMORY_HOST, plan->cards ? "host" : "", out);
}
