// Loads a model, and passes requests to those who prepare them for its engine.
#include "runtime/instance.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "runtime/draft_vocabulary.h"
#include "runtime/embeddings.h"
#include "runtime/preparers.h"
#include "text/grammar/token_index.h"

static const Sampling DEFAULT_SAMPLING = {.temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0};

struct Instance {
    Runtime *runtime;
    LoadedModel model;
    InstanceInfo info;
    char *name;
    TokenIndex *token_index;
    Preparers *preparers;
};

static Sampling choose_sampling(const RecommendedSampling *recommended) {
    return (Sampling){
        .repetition_penalty = recommended->repetition_penalty < 0 ? 1 : recommended->repetition_penalty,
        .repetition_window = -1,
        .temperature = recommended->temperature < 0 ? DEFAULT_SAMPLING.temperature : recommended->temperature,
        .top_k = recommended->top_k < 0 ? DEFAULT_SAMPLING.top_k : recommended->top_k,
        .top_p = recommended->top_p < 0 ? DEFAULT_SAMPLING.top_p : recommended->top_p,
        .min_p = recommended->min_p < 0 ? DEFAULT_SAMPLING.min_p : recommended->min_p,
    };
}

static uint64_t *mask_stop_tokens(const Tokenizer *tokenizer, Error *err) {
    const int size = tokenizer_size(tokenizer);
    uint64_t *allowed = calloc(DIVIDE_UP((size_t)size, 64), sizeof *allowed);
    if (!allowed)
        error_out_of_memory(err);
    for (int token = 0; allowed && token < size; token++)
        allowed[token / 64] |= (uint64_t)!tokenizer_is_stop(tokenizer, token) << token % 64;
    return allowed;
}

// The weights come last: a bad tokenizer is refused at once, and its parse tree is gone before they need the memory.
static bool load(Instance *instance, const Checkpoint *checkpoint, const char *template_source,
                 const EngineOptions *options, Error *err) {
    LoadedModel *model = &instance->model;
    model->token_index = &instance->token_index;
    model->tokenizer = checkpoint_tokenizer(checkpoint, err);
    model->template = model->tokenizer && draft_vocabulary_check(checkpoint, model->tokenizer, err)
                          ? chat_template_load(checkpoint, model->tokenizer, err)
                          : NULL;
    if (model->template && template_source && !chat_template_replace(model->template, slice_of(template_source), err))
        return false;
    model->non_eos_mask = model->template ? mask_stop_tokens(model->tokenizer, err) : NULL;
    model->engine = model->non_eos_mask ? runtime_open_engine(instance->runtime, checkpoint, options, err) : NULL;
    if (!model->engine)
        return false;
    instance->name = strdup(checkpoint->name);
    instance->info = (InstanceInfo){.name = instance->name,
                                    .engine = *engine_info(model->engine),
                                    .vocabulary = tokenizer_size(model->tokenizer),
                                    .sampling = choose_sampling(&checkpoint->sampling),
                                    .recommended = checkpoint->sampling,
                                    .config = checkpoint->config,
                                    .type_name = checkpoint->type_name,
                                    .parameters = checkpoint->parameters,
                                    .weight_bytes = checkpoint->weight_bytes};
    return instance->name || FAIL_MEMORY(err);
}

// The engine goes before the tokenizer, which ending its jobs reads.
void instance_close(Instance *instance) {
    if (!instance)
        return;
    preparers_stop(instance->preparers);
    runtime_close_engine(instance->runtime, instance->model.engine);
    token_index_free(instance->token_index);
    chat_template_free(instance->model.template);
    tokenizer_free(instance->model.tokenizer);
    free(instance->model.non_eos_mask);
    free(instance->name);
    free(instance);
    malloc_trim(0); // blocks below malloc's threshold for mapping would otherwise stay with the process
}

Instance *instance_open(Runtime *runtime, const char *model_path, const ConfigOverrides *overrides,
                        const EngineOptions *options, Error *err) {
    Instance *instance = calloc(1, sizeof *instance);
    if (!instance) {
        error_out_of_memory(err);
        return NULL;
    }
    instance->runtime = runtime;
    Checkpoint *checkpoint = checkpoint_open_with(model_path, overrides, err);
    const bool loaded = checkpoint && speculation_open_drafter(checkpoint, model_path, &options->speculation, err) &&
                        load(instance, checkpoint, overrides ? overrides->chat_template : NULL, options, err);
    checkpoint_close(checkpoint);
    instance->preparers = loaded ? preparers_start(err) : NULL;
    if (instance->preparers)
        return instance;
    instance_close(instance);
    return NULL;
}

const InstanceInfo *instance_info(const Instance *instance) {
    return &instance->info;
}

const LoadedModel *instance_model(const Instance *instance) {
    return &instance->model;
}

EngineStats instance_stats(Instance *instance) {
    return engine_stats(instance->model.engine);
}

bool instance_can_generate(const Instance *instance, Error *err) {
    return !instance->info.config.only_embeds ||
           FAIL(err, ERROR_UNSUPPORTED, "%s is an embedding model: it gives vectors, and cannot chat or write text",
                instance->name);
}

bool instance_can_chat(const Instance *instance, Error *err) {
    return instance_can_generate(instance, err) && chat_template_usable(instance->model.template, err);
}

Reply *instance_submit(Instance *instance, const Request *request, Error *err) {
    if (request->kind == REQUEST_EMBED ? !embeddings_fit(request->embeddings, &instance->info, err)
                                       : request->kind == REQUEST_GENERATE && !instance_can_generate(instance, err))
        return NULL;
    Reply *reply = reply_new(&instance->model, request);
    if (reply && preparers_add(instance->preparers, reply, request->weight))
        return reply;
    reply_free(reply);
    error_out_of_memory(err);
    return NULL;
}

uint64_t random_seed(void) {
    uint64_t seed;
    return getentropy(&seed, sizeof seed) == 0 ? seed : (uint64_t)(clock_seconds() * 1e9);
}
