#include "engine/memory/budget.h"

#include "base/log.h"
#include "base/system_memory.h"
#include "base/units.h"

static void grant(MemoryBudget *budget, int memory, uint64_t asked, uint64_t available) {
    budget->bytes[memory] = MIN(asked, available);
    if (asked <= available)
        budget->limited_by[memory] = "--memory";
    else
        log_line(LOG_WARNING, "--memory asks for %s, but is capped at the %s that %s allows", size_text(asked).text,
                 size_text(available).text, budget->limited_by[memory]);
}

MemoryBudget memory_budget(int memory_mib, Driver *const *cards, int card_count) {
    const uint64_t asked = (uint64_t)memory_mib << 20;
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
