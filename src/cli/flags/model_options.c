#include "cli/flags/model_options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/locate.h"

bool model_options_parse_seed(const char *text, void *value, Error *err) {
    char *end;
    errno = 0;
    const long long seed = strtoll(text, &end, 10);
    if (end == text || *end || errno || seed < -1)
        return FAIL(err, ERROR_INVALID, "expected a whole number from -1 to %lld, not '%s'", LLONG_MAX, text);
    *(int64_t *)value = seed;
    return true;
}

// Other programs also write -1 for "all".
bool model_options_parse_top_k(const char *text, void *value, Error *err) {
    return flag_set(&(Flag){.kind = FLAG_INT, .value = value, .maximum = INT_MAX}, strcmp(text, "-1") ? text : "0",
                    err);
}

bool model_options_parse_samplers(const char *text, void *value, Error *err) {
    static const char GAPS[] = ";, ";
    SamplerOrder *order = value;
    *order = (SamplerOrder){.is_set = true};
    for (const char *name = text; *(name += strspn(name, GAPS)); name += strcspn(name, GAPS))
        if (!sampler_order_add(order, (Slice){name, strcspn(name, GAPS)}, err))
            return false;
    return true;
}

bool model_options_parse_sampler_letters(const char *text, void *value, Error *err) {
    return sampler_order_from_letters(value, slice_of(text), err);
}

bool model_options_parse(ModelOptions *options, const Command *command, int argc, char **argv, const char **rest,
                         Error *err) {
    const char *operands[MAX_OPERANDS];
    if (!args_parse(command, argc, argv, operands, err) || !template_flags_finish(&options->template, err) ||
        !hub_flags_model(&options->hub, &options->hub_model, err))
        return false;
    options->overrides.chat_template = options->template.source.data;
    if (options->hub_model.length)
        options->model = options->hub_model.data;
    if (options->model && command->max_operands && operands[command->max_operands - 1])
        return FAIL(err, ERROR_INVALID, "MODEL is given twice, as '%s' and '%s'", options->model, operands[0]);
    *rest = operands[options->model ? 0 : 1];
    if (!options->model)
        options->model = operands[0];
    return options->model ||
           FAIL(err, ERROR_INVALID, "no MODEL given; see '%s%s --help'", command_prefix(command), command->name);
}

void model_options_free(ModelOptions *options) {
    buffer_free(&options->hub_model);
    template_options_free(&options->template);
}

Instance *model_options_open(const ModelOptions *options, Error *err) {
    EngineOptions engine = options->engine;
    engine_options_from_environment(&engine);
    ModelPaths paths = {0};
    Instance *instance = locate_with_drafter(options->model, true, &engine.speculation, &paths, err)
                             ? instance_open(paths.model.data, &options->overrides, &engine, err)
                             : NULL;
    model_paths_free(&paths);
    return instance;
}

RequestDefaults model_options_defaults(const ModelOptions *options, const Dialect *dialect, const Instance *instance) {
    const RequestDefaults usual = dialect_defaults(dialect, instance_info(instance));
    const Sampling *recommended = &usual.sampling;
    const Sampling sampling = {
        .repetition_penalty =
            options->repetition_penalty >= 0 ? options->repetition_penalty : recommended->repetition_penalty,
        .repetition_window =
            options->repetition_window != INT_MIN ? options->repetition_window : recommended->repetition_window,
        .presence_penalty = options->presence_penalty,
        .frequency_penalty = options->frequency_penalty,
        .temperature = options->temperature >= 0 ? options->temperature : recommended->temperature,
        .top_k = options->top_k >= 0 ? options->top_k : recommended->top_k,
        .top_p = options->top_p >= 0 ? options->top_p : recommended->top_p,
        .min_p = options->min_p >= 0 ? options->min_p : recommended->min_p,
        .seed = (uint64_t)options->seed,
        .order = options->order.is_set ? options->order : recommended->order,
        .penalises_window = recommended->penalises_window,
    };
    return (RequestDefaults){.sampling = sampling,
                             .seeded = options->seed >= 0,
                             .max_tokens = options->max_tokens != INT_MIN ? options->max_tokens : usual.max_tokens,
                             .template_arguments = options->template.arguments,
                             .reasoning_budget = options->template.reasoning_budget,
                             .inline_reasoning = options->template.inline_reasoning};
}
