#include "engine/identity.h"

#include <link.h>
#include <string.h>

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    return false;
}

// The notes of a program or library include the linker's hash of it. The maths library counts as part of the build:
// rotations and GDN's gates come from it.
static int append_notes(struct dl_phdr_info *object, size_t size, void *out) {
    (void)size;
    if (!holds(object, (uintptr_t)identity_key) && !strstr(object->dlpi_name, "/libm."))
        return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_NOTE) // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives numbers
            buffer_append(out, (const void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz);
    return 0;
}

static bool append_weights(const Checkpoint *checkpoint, Buffer *facts, Error *err) {
    buffer_append(facts, &checkpoint->config, sizeof checkpoint->config);
    buffer_append(facts, &checkpoint->dflash, sizeof checkpoint->dflash);
    return checkpoint_fingerprint(checkpoint, facts, err);
}

bool identity_key(const Checkpoint *checkpoint, const Hardware *hardware, const MemoryPlan *plan, PrefixKey *out,
                  Error *err) {
    Buffer facts = {0};
    dl_iterate_phdr(append_notes, &facts);
    buffer_printf(&facts, "%s %d %d", hardware->kernels.name, hardware->unfused_gdn, plan->gpu_layers);
    if (hardware->driver)
        buffer_printf(&facts, " %s %s", hardware->driver->info.chip, hardware->driver->info.runtime);
    const bool ok = append_weights(checkpoint, &facts, err) &&
                    (!plan->drafter || append_weights(checkpoint->drafter, &facts, err)) &&
                    (!facts.failed || FAIL_MEMORY(err));
    if (ok)
        *out = key_extend(&(PrefixKey){0}, facts.data, facts.length);
    buffer_free(&facts);
    return ok;
}
