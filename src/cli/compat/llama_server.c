// heron as llama-server.
#include <string.h>

#include "cli/commands/serve.h"
#include "cli/compat/llama_flags.h"
#include "cli/compat/programs.h"
#include "server/apis/llama/llama.h"

enum { AUTO_SLOTS = 4, CONTEXT_STEP = 256 };

static const char DESCRIPTION[] =
    "This is 'heron serve' with llama-server's flags, variables, defaults and replies. MODEL is a .gguf\n"
    "file, a Hugging Face folder or a Hugging Face name.";

static const char EXAMPLES[] = "  llama-server -m model.gguf -c 65536 -ngl 999 --port 8080\n"
                               "  llama-server -hf HuggingFaceTB/SmolLM2-135M-Instruct --api-key secret";

// llama-server's -c is a pool. Slots that were asked for by number each own a share of it.
static void size_slots(EngineOptions *engine, bool unified, int most_per_slot) {
    const int sharers = engine->parallel > 0 && !unified ? engine->parallel : 1;
    engine->context = ROUND_UP(ROUND_UP(engine->context, CONTEXT_STEP) / sharers, CONTEXT_STEP);
    if (most_per_slot)
        engine->context = engine->context ? MIN(engine->context, most_per_slot) : most_per_slot;
    if (engine->parallel <= 0)
        engine->parallel = AUTO_SLOTS;
}

bool llama_server(int argc, char **argv, Error *err) {
    ServeOptions options = SERVE_DEFAULTS;
    ModelOptions *model = &options.model;
    options.server = (ServerOptions){
        .host = "127.0.0.1", .port = 9931, .timeout = 3600, .dialect = &LLAMA_DIALECT, .continues_messages = true};
    model->template.preserves_by_default = true;
    bool unified = false;
    int most_per_slot = 0;
    const Flag flags[] = {
        {"-m, --model", "MODEL", "the model to serve", FLAG_TEXT, .value = &model->model},
        {"-a, --alias", "NAME", "the model's name in replies; of a list, the first (default: MODEL)", FLAG_TEXT,
         .value = &options.alias},
        {"--host", "HOST", "the address or name to listen on (default: 127.0.0.1)", FLAG_CUSTOM, &options.server.host,
         .parse = serve_parse_host},
        {"--port", "N", "the port to listen on (default: 9931)", FLAG_INT, &options.server.port, 0, 65535, NULL},
        {"-to, --timeout", "N", "seconds that a client may idle or stall (default: 3600)", FLAG_INT,
         &options.server.timeout, 1, INT_MAX, NULL},
        {"-c, --ctx-size", "N",
         "tokens of context, divided among the slots if -np is given (default: 0, as many as fit)", FLAG_INT,
         &model->engine.context, 0, MAX_CONTEXT, NULL},
        {"-np, --parallel", "N", "slots: requests that run at once (default: -1, four that may each use all of -c)",
         FLAG_INT, &model->engine.parallel, -1, MAX_PARALLEL, NULL},
        {"-kvu, --kv-unified", NULL, "let each slot use all of -c, even with -np", FLAG_SWITCH, .value = &unified},
        {"-no-kvu, --no-kv-unified", NULL, "undo that", FLAG_SWITCH_OFF, .value = &unified},
        {"--kv-unified-per-slot", "N", "the most tokens of context for one slot", FLAG_INT, &most_per_slot, 0,
         MAX_CONTEXT, NULL},
        LLAMA_SAMPLING_FLAGS(*model),
        SERVE_FLAGS(options),
        {0},
    };
    const Command command = llama_command("llama-server", DESCRIPTION, EXAMPLES, flags);
    Buffer name = {0};
    bool ok = serve_parse(&options, &command, argc, argv, err);
    if (ok) {
        size_slots(&model->engine, unified, most_per_slot);
        if (options.alias)
            buffer_append(&name, options.alias, strcspn(options.alias, ","));
        options.alias = name.length ? name.data : model->hub.repository ? model->hub.repository : model->model;
        ok = serve(&options, err);
    }
    buffer_free(&name);
    serve_options_free(&options);
    return ok;
}
