#include "device/gpu/discovery/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "base/units.h"
#include "device/gpu/choose.h"
#include "device/gpu/images.h"

static const char WSL_DEVICE[] = "/dev/dxg"; // which may lead to any vendor's GPU, or to none

static const char *image_for(const char *target) {
    for (const GpuImage *image = gpu_images(); image->target; image++)
        if (strcmp(image->target, target) == 0)
            return image->bytes;
    return NULL;
}

bool card_is_small(const Card *card) {
    return card->facts.integrated && strncmp(card->facts.chip, "gfx", 3) == 0 &&
           strcmp(card->facts.chip, "gfx1151") != 0;
}

void card_describe(const Card *card, Buffer *out) {
    const DeviceFacts *facts = &card->facts;
    if (card->runtime)
        buffer_printf(out, "%s (%s, ", card->label, facts->name);
    else
        buffer_printf(out, "the %s%s", facts->name, facts->chip[0] ? " (" : "");
    if (facts->chip[0])
        buffer_printf(out, "%s, %s)", facts->chip, facts->integrated ? "integrated" : size_text(facts->memory).text);
}

// Without kernels nothing else is worth mending, so this replaces any other problem.
static void find_image(Card *card) {
    const DeviceFacts *facts = &card->facts;
    card->image = image_for(facts->target);
    if (card->image || card->hidden)
        return;
    if (!facts->target[0])
        error_set(&card->problem, ERROR_UNSUPPORTED, "heron needs sm_80 or later, and this is %s", facts->chip);
    else if (!*gpu_targets())
        error_set(&card->problem, ERROR_UNSUPPORTED,
                  "this build has no GPU kernels; install clang-22 and lld-22, and build heron again");
    else
        error_set(&card->problem, ERROR_UNSUPPORTED, "this build has no kernels for %s, only for %s", facts->target,
                  gpu_targets());
}

static Card *add_card(Survey *survey) {
    Card *card = &survey->cards[MIN(survey->card_count, MOST_GPUS - 1)];
    survey->card_count = MIN(survey->card_count + 1, MOST_GPUS);
    *card = (Card){0};
    return card;
}

// The runtimes apply these variables themselves. This finds one that is set, or with `to_nothing` one that lists no
// GPU, which holds even where there is no runtime.
static const char *visibility_variable(const Vendor *vendor, bool to_nothing) {
    for (const char *const *name = vendor->visibility_variables; *name; name++) {
        const char *value = getenv(*name);
        if (value && (!to_nothing || !*value || *value == '-'))
            return *name;
        if (value && strcmp(*name, "HIP_VISIBLE_DEVICES") == 0)
            break; // HIP then ignores CUDA's
    }
    return NULL;
}

static void hide(Card *card, const char *variable) {
    card->hidden = true;
    error_set(&card->problem, ERROR_INVALID, "%s='%s' hides it", variable, getenv(variable));
}

// Adds the cards that the vendor's runtime lists. Finding none is not a problem of the runtime's.
static void ask_runtime(Survey *survey, const Vendor *vendor, RuntimeSearch *search) {
    const Runtime *runtime = &search->runtime;
    search->loaded = runtime_load(vendor, &search->runtime, &search->attempts, &search->problem);
    if (!search->loaded)
        return;
    int count = 0;
    const int code = runtime->init(0) ?: runtime->count_devices(&count);
    if (code == RUNTIME_NO_DEVICE || code == RUNTIME_STUB ||
        !runtime_check(runtime, code, "starting the runtime", &search->problem))
        return;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        Card *card = add_card(survey);
        card->runtime = runtime;
        snprintf(card->label, sizeof card->label, "%s%d", vendor->label, ordinal);
        if (runtime_check(runtime, vendor->describe(runtime, ordinal, &card->facts), "describing it", &card->problem))
            find_image(card);
    }
}

// Says why its runtime does not list a GPU that the system has, and that may be opened.
static void explain_absence(Card *card, const Vendor *vendor, const RuntimeSearch *search) {
    const char *variable = visibility_variable(vendor, false);
    if (search->problem.code != ERROR_NONE)
        card->problem = search->problem;
    else if (!search->loaded)
        hide(card, "HERON_GPU_LIBRARY");
    else if (variable)
        hide(card, variable);
    else
        error_set(&card->problem, ERROR_UNSUPPORTED, "%s does not list it; %s", search->runtime.version,
                  vendor->upgrade);
}

// The kernel knows the real chip, while HSA_OVERRIDE_GFX_VERSION changes what the runtime reports and loads.
static void attach_node(Card *card, const AmdNode *node) {
    DeviceFacts *facts = &card->facts;
    if (card->runtime && strcmp(facts->chip, node->chip) != 0)
        error_set(&card->problem, ERROR_UNSUPPORTED, "the runtime takes this %s for a %s; %s", node->chip, facts->chip,
                  getenv("HSA_OVERRIDE_GFX_VERSION") ? "unset HSA_OVERRIDE_GFX_VERSION" : HIP_VENDOR.upgrade);
    card->node = node;
    facts->integrated |= node->integrated;
    memcpy(facts->chip, node->chip, sizeof facts->chip);
    memcpy(facts->target, node->chip, sizeof facts->target);
    find_image(card);
}

static Card *card_at_address(Survey *survey, const char *pci) {
    for (int i = 0; i < survey->card_count; i++)
        if (!survey->cards[i].node && strcasecmp(survey->cards[i].facts.pci, pci) == 0)
            return &survey->cards[i];
    return NULL;
}

static void survey_amd(Survey *survey) {
    survey->node_count = topology_amd_nodes(survey->nodes);
    const char *all_hidden = visibility_variable(&HIP_VENDOR, true);
    if (!all_hidden && (survey->node_count || runtime_override() || topology_has(WSL_DEVICE)))
        ask_runtime(survey, &HIP_VENDOR, &survey->hip);
    for (int i = 0; i < survey->node_count; i++) {
        const AmdNode *node = &survey->nodes[i];
        Card *card = card_at_address(survey, node->pci);
        if (!card) {
            card = add_card(survey);
            card->facts = (DeviceFacts){.name = "AMD GPU", .memory = node->vram};
            if (all_hidden)
                hide(card, all_hidden);
            else if (topology_may_open("/dev/kfd", &card->problem) &&
                     topology_may_open(node->render_node, &card->problem))
                explain_absence(card, &HIP_VENDOR, &survey->hip);
        }
        attach_node(card, node);
    }
}

// A container without GPUs still sees the host's driver in /proc, so only a device file proves that one is present.
static void survey_nvidia(Survey *survey) {
    const bool present = topology_has("/dev/nvidia[0-9]*");
    const char *all_hidden = visibility_variable(&CUDA_VENDOR, true);
    const int before = survey->card_count;
    if (!all_hidden &&
        (present || runtime_override() || topology_has("/proc/driver/nvidia") || topology_has(WSL_DEVICE)))
        ask_runtime(survey, &CUDA_VENDOR, &survey->cuda);
    if (!present || survey->card_count > before)
        return;
    Card *card = add_card(survey);
    card->facts = (DeviceFacts){.name = "NVIDIA GPU", .target = "ptx"};
    if (all_hidden)
        hide(card, all_hidden);
    else if (topology_may_open("/dev/nvidiactl", &card->problem))
        explain_absence(card, &CUDA_VENDOR, &survey->cuda);
    find_image(card);
}

Survey *survey_take(void) {
    Survey *survey = calloc(1, sizeof *survey);
    if (survey) {
        survey_amd(survey);
        survey_nvidia(survey);
    }
    return survey;
}

void survey_free(Survey *survey) {
    buffer_free(&survey->hip.attempts);
    buffer_free(&survey->cuda.attempts);
    free(survey);
}
