// What `heron doctor` says about GPUs before it runs anything on one.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/units.h"
#include "device/gpu/choose.h"
#include "device/gpu/discovery/budget.h"
#include "device/gpu/discovery/errata.h"

static void report_lines(const char *lead, const Buffer *lines, Buffer *out) {
    for (const char *line = buffer_string(lines), *end; (end = strchr(line, '\n')); line = end + 1)
        buffer_printf(out, "%s%.*s\n", lead, (int)(end - line), line);
}

static void report_drivers(Buffer *out) {
    static const char *const FILES[][2] = {
        {"amdgpu module", "/sys/module/amdgpu/version"}, // only AMD's own build has one
        {"amdgpu.cwsr_enable", "/sys/module/amdgpu/parameters/cwsr_enable"},
        {"nvidia module", "/sys/module/nvidia/version"},
    };
    char text[64];
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        if (topology_read_line(FILES[i][1], text, sizeof text))
            buffer_printf(out, "%s: %s\n", FILES[i][0], text);
}

static void report_runtime(const Vendor *vendor, const RuntimeSearch *search, Buffer *out) {
    buffer_printf(out, "%s runtime: ", vendor->label);
    if (search->loaded)
        buffer_printf(out, "%s, from %s\n", search->runtime.version, search->runtime.path);
    else if (search->problem.code == ERROR_NONE)
        buffer_append_string(out, "not needed, as no GPU for it is in view\n");
    if (search->problem.code == ERROR_NONE)
        return;
    buffer_printf(out, "%s%s\n", search->loaded ? "  " : "", search->problem.message);
    report_lines("  ", &search->attempts, out);
}

static void report_permission(const char *device, Buffer *out) {
    Error err;
    buffer_printf(out, "%s: %s\n", device, topology_may_open(device, &err) ? "may be opened" : err.message);
}

static void report_memory(const Card *card, Buffer *out) {
    const AmdNode *node = card->node;
    buffer_printf(out, "  VRAM: %s, of which %s is used\n", size_text(node->vram).text,
                  size_text(node->vram_used).text);
    if (card->facts.integrated)
        buffer_printf(out, "  GTT: %s, of which %s is used; ttm.pages_limit is %s\n", size_text(node->gtt).text,
                      size_text(node->gtt_used).text, node->ttm_limit ? size_text(node->ttm_limit).text : "unknown");
    if (node->pool)
        buffer_printf(out, "  the kernel's pool for compute: %s\n", size_text(node->pool).text);
    GpuInfo info;
    budget_memory(card, UINT64_MAX, &info);
    buffer_printf(out, "  heron may use %s, limited by %s\n", size_text(info.usable_bytes).text, info.limited_by);
}

static void report_card(const Card *card, Buffer *out) {
    const AmdNode *node = card->node;
    buffer_append_string(out, "GPU: ");
    card_describe(card, out);
    const char *pci = node ? node->pci : card->facts.pci;
    buffer_printf(out, "%s%s\n", *pci ? " at " : "", pci);
    if (card->problem.code != ERROR_NONE)
        buffer_printf(out, "  not usable: %s\n", card->problem.message);
    Buffer firmware = {0}, errata = {0};
    if (node) {
        topology_list_firmware(node, &firmware);
        buffer_printf(out, "  %u compute units, up to %u MHz\n  firmware:%s\n", node->compute_units, node->megahertz,
                      firmware.length ? buffer_string(&firmware) : " unknown");
    }
    if (node && node->gtt)
        report_memory(card, out);
    errata_list(card, &errata);
    report_lines("  warning: ", &errata, out);
    buffer_free(&firmware);
    buffer_free(&errata);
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
    report_drivers(out);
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
