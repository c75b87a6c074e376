// starved_load MODEL SAMPLES: loads the model again and again with one allocation failing: each in turn, or with
// SAMPLES above 0, so many of them. A load must fail for want of memory, or be as good as any. Prints how many did
// fail.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/prompt/prompt.h"
#include "runtime/instance.h"
#include "starved/allocations.h"
#include "text/grammar/token_index.h"

// `failing` counts from 1. Sets `*made` to how many allocations there were.
static Instance *load(const char *path, long failing, long *made, Error *err) {
    const EngineOptions options = {.context = 64, .parallel = 1, .threads = 1, .cpu_only = true, .host_cache_mib = 1};
    *allocations_left = failing;
    Runtime *runtime = runtime_share(&options, err);
    Instance *instance = runtime ? instance_open(runtime, path, &(ConfigOverrides){0}, &options, err) : NULL;
    runtime_release(runtime);
    if (instance) {
        const LoadedModel *model = instance_model(instance);
        *model->token_index = token_index_new(model->tokenizer, err); // as the first request with a schema does
        if (!*model->token_index) {
            instance_close(instance);
            instance = NULL;
        }
    }
    *made = failing - atomic_exchange(allocations_left, 0);
    return instance;
}

static bool is_alike(const Instance *instance, const Instance *usual) {
    const LoadedModel *a = instance_model(instance), *b = instance_model(usual);
    const TemplateTraits *traits = chat_template_traits(a->template, true),
                         *known = chat_template_traits(b->template, true);
    Error ignored;
    return instance_can_chat(instance, &ignored) && tokenizer_size(a->tokenizer) == tokenizer_size(b->tokenizer) &&
           tokenizer_eos(a->tokenizer) == tokenizer_eos(b->tokenizer) &&
           memcmp(traits->can, known->can, sizeof known->can) == 0 &&
           memcmp(traits->takes_effort, known->takes_effort, sizeof known->takes_effort) == 0 &&
           traits->shows_calls == known->shows_calls && traits->tools_variable == known->tools_variable &&
           traits->format.calls == known->format.calls && traits->inlines_reasoning == known->inlines_reasoning &&
           traits->spaces_answer == known->spaces_answer &&
           strcmp(instance_info(instance)->name, instance_info(usual)->name) == 0;
}

int main(int argc, char **argv) {
    Error err;
    long count, made, refused = 0, wrong = 0;
    Instance *usual = argc == 3 ? load(argv[1], 0, &count, &err) : NULL;
    if (!usual)
        return 2;
    const long samples = strtol(argv[2], NULL, 10), stride = samples > 0 && samples < count ? count / samples : 1;
    unsigned seed = 1;
    for (long first = 1; first <= count; first += stride) {
        const long failing = first + rand_r(&seed) * stride / (RAND_MAX + 1L);
        Instance *instance = load(argv[1], failing, &made, &err);
        refused += !instance;
        if (instance ? !is_alike(instance, usual) : err.code != ERROR_MEMORY) {
            fprintf(stderr, "allocation %ld of %ld: %s\n", failing, count, instance ? "another model" : err.message);
            wrong++;
        }
        instance_close(instance);
    }
    instance_close(usual);
    printf("%ld\n", refused);
    return wrong != 0;
}
