// What `heron doctor` says about GPUs before it runs anything on one.
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "device/gpu/budget.h"
#include "device/gpu/choose.h"

static void report_runtime(const Vendor *vendor, const RuntimeSearch *search, Buffer *out) {
    buffer_printf(out, "%s runtime: ", vendor->label);
    if (search->loaded)
        buffer_printf(out, "%s, from %s\n", search->runtime.version, search->runtime.path);
    else if (search->problem.code == ERROR_NONE)
        buffer_append_string(out, "not needed, as no GPU for it is in view\n");
    if (search->problem.code == ERROR_NONE)
        return;
    buffer_printf(out, "%s%s\n", search->loaded ? "  " : "", search->problem.message);
    for (const char *line = buffer_string(&search->attempts), *end; (end = strchr(line, '\n')); line = end + 1)
        buffer_printf(out, "  %.*s\n", (int)(end - line), line);
}

static void report_permission(const char *device, Buffer *out) {
    Error err;
    buffer_printf(out, "%s: %s\n", device, topology_may_open(device, &err) ? "may be opened" : err.message);
}

static void report_card(const Card *card, Buffer *out) {
    buffer_append_string(out, "GPU: ");
    card_describe(card, out);
    const char *pci = card->node ? card->node->pci : card->facts.pci;
    buffer_printf(out, "%s%s\n", *pci ? " at " : "", pci);
    if (card->problem.code != ERROR_NONE)
        buffer_printf(out, "  not usable: %s\n", card->problem.message);
    const AmdNode *node = card->node;
    if (!node || !node->gtt)
        return;
    buffer_printf(out, "  VRAM: %s, of which %s is used\n", size_text(node->vram).text,
                  size_text(node->vram_used).text);
    if (card->facts.integrated) {
        GpuInfo info;
        budget_memory(card, 0, &info);
        buffer_printf(out, "  GTT (ttm.pages_limit): %s, of which %s is used\n", size_text(node->gtt).text,
                      size_text(node->gtt_used).text);
        buffer_printf(out, "  heron may use %s, limited by %s\n", size_text(info.usable_bytes).text, info.limited_by);
    }
}

static void report_variables(Buffer *out) {
    for (const char *const *name = HIP_VENDOR.visibility_variables; *name; name++) // which include CUDA's
        if (getenv(*name))
            buffer_printf(out, "%s: '%s'\n", *name, getenv(*name));
    const char *override = getenv("HSA_OVERRIDE_GFX_VERSION");
    if (override)
        buffer_printf(out,
                      "warning: HSA_OVERRIDE_GFX_VERSION is '%s'; unset it, since heron runs only kernels that were "
                      "built for the real chip\n",
                      override);
}

void gpu_diagnose(Buffer *out) {
    Survey *survey = survey_take();
    if (!survey) {
        out->failed = true;
        return;
    }
    buffer_printf(out, "GPU kernels: %s\n", *gpu_targets() ? gpu_targets() : "none in this build");
    report_runtime(&HIP_VENDOR, &survey->hip, out);
    report_runtime(&CUDA_VENDOR, &survey->cuda, out);
    if (survey->node_count || topology_has("/dev/kfd"))
        report_permission("/dev/kfd", out);
    for (int i = 0; i < survey->node_count; i++)
        report_permission(survey->nodes[i].render_node, out);
    if (topology_has("/dev/nvidia[0-9]*"))
        report_permission("/dev/nvidiactl", out);
    for (int i = 0; i < survey->card_count; i++)
        report_card(&survey->cards[i], out);
    if (!survey->card_count)
        buffer_append_string(out, "GPU: none found\n");
    report_variables(out);
    survey_free(survey);
}
