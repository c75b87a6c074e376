#include "engine/identity.h"

#include <link.h>
#include <string.h>

enum { NT_GO_BUILD_ID = 4 };

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    return false;
}

typedef struct {
    Buffer bytes;
    bool names_build; // a program that links heron statically may have been linked without a hash
} Notes;

static bool has_note(const void *notes, size_t length, uint32_t type, const char *owner) {
    struct {
        uint32_t type;
        char owner[4];
    } mark = {.type = type};
    memcpy(mark.owner, owner, strlen(owner));
    return memmem(notes, length, &mark, sizeof mark);
}

// The notes of a program or library include the linker's hash of it. The maths library counts as part of the build:
// rotations and GDN's gates come from it.
static int append_notes(struct dl_phdr_info *object, size_t size, void *out) {
    (void)size;
    Notes *found = out;
    const bool is_own = holds(object, (uintptr_t)identity_hash);
    if (!is_own && !strstr(object->dlpi_name, "/libm."))
        return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_NOTE)
            continue;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives numbers
        const void *notes = (const void *)(object->dlpi_addr + segment->p_vaddr);
        buffer_append(&found->bytes, notes, segment->p_memsz);
        found->names_build |= is_own && (has_note(notes, segment->p_memsz, NT_GNU_BUILD_ID, "GNU") ||
                                         has_note(notes, segment->p_memsz, NT_GO_BUILD_ID, "Go"));
    }
    return 0;
}

// Cards of one kind compute the same wherever the layers are cut.
static void append_cards(const Hardware *hardware, const MemoryPlan *plan, Buffer *facts) {
    const Placement *placement = &plan->placement;
    for (int i = 0; i < hardware->card_count; i++) {
        const GpuInfo *info = &hardware->cards[i]->info;
        if (placement->tensor_parallel)
            buffer_printf(facts, " %a of %s %s", placement->shares[i], info->chip, info->runtime);
        for (int left = placement->tensor_parallel ? 0 : placement_layers(placement, plan->layers, i); left > 0; left--)
            buffer_printf(facts, " %s %s", info->chip, info->runtime);
    }
}

bool identity_of_build(Buffer *out, Error *err) {
    Notes build = {.bytes = *out};
    dl_iterate_phdr(append_notes, &build);
    *out = build.bytes;
    return build.names_build ||
           FAIL(err, ERROR_UNSUPPORTED, "a disk cache needs a program that is linked with -Wl,--build-id");
}

bool identity_hash(const Checkpoint *checkpoint, const Hardware *hardware, const MemoryPlan *plan, PrefixHash *out,
                   Error *err) {
    Buffer facts = {0};
    if (!identity_of_build(&facts, err)) {
        buffer_free(&facts);
        return false;
    }
    buffer_printf(&facts, "%s %d %d %d %d", hardware->kernels.name, hardware->unfused_gdn,
                  hardware->driver && hardware->folds_weights, plan->gpu_layers, plan->host_expert_layers);
    append_cards(hardware, plan, &facts);
    const bool ok = checkpoint_fingerprint(checkpoint, &facts, err) &&
                    (!plan->drafter || checkpoint_fingerprint(checkpoint->drafter, &facts, err)) &&
                    (!facts.failed || FAIL_MEMORY(err));
    if (ok)
        *out = hash_extend(&(PrefixHash){0}, facts.data, facts.length);
    buffer_free(&facts);
    return ok;
}
