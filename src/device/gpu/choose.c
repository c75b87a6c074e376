#include "device/gpu/choose.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "device/gpu/discovery/survey.h"
#include "device/gpu/images.h"
#include "device/step.h"

static char targets[256];

static void join_targets(void) {
    for (const GpuImage *image = gpu_images(); image->target; image++) {
        const size_t length = strlen(targets);
        snprintf(targets + length, sizeof targets - length, "%s%s", length ? " " : "", image->target);
    }
}

const char *gpu_targets(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, join_targets);
    return targets;
}

static bool is_usable(const Card *card) {
    return card->problem.code == ERROR_NONE;
}

// Whether running on the CPU instead would be a surprise. Most laptops have a small GPU, and no runtime for it.
static bool counts(const Card *card) {
    return !card->hidden && (is_usable(card) || !card_is_small(card));
}

enum { RANK_DISCRETE = 5 };

// An unusable card comes before a small one, so that its fault is reported and not worked around.
static int rank(const Card *card) {
    if (card_is_small(card))
        return 1;
    if (!is_usable(card))
        return card->image ? 3 : 2;
    return card->facts.integrated ? 4 : RANK_DISCRETE;
}

static const Vendor *vendor_of(const Card *card) {
    return card->runtime ? card->runtime->vendor : card->node ? &HIP_VENDOR : &CUDA_VENDOR;
}

// The best card of one vendor, or for NULL of any.
static const Card *best_card(const Survey *survey, const Vendor *vendor) {
    const Card *best = NULL;
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++)
        if (counts(card) && (!vendor || vendor_of(card) == vendor) &&
            (!best || rank(card) > rank(best) || (rank(card) == rank(best) && card->facts.memory > best->facts.memory)))
            best = card;
    return best;
}

static const Card *card_named(const Survey *survey, const char *name) {
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++)
        if (card->runtime && strcasecmp(card->label, name) == 0)
            return card;
    return NULL;
}

static const char *why_passed_over(const Card *card, const Card *chosen) {
    if (chosen && !card->hidden && card_is_small(card) && !card_is_small(chosen))
        return "it is a small integrated GPU";
    if (!chosen || !is_usable(card))
        return card->problem.message;
    if (card->facts.integrated && !chosen->facts.integrated)
        return "a discrete GPU is faster";
    return card->facts.memory < chosen->facts.memory ? "it has less memory" : "it comes later";
}

// With no GPU in view there is nothing to say, unless a runtime was named or failed, as it may under WSL.
static void explain_no_gpu(const Survey *survey, Buffer *reason) {
    const RuntimeSearch *search = survey->cuda.loaded ? &survey->cuda : &survey->hip;
    if (search->loaded && search->problem.code != ERROR_NONE)
        buffer_printf(reason, "the CPU; %s", search->problem.message);
    else if (runtime_override())
        buffer_append_string(reason, "the CPU; HERON_GPU_LIBRARY shows no GPU");
}

// `chosen` is NULL for the CPU.
static void explain(const Survey *survey, const Card *chosen, bool named, Buffer *reason) {
    if (chosen)
        card_describe(chosen, reason);
    else if (survey->card_count)
        buffer_append_string(reason, "the CPU");
    else
        explain_no_gpu(survey, reason);
    if (named || (chosen && survey->card_count == 1)) {
        buffer_append_string(reason, named ? ", as asked" : ", the only GPU");
        return;
    }
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++) {
        if (card != chosen) {
            buffer_append_string(reason, "; not ");
            card_describe(card, reason);
            buffer_printf(reason, ": %s", why_passed_over(card, chosen));
        }
    }
}

static bool refuse(const Card *card, Error problem, Error *err) {
    Buffer name = {0};
    card_describe(card, &name);
    error_set(err, problem.code, "cannot use %s: %s; or pass --cpu to run without it", buffer_string(&name),
              problem.message);
    buffer_free(&name);
    return false;
}

static bool refuse_name(const Survey *survey, const char *wanted, Error *err) {
    Buffer labels = {0};
    const Card *unlisted = NULL; // the name may be meant for this one
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++) {
        if (card->runtime)
            buffer_printf(&labels, "%s%s", labels.length ? ", " : "", card->label);
        else if (!unlisted || rank(card) > rank(unlisted))
            unlisted = card;
    }
    if (unlisted) {
        refuse(unlisted, unlisted->problem, err);
        error_prefix(err, "there is no GPU named '%s'", wanted);
    } else {
        error_set(err, ERROR_INVALID, "there is no GPU named '%s'; this machine has %s", wanted,
                  labels.length ? buffer_string(&labels) : "none, so pass --cpu");
    }
    buffer_free(&labels);
    return false;
}

static bool check_override(const Survey *survey, Error *err) {
    const Error *override = survey->hip.problem.code != ERROR_NONE ? &survey->hip.problem : &survey->cuda.problem;
    return !runtime_override() || survey->card_count || override->code == ERROR_NONE ||
           FAIL(err, override->code, "%s; or pass --cpu to run without a GPU", override->message);
}

static bool choose_from(Survey *survey, const char *wanted, Driver **out, Buffer *reason, Error *err) {
    if (!check_override(survey, err))
        return false;
    const Card *card = wanted ? card_named(survey, wanted) : best_card(survey, NULL);
    if (wanted && !card)
        return refuse_name(survey, wanted, err);
    if (card && !is_usable(card))
        return refuse(card, card->problem, err);
    *out = card ? card_open(card, err) : NULL;
    if (card && !*out) {
        if (wanted || !card_is_small(card))
            return refuse(card, *err, err);
        survey->cards[card - survey->cards].problem = *err;
    }
    explain(survey, *out ? card : NULL, wanted, reason);
    return true;
}

bool gpu_choose(const char *wanted, Driver **out, Buffer *reason, Error *err) {
    *out = NULL;
    Survey *survey = survey_take();
    if (!survey)
        return FAIL_MEMORY(err);
    const bool chosen = choose_from(survey, wanted, out, reason, err);
    survey_free(survey);
    return chosen;
}

static bool is_teammate(const Card *card, const Card *best) {
    return best && rank(best) == RANK_DISCRETE && rank(card) == RANK_DISCRETE && vendor_of(card) == vendor_of(best);
}

int gpu_list_group(Buffer *names) {
    Survey *survey = survey_take();
    if (!survey)
        return 0;
    const Card *best = best_card(survey, NULL);
    int count = 0;
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count && count < MAX_CARDS; card++)
        if (is_teammate(card, best))
            buffer_printf(names, "%s%s", count++ ? "," : "", card->label);
    survey_free(survey);
    return count;
}

static bool refuse_vendor(const Survey *survey, const Vendor *vendor, Error *err) {
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++)
        if (vendor_of(card) == vendor)
            return refuse(card, card->problem, err);
    const Error *problem = vendor == &HIP_VENDOR ? &survey->hip.problem : &survey->cuda.problem;
    if (problem->code != ERROR_NONE)
        return FAIL(err, problem->code, "%s", problem->message);
    return FAIL(err, ERROR_UNSUPPORTED, "this machine shows no %s GPU", vendor == &HIP_VENDOR ? "AMD" : "NVIDIA");
}

bool gpu_find(const char *vendor, char name[GPU_LABEL_SIZE], Error *err) {
    Survey *survey = survey_take();
    if (!survey)
        return FAIL_MEMORY(err);
    const Vendor *wanted = !vendor ? NULL : strcasecmp(vendor, HIP_VENDOR.label) == 0 ? &HIP_VENDOR : &CUDA_VENDOR;
    const Card *card = best_card(survey, wanted);
    bool ok;
    if (card)
        ok = is_usable(card) || refuse(card, card->problem, err);
    else
        ok = wanted ? refuse_vendor(survey, wanted, err) : check_override(survey, err);
    snprintf(name, GPU_LABEL_SIZE, "%s", card ? card->label : "");
    survey_free(survey);
    return ok;
}

bool gpu_memory(const char *name, uint64_t *total, uint64_t *available, Error *err) {
    Survey *survey = survey_take();
    if (!survey)
        return FAIL_MEMORY(err);
    const Card *card = card_named(survey, name);
    const bool ok = card ? card_memory(card, total, available, err) : refuse_name(survey, name, err);
    survey_free(survey);
    return ok;
}

void gpu_list(Buffer *out) {
    Survey *survey = survey_take();
    if (!survey) {
        out->failed = true;
        return;
    }
    const Card *best = best_card(survey, NULL);
    for (const Card *card = survey->cards; card < survey->cards + survey->card_count; card++) {
        card_describe(card, out);
        if (is_usable(card))
            buffer_append_string(out, card == best || is_teammate(card, best) ? ": the default\n" : ": usable\n");
        else
            buffer_printf(out, ": not usable: %s\n", card->problem.message);
    }
    survey_free(survey);
}
