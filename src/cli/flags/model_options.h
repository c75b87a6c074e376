// The flags that `run` and `serve` share, with llama.cpp's names.
#pragma once

#include "cli/flags/engine_flags.h"
#include "cli/flags/hub_flags.h"
#include "cli/flags/template_flags.h"
#include "cli/logging.h"
#include "runtime/instance.h"
#include "server/core/dialect.h"

// A negative number leaves the choice to the model or to the dialect.
typedef struct {
    const char *model;
    HubOptions hub;
    Buffer hub_model; // `model` may point here
    EngineOptions engine;
    ConfigOverrides overrides;
    int top_k;
    int max_tokens, repetition_window; // for these two, only INT_MIN does
    float temperature, top_p, min_p, repetition_penalty;
    float presence_penalty, frequency_penalty; // these two may be negative
    int64_t seed;
    SamplerOrder order;
    TemplateOptions template;
} ModelOptions;

#define MODEL_OPTIONS_UNSET                           \
    ((ModelOptions){.engine = SERVER_ENGINE_DEFAULTS, \
                    .top_k = -1,                      \
                    .max_tokens = INT_MIN,            \
                    .temperature = -1,                \
                    .top_p = -1,                      \
                    .min_p = -1,                      \
                    .repetition_penalty = -1,         \
                    .repetition_window = INT_MIN,     \
                    .seed = -1,                       \
                    .template = {.reasoning_budget = -1}})

// Rows for a command's table of flags.
// clang-format off
#define MODEL_FLAGS(options)                                                                                           \
    {"-m, --model, --model-path", "MODEL", "another way to give MODEL", FLAG_TEXT, .value = &(options).model},         \
    HUB_FLAGS((options).hub),                                                                                          \
    ENGINE_FLAGS((options).engine, (options).overrides),                                                               \
    {"--temp, --temperature", "T", "temperature; 0 always takes the likeliest token (default: the model's)",           \
     FLAG_FLOAT, &(options).temperature, 0, MAX_TEMPERATURE, NULL},                                                    \
    {"--top-k", "K", "draw from the K likeliest tokens; 0 keeps all (default: the model's)",                           \
     FLAG_CUSTOM, &(options).top_k, .parse = model_options_parse_top_k},                                               \
    {"--top-p", "P", "draw from the likeliest tokens that add up to P; 1 keeps all (default: the model's)",            \
     FLAG_FLOAT, &(options).top_p, 0, 1, NULL},                                                                        \
    {"--min-p", "P", "drop tokens under P times as likely as the best; 0 keeps all (default: the model's)",            \
     FLAG_FLOAT, &(options).min_p, 0, 1, NULL},                                                                        \
    {"--repeat-penalty", "X", "make tokens that have been seen less likely; 1 for none (default: the model's)",        \
     FLAG_FLOAT, &(options).repetition_penalty, 0, MAX_REPETITION_PENALTY, NULL},                                      \
    {"--repeat-last-n", "N", "how many of the last tokens count as seen (default: -1, all)",                           \
     FLAG_INT, &(options).repetition_window, -1, INT_MAX, NULL},                                                       \
    {"--presence-penalty", "X", "subtract X from the logit of each token in the reply so far (default: 0)",            \
     FLAG_FLOAT, &(options).presence_penalty, -2, 2, NULL},                                                            \
    {"--frequency-penalty", "X", "likewise, for each time that it is there (default: 0)",                              \
     FLAG_FLOAT, &(options).frequency_penalty, -2, 2, NULL},                                                           \
    {"--samplers", "LIST", "the stages that act, in order (default: penalties;temperature;top_k;top_p;min_p)",         \
     FLAG_CUSTOM, &(options).order, .parse = model_options_parse_samplers},                                            \
    {"--sampler-seq, --sampling-seq", "LETTERS", "the same with a letter for each, as in etkpm",                       \
     FLAG_CUSTOM, &(options).order, .parse = model_options_parse_sampler_letters},                                     \
    {"-s, --seed", "N", "the same seed gives the same reply (default: -1, a new one for each reply)",                  \
     FLAG_CUSTOM, &(options).seed, .parse = model_options_parse_seed},                                                 \
    {"-n, --predict, --n-predict", "N", "the most tokens in a reply (default: -1, as many as the context holds)",      \
     FLAG_INT, &(options).max_tokens, -2, INT_MAX, NULL},                                                              \
    TEMPLATE_FLAGS((options).template),                                                                                \
    LOGGING_FLAGS
// clang-format on

bool model_options_parse_seed(const char *text, void *value, Error *err);
bool model_options_parse_top_k(const char *text, void *value, Error *err);
bool model_options_parse_samplers(const char *text, void *value, Error *err);
bool model_options_parse_sampler_letters(const char *text, void *value, Error *err);

// Parses the command line. MODEL is the first operand unless a flag gave it; `*rest` is the one after, or NULL.
bool model_options_parse(ModelOptions *options, const Command *command, int argc, char **argv, const char **rest,
                         Error *err);
void model_options_free(ModelOptions *options);

// Finds the model, downloading it if need be, and loads it.
Instance *model_options_open(const ModelOptions *options, Error *err);

// The flags laid over the model's recommendations and the dialect's defaults. Borrows from `options`.
RequestDefaults model_options_defaults(const ModelOptions *options, const Dialect *dialect, const Instance *instance);
