#include "cli/model_options.h"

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

bool model_options_parse_template_arguments(const char *text, void *value, Error *err) {
    json_object **arguments = (json_object **)value;
    json_object_put(*arguments);
    if (!json_parse(text, strlen(text), arguments, err))
        return false;
    if (!json_object_is_type(*arguments, json_type_object))
        return FAIL(err, ERROR_INVALID, "expected a JSON object, such as '{\"enable_thinking\":false}'");
    json_object *thinking = json_member(*arguments, "enable_thinking");
    return !thinking || json_object_is_type(thinking, json_type_boolean) ||
           FAIL(err, ERROR_INVALID, "enable_thinking must be true or false, without quotes");
}

bool model_options_parse(ModelOptions *options, const Command *command, int argc, char **argv, const char **rest,
                         Error *err) {
    const char *operands[MAX_OPERANDS];
    if (!args_parse(command, argc, argv, operands, err))
        return false;
    if (options->model && operands[command->max_operands - 1])
        return FAIL(err, ERROR_INVALID, "MODEL is given twice, as '%s' and '%s'", options->model, operands[0]);
    *rest = operands[options->model ? 0 : 1];
    if (!options->model)
        options->model = operands[0];
    return options->model || FAIL(err, ERROR_INVALID, "no MODEL given; see 'heron %s --help'", command->name);
}

void model_options_free(ModelOptions *options) {
    json_object_put(options->template_arguments);
}

Session *model_options_open(const ModelOptions *options, Error *err) {
    EngineOptions engine = options->engine;
    engine_options_from_environment(&engine);
    Buffer path = {0}, draft_path = {0};
    Session *session = locate_model(options->model, true, &path, err) &&
                               speculation_flags_locate(&engine.speculation, true, &draft_path, err)
                           ? session_open(buffer_string(&path), &options->overrides, &engine, err)
                           : NULL;
    buffer_free(&path);
    buffer_free(&draft_path);
    return session;
}

RequestDefaults model_options_defaults(const ModelOptions *options, const Session *session) {
    const Sampling *recommended = &session_info(session)->sampling;
    const Sampling sampling = {
        .repetition_penalty =
            options->repetition_penalty >= 0 ? options->repetition_penalty : recommended->repetition_penalty,
        .repetition_window = options->repetition_window,
        .presence_penalty = options->presence_penalty,
        .frequency_penalty = options->frequency_penalty,
        .temperature = options->temperature >= 0 ? options->temperature : recommended->temperature,
        .top_k = options->top_k >= 0 ? options->top_k : recommended->top_k,
        .top_p = options->top_p >= 0 ? options->top_p : recommended->top_p,
        .min_p = options->min_p >= 0 ? options->min_p : recommended->min_p,
        .seed = (uint64_t)options->seed,
    };
    return (RequestDefaults){.sampling = sampling,
                             .seeded = options->seed >= 0,
                             .max_tokens = options->max_tokens,
                             .template_arguments = options->template_arguments};
}
