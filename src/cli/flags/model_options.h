// The flags that `run` and `serve` share, with llama.cpp's names.
#pragma once

#include "cli/flags/engine_flags.h"
#include "cli/flags/hub_flags.h"
#include "cli/flags/parameter_flags.h"
#include "cli/flags/template_flags.h"
#include "cli/logging.h"
#include "runtime/instance.h"
#include "server/core/dialect.h"

typedef struct {
    const char *model;
    HubOptions hub;
    Buffer hub_model; // `model` may point here
    EngineOptions engine;
    ConfigOverrides overrides;
    ParameterFlags parameters;
    TemplateOptions template;
} ModelOptions;

#define MODEL_OPTIONS_UNSET ((ModelOptions){.engine = SERVER_ENGINE_DEFAULTS})

// Rows for a command's table of flags.
// clang-format off
#define MODEL_FLAGS(options)                                                                                           \
    {"-m, --model, --model-path", "MODEL", "another way to give MODEL", FLAG_TEXT, .value = &(options).model},         \
    HUB_FLAGS((options).hub),                                                                                          \
    ENGINE_FLAGS((options).engine, (options).overrides),                                                               \
    PARAMETER_FLAGS((options).parameters),                                                                             \
    TEMPLATE_FLAGS((options).template),                                                                                \
    LOGGING_FLAGS
// clang-format on

// Parses the command line. MODEL is the first operand unless a flag gave it; `*rest` is the one after, or NULL.
bool model_options_parse(ModelOptions *options, const Command *command, int argc, char **argv, const char **rest,
                         Error *err);
void model_options_free(ModelOptions *options);

// Finds the model, downloading it if need be, and loads it.
Instance *model_options_open(const ModelOptions *options, Error *err);

// The flags laid over the model's recommendations and the dialect's defaults. Borrows from `options`.
RequestDefaults model_options_defaults(const ModelOptions *options, const Dialect *dialect, const Instance *instance);
