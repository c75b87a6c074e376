#include "device/gpu/discovery/errata.h"

#include <stdlib.h>
#include <string.h>

static bool graphs_variable_is(const char *value) {
    return strcmp(getenv("HERON_GPU_GRAPHS") ?: "", value) == 0;
}

static int hip_release(const Runtime *runtime) {
    return runtime && runtime->vendor == &HIP_VENDOR ? runtime->release_number : 0;
}

// Stale replays strike only some processes, and only at times, so no check at load can clear such a runtime.
static bool may_replay_stale_data(const Runtime *runtime) {
    return hip_release(runtime) == 702;
}

const char *errata_against_graphs(const Runtime *runtime) {
    if (graphs_variable_is("0"))
        return "HERON_GPU_GRAPHS is 0";
    return may_replay_stale_data(runtime) && !graphs_variable_is("1") ? "HIP 7.2 may replay them with stale data"
                                                                      : NULL;
}

// gfx1151 has half as many registers again as its siblings. Unless both the runtime and the kernel know that, the room
// for saving a preempted wave is too small. ROCm 7.9 and 7.10 were previews that came before 7.2.
static void list_register_faults(const Card *card, Buffer *out) {
    const int release = hip_release(card->runtime);
    if (release && (release < 702 || release == 709 || release == 710))
        buffer_printf(out, "%s miscounts gfx1151's registers, which can crash or hang it; install ROCm 7.13 or later\n",
                      card->runtime->version);
    if (card->node && !card->node->reports_save_area)
        buffer_append_string(out, "this Linux kernel lacks the fix for gfx1151's register count, so the GPU can crash "
                                  "or hang; install Linux 6.18.4 or later, or Ubuntu's OEM kernel 1018 or later\n");
}

void errata_list(const Card *card, Buffer *out) {
    const bool halo = strcmp(card->facts.chip, "gfx1151") == 0;
    if (halo)
        list_register_faults(card, out);
    if ((halo || strcmp(card->facts.chip, "gfx1150") == 0) && card->node && card->node->mes_firmware == 0x83)
        buffer_printf(out,
                      "MES firmware 0x83, from linux-firmware 20251125, causes page faults and hangs on %s; install "
                      "linux-firmware 20260110 or later, and reboot\n",
                      card->facts.chip);
    if (may_replay_stale_data(card->runtime) && !graphs_variable_is("0"))
        buffer_printf(out, "%s may replay graphs with stale data, %s; install ROCm 7.13 or later\n",
                      card->runtime->version,
                      graphs_variable_is("1") ? "and HERON_GPU_GRAPHS=1 uses them anyway"
                                              : "so kernels are launched one by one, which is slower");
}
