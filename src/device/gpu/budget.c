#include "device/gpu/budget.h"

#include "base/sizes.h"
#include "base/system_memory.h"

// For what the runtime allocates later: graphs, staging and page tables.
static const uint64_t RESERVE = 512 << 20;

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes - MIN(bytes, taken);
}

// An integrated AMD GPU allocates from the larger of its carve-out and its GTT, never from both, and its runtime's
// figures have been wrong in both directions. So the kernel's are used where they can be read.
void budget_memory(const Card *card, uint64_t available, GpuInfo *info) {
    const AmdNode *node = card->node && card->node->gtt ? card->node : NULL;
    uint64_t room = MIN(available, card->facts.memory);
    bool shared = card->facts.integrated;
    info->limited_by = "the GPU's free memory";
    if (shared && !node) {
        room = card->facts.memory; // what it calls free leaves out the page cache
    } else if (shared && node->gtt > node->vram) {
        room = less(node->gtt, node->gtt_used);
        info->limited_by = "ttm.pages_limit";
    } else if (shared) {
        room = less(node->vram, node->vram_used);
        info->limited_by = "the memory that the BIOS gives the GPU";
        shared = false;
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
