// heron serve
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "server/server.h"

static const char DESCRIPTION[] =
    "Serves MODEL, a .gguf file, a Hugging Face folder or a Hugging Face name, with OpenAI's API:\n"
    "  POST /v1/chat/completions   POST /v1/completions   GET /v1/models   GET /health   GET /metrics\n"
    "\n"
    "By default only this machine can connect, no key is needed, and web pages are refused. The\n"
    "flags from --temp to --chat-template-kwargs are defaults, which a request may override.\n"
    "Ctrl-C or SIGTERM gives requests 2 s to finish, and stops it within 5 s.";

static const char EXAMPLES[] =
    "  heron serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
    "  heron serve -m model.gguf --port 8000 -c 65536\n"
    "  heron serve model.gguf --host :: --api-key-file keys.txt\n"
    "  curl localhost:8080/v1/chat/completions -d '{\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}'";

// While the model loads there is nothing to finish, and a download resumes.
static void exit_at_once(int number) {
    (void)number;
    _exit(0);
}

static bool serve(const ModelOptions *options, const ServerOptions *server_options, const char *alias, Error *err) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    Server *server = server_open(server_options, err); // first, so that a busy port does not cost a load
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

static bool parse_keys(const char *text, void *keys, Error *err) {
    return keys_add_list(keys, text, err);
}

static bool parse_key_file(const char *text, void *keys, Error *err) {
    return keys_add_file(keys, text, err);
}

static bool parse_origins(const char *text, void *access, Error *err) {
    return access_allow_origins(access, text, err);
}

static bool parse_hosts(const char *text, void *access, Error *err) {
    return access_allow_hosts(access, text, err);
}

// An empty variable is an error, since it is usually a secret that failed to arrive.
static bool read_key_variable(Keys *keys, Error *err) {
    const char *list = getenv("HERON_API_KEY");
    return keys->count || !list || keys_add_list(keys, list, err) || FAIL_IN(err, "HERON_API_KEY");
}

bool command_serve(int argc, char **argv, Error *err) {
    ModelOptions options = MODEL_OPTIONS_UNSET;
    ServerOptions server = {.port = 8080, .timeout = 120};
    Access *access = &server.access;
    const char *alias = NULL, *rest;
    const Flag flags[] = {
        {"--host", "HOST", "the address or name to listen on; :: is all of IPv4 and IPv6 (default: 127.0.0.1 and ::1)",
         FLAG_TEXT, .value = (void *)&server.host},
        {"--port", "N", "the port to listen on; 0 takes any free one (default: 8080)", FLAG_INT, &server.port, 0, 65535,
         NULL},
        {"--api-key", "KEYS", "keys, with commas between, that guard all but /health (default: $HERON_API_KEY)",
         FLAG_CUSTOM, &access->keys, .parse = parse_keys},
        {"--api-key-file", "FILE", "a file of such keys, one on each line", FLAG_CUSTOM, &access->keys,
         .parse = parse_key_file},
        {"--cors-origins", "ORIGINS", "web pages that may call: https://example.com, localhost or * (default: none)",
         FLAG_CUSTOM, access, .parse = parse_origins},
        {"--allowed-hosts", "NAMES", "other names that clients may use for the server, as through a proxy, or *",
         FLAG_CUSTOM, access, .parse = parse_hosts},
        {"-to, --timeout", "N", "seconds that a client may idle or stall; waiting for the model is free (default: 120)",
         FLAG_INT, &server.timeout, 1, INT_MAX, NULL},
        {"-a, --alias", "NAME", "the model's name in replies (default: its own)", FLAG_TEXT, .value = (void *)&alias},
        SERVER_ENGINE_FLAGS(options.engine),
        MODEL_FLAGS(options),
        {0},
    };
    const Command command = {"serve", "MODEL", DESCRIPTION, EXAMPLES, flags, .max_operands = 1};
    const bool ok = model_options_parse(&options, &command, argc, argv, &rest, err) &&
                    read_key_variable(&access->keys, err) && serve(&options, &server, alias, err);
    access_free(access);
    model_options_free(&options);
    return ok;
}
