// heron serve
#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "server/server.h"

static const char DESCRIPTION[] =
    "Serves MODEL, a .gguf file, a Hugging Face folder or a Hugging Face name, with OpenAI's API:\n"
    "  POST /v1/chat/completions   POST /v1/completions   GET /v1/models   GET /health\n"
    "\n"
    "It listens on 127.0.0.1 and ::1 only, and takes any API key and model name. The flags from\n"
    "--temp to --chat-template-kwargs are defaults, which a request may override. Ctrl-C or\n"
    "SIGTERM stops it.";

static const char EXAMPLES[] =
    "  heron serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
    "  heron serve -m model.gguf --port 8000 -c 65536\n"
    "  curl localhost:8080/v1/chat/completions -d '{\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}'";

// While the model loads there is nothing to finish, and a download resumes.
static void exit_at_once(int number) {
    (void)number;
    _exit(0);
}

static bool serve(const ModelOptions *options, int port, const char *alias, Error *err) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    Server *server = server_open(port, err); // first, so that a busy port does not cost a load
    Session *session = server ? model_options_open(options, err) : NULL;
    bool ok = session != NULL;
    if (ok) {
        Error cause;
        if (!session_can_chat(session, &cause))
            log_line(LOG_WARNING, "%s; only /v1/completions will work", cause.message);
        const RequestDefaults defaults = model_options_defaults(options, session);
        ok = server_run(server, session, alias ? alias : session_info(session)->name, &defaults, err);
        session_close(session);
    }
    server_close(server);
    return ok;
}

bool command_serve(int argc, char **argv, Error *err) {
    ModelOptions options = MODEL_OPTIONS_UNSET;
    int port = 8080;
    const char *alias = NULL, *rest;
    const Flag flags[] = {
        {"--port", "N", "the port to listen on; 0 takes any free one (default: 8080)", FLAG_INT, &port, 0, 65535, NULL},
        {"-a, --alias", "NAME", "the model's name in replies (default: its own)", FLAG_TEXT, .value = (void *)&alias},
        MODEL_FLAGS(options),
        {0},
    };
    const Command command = {"serve", "MODEL", DESCRIPTION, EXAMPLES, flags, .max_operands = 1};
    const bool ok =
        model_options_parse(&options, &command, argc, argv, &rest, err) && serve(&options, port, alias, err);
    model_options_free(&options);
    return ok;
}
