#include "cli/flags/model_options.h"

#include "cli/locate.h"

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
    Runtime *runtime =
        locate_with_drafter(options->model, true, &engine.speculation, &paths, err) ? runtime_open(&engine, err) : NULL;
    Instance *instance = runtime ? instance_open(runtime, paths.model.data, &options->overrides, &engine, err) : NULL;
    runtime_release(runtime);
    model_paths_free(&paths);
    return instance;
}

RequestDefaults model_options_defaults(const ModelOptions *options, const Dialect *dialect, const Instance *instance) {
    RequestDefaults defaults = dialect_defaults(dialect, instance_info(instance));
    parameter_flags_apply(&options->parameters, &defaults.options);
    defaults.options.reply.inline_reasoning = options->template.inline_reasoning;
    defaults.template_arguments = options->template.arguments;
    return defaults;
}
