// heron serve
#include "cli/commands/serve.h"

#include <fnmatch.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/system_memory.h"
#include "cli/commands/commands.h"
#include "cli/compat/llama_flags.h"

static const char DESCRIPTION[] =
    "Serves MODEL, a .gguf file, a Hugging Face folder or a Hugging Face name, with OpenAI's\n"
    "and Anthropic's APIs. 'heron setup' prints the settings that point a coding agent at it.\n"
    "  POST /v1/chat/completions   /v1/completions   /v1/responses   /v1/messages   /v1/embeddings\n"
    "  GET  /v1/models   /health   /metrics\n"
    "\n"
    "By default only this machine can connect, no key is needed, and web pages are refused. The\n"
    "flags from --temp to --reasoning-format are defaults, which a request may override.\n"
    "Ctrl-C or SIGTERM gives requests 2 s to finish, and stops it within 5 s. If the GPU is lost,\n"
    "it exits with status 1.\n"
    "\n" LLAMA_FOREIGN_HELP;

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

static void tell_what_works(const Instance *instance, const ServeOptions *options) {
    Error cause;
    if (!instance_can_generate(instance, &cause))
        log_line(LOG_INFO, "%s; use /v1/embeddings", cause.message);
    else if (!instance_can_chat(instance, &cause))
        log_line(LOG_WARNING, "%s; only /v1/completions will work", cause.message);
    if (options->expects_embeddings && !instance_info(instance)->config.pooling)
        log_line(LOG_WARNING, "the model names no pooling, so /v1/embeddings needs --pooling last or mean");
}

// For each thread that allocates, glibc would keep up to 64 MiB that large requests have freed, and reserve as much
// address space. The memory plan knows of neither.
static void restrain_allocator(void) {
#ifdef M_ARENA_MAX
    mallopt(M_MMAP_THRESHOLD, 512 << 10);
    mallopt(M_TRIM_THRESHOLD, 1 << 20);
    if (system_limits_mappings())
        mallopt(M_ARENA_MAX, 1);
#endif
}

bool serve(const ServeOptions *options, Error *err) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    if (!logging_stop_waiting(err))
        return false;
    restrain_allocator();
    Server *server = server_open(&options->server, err); // first, so that a busy port does not cost a load
    Instance *instance = server ? model_options_open(&options->model, err) : NULL;
    bool ok = instance != NULL;
    if (ok) {
        tell_what_works(instance, options);
        const RequestDefaults defaults = model_options_defaults(&options->model, options->server.dialect, instance);
        ok = server_run(server, instance, options->alias ?: instance_info(instance)->name, &defaults, err);
        instance_close(instance);
    }
    server_close(server);
    return ok;
}

bool serve_parse_host(const char *text, void *host, Error *err) {
    *(const char **)host = text;
    if (fnmatch("*.sock", text, 0) == 0)
        return FAIL(err, ERROR_UNSUPPORTED, "heron listens on TCP, and not on a Unix socket such as '%s'", text);
    return !strchr(text, ',') || FAIL(err, ERROR_UNSUPPORTED, "give one host, or :: for all, not '%s'", text);
}

bool serve_parse_keys(const char *text, void *keys, Error *err) {
    return keys_add_list(keys, text, err);
}

bool serve_parse_key_file(const char *text, void *keys, Error *err) {
    return keys_add_file(keys, text, err);
}

bool serve_parse_origins(const char *text, void *access, Error *err) {
    return access_allow_origins(access, text, err);
}

bool serve_parse_hosts(const char *text, void *access, Error *err) {
    return access_allow_hosts(access, text, err);
}

// Whoever has set another server's variable means this one to be guarded too. An empty variable is an error, since it
// is usually a secret that failed to arrive.
static bool read_key_variables(Keys *keys, Error *err) {
    static const char *const NAMES[] = {"HERON_API_KEY", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE", "CRANE_API_KEY",
                                        "CRANE_API_KEY_FILE"};
    for (size_t i = 0; i < COUNT_OF(NAMES) && !keys->count; i++) {
        const char *value = getenv(NAMES[i]);
        const bool is_file = slice_ends_with(slice_of(NAMES[i]), "_FILE");
        if (value && !(is_file ? keys_add_file(keys, value, err) : keys_add_list(keys, value, err)))
            return FAIL_IN(err, "%s", NAMES[i]);
        if (value)
            log_line(LOG_INFO, "clients need a key from %s", NAMES[i]);
    }
    return true;
}

bool serve_parse(ServeOptions *options, const Command *command, int argc, char **argv, Error *err) {
    const char *rest;
    if (!model_options_parse(&options->model, command, argc, argv, &rest, err))
        return false;
    options->server.model_path = options->model.model;
    return read_key_variables(&options->server.access.keys, err);
}

void serve_options_free(ServeOptions *options) {
    access_free(&options->server.access);
    model_options_free(&options->model);
}

bool command_serve(int argc, char **argv, Error *err) {
    ServeOptions options = SERVE_DEFAULTS;
    const Flag flags[] = {SERVE_FLAGS(options), {0}};
    const Command command = {"serve", "MODEL", DESCRIPTION, EXAMPLES, flags, LLAMA_FOREIGN_FLAGS, .max_operands = 1};
    const bool ok = serve_parse(&options, &command, argc, argv, err) && serve(&options, err);
    serve_options_free(&options);
    return ok;
}
