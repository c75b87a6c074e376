#include "device/gpu/discovery/budget.h"

#include "base/sizes.h"
#include "base/system_memory.h"

// For what the runtime allocates later: graphs, staging and page tables.
static const uint64_t RESERVE = 512 << 20;

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes - MIN(bytes, taken);
}

// An integrated GPU allocates from its carve-out or from GTT, never from both, and the rule has changed between
// kernels: always GTT from 6.10 to 6.15, and then the larger of the two. The size of KFD's pool shows which it is.
static bool allocates_from_gtt(const Card *card) {
    const AmdNode *node = card->node;
    return card->facts.integrated && (node->pool ? node->pool != node->vram : node->gtt > node->vram);
}

bool budget_kernel_pool(const Card *card, KernelPool *out) {
    const AmdNode *node = card->node;
    if (!node || !(card->facts.integrated ? node->gtt : node->vram))
        return false;
    const bool is_gtt = allocates_from_gtt(card);
    uint64_t total = is_gtt ? MIN(node->gtt, node->ttm_limit ?: UINT64_MAX) : node->vram;
    total = MIN(total, node->pool ?: UINT64_MAX);
    const char *name = "the GPU's free memory";
    if (is_gtt)
        name =
            total < node->vram ? "ttm.pages_limit (this kernel leaves the BIOS's carve-out unused)" : "ttm.pages_limit";
    else if (card->facts.integrated)
        name = "the memory that the BIOS gives the GPU";
    *out = (KernelPool){total, less(total, is_gtt ? node->gtt_used : node->vram_used), is_gtt, name};
    return true;
}

// HIP counts as free what the desktop and other graphics hold, and on an integrated GPU its figures have been wrong in
// both directions.
void budget_memory(const Card *card, uint64_t available, GpuInfo *info) {
    bool shared = card->facts.integrated;
    // What an integrated GPU's runtime calls free leaves out the page cache.
    uint64_t room = shared ? card->facts.memory : MIN(available, card->facts.memory);
    info->limited_by = "the GPU's free memory";
    KernelPool pool;
    if (budget_kernel_pool(card, &pool)) {
        room = shared ? pool.available : MIN(room, pool.available);
        shared = pool.is_gtt;
        info->limited_by = pool.limited_by;
    }
    if (shared) {
        const char *host_limit;
        const uint64_t host_room = system_memory_available(system_root(), &host_limit);
        if (host_room < room) {
            room = host_room;
            info->limited_by = host_limit;
        }
    }
    info->usable_bytes = less(room, MIN(RESERVE, room / 8));
    info->own_bytes = shared ? 0 : info->usable_bytes;
}
