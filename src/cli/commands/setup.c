// heron setup: asks the running server what it serves, and prints a client's settings for that.
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/sizes.h"
#include "cli/commands/commands.h"
#include "cli/flags/args.h"
#include "hub/http.h"
#include "hub/settings.h"
#include "text/jinja/jinja.h"

// What a client needs to be told about a server.
// Both texts are Jinja, over url, model, window, output and has_key.
typedef struct {
    const char *name, *alias;
    const char *advice; // where the settings go
    const char *settings;
} SetupClient;

#define SHELL(expression) "'{{ (" expression ")|replace(\"'\", \"'\\\\''\") }}'"
#define SHELL_KEY "{{ '\"$HERON_API_KEY\"' if has_key else 'local' }}"
#define JSON_API "{{ (url ~ '/v1')|tojson }}"
#define AS_JSON(expression) "{{ " expression "|tojson(indent=2) }}"

static const char CODEX[] = "model = {{ model|tojson }}\n"
                            "model_provider = \"heron\"\n"
                            "model_context_window = {{ window }}\n"
                            "\n"
                            "[model_providers.heron]\n"
                            "name = \"heron\"\n"
                            "base_url = " JSON_API "{{ '\\nenv_key = \"HERON_API_KEY\"' if has_key }}";

// A sub-agent may ask for any of the three sizes, and the window is ignored under their own names.
// clang-format off
static const char CLAUDE[] =
    "export ANTHROPIC_BASE_URL=" SHELL("url") "\n"
    "export ANTHROPIC_AUTH_TOKEN=" SHELL_KEY "\n"
    "{% for size in ['', 'DEFAULT_HAIKU_', 'DEFAULT_SONNET_', 'DEFAULT_OPUS_'] %}"
    "export ANTHROPIC_{{ size }}MODEL=" SHELL("model") "\n"
    "{% endfor %}"
    "export CLAUDE_CODE_MAX_CONTEXT_TOKENS={{ window }}\n"
    "export CLAUDE_CODE_MAX_OUTPUT_TOKENS={{ output }}";

static const char CRUSH[] = AS_JSON(
    "{'providers': {'heron': {"
    "    'type': 'openai-compat', 'base_url': url ~ '/v1', 'api_key': '$HERON_API_KEY' if has_key else 'local',"
    "    'models': [{'id': model, 'name': model, 'context_window': window, 'default_max_tokens': output}]} } }");

static const char OPENCODE[] = AS_JSON(
    "{'model': 'heron/' ~ model, 'provider': {'heron': {"
    "    'npm': '@ai-sdk/openai-compatible',"
    "    'options': {'baseURL': url ~ '/v1', 'apiKey': '{env:HERON_API_KEY}' if has_key else 'local'},"
    "    'models': {model: {'limit': {'context': window, 'output': output} } } } } }");

static const char AIDER[] = AS_JSON(
    "{'openai/' ~ model: {"
    "    'max_input_tokens': window, 'max_output_tokens': output, 'litellm_provider': 'openai', 'mode': 'chat'} }");

static const char ZED[] = AS_JSON(
    "{'language_models': {'openai_compatible': {'heron': {"
    "    'api_url': url ~ '/v1',"
    "    'available_models': [{'name': model, 'max_tokens': window, 'max_output_tokens': output,"
    "        'capabilities': {'tools': true, 'images': false, 'parallel_tool_calls': true, 'prompt_cache_key': false,"
    "                         'interleaved_reasoning': true} }]} } } }");

static const SetupClient CLIENTS[] = {
    {"codex", "codex-cli", "Put this at the top of ~/.codex/config.toml:", CODEX},
    {"claude", "claude-code", "Run these in the shell, and then: claude --permission-mode default", CLAUDE},
    {"crush", "crush", "Put this in crush.json:", CRUSH},
    {"opencode", "opencode", "Put this in opencode.json:", OPENCODE},
    {"aider", "aider",
     "Put this in .aider.model.metadata.json, and then:\n"
     "OPENAI_API_BASE=" SHELL("url ~ '/v1'") " OPENAI_API_KEY=" SHELL_KEY " aider --model " SHELL("'openai/' ~ model"),
     AIDER},
    {"zed", "zed", "Put this in Zed's settings.json, and start it with HERON_API_KEY{{ '=local' if not has_key }} set:", ZED},
    {"open-webui", "openwebui", "Start Open WebUI with these set. It has no setting for the context window.",
     "export OPENAI_API_BASE_URL=" SHELL("url ~ '/v1'") "\n"
     "export OPENAI_API_KEY=" SHELL_KEY},
};
// clang-format on

static const SetupClient *setup_client_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(CLIENTS); i++)
        if (strcasecmp(name, CLIENTS[i].name) == 0 || strcasecmp(name, CLIENTS[i].alias) == 0)
            return &CLIENTS[i];
    return NULL;
}

enum { MAX_LIST_BYTES = 1 << 20, MAX_OUTPUT_TOKENS = 32000, COMFORTABLE_CONTEXT = 32768 };

static const char DESCRIPTION[] =
    "Prints the settings that point a client at the running server, with its model and its real context\n"
    "window, which clients do not learn by themselves. Where they go is said on standard error. No file\n"
    "is written.\n"
    "\n"
    "CLIENT is codex, claude, crush, opencode, aider, zed or open-webui.\n"
    "\n"
    "If the server needs a key, set HERON_API_KEY. The settings then name that variable, not the key.";

static const char EXAMPLES[] = "  heron setup codex\n"
                               "  eval \"$(heron setup claude --port 8000)\" && claude --permission-mode default\n"
                               "  heron setup opencode --url http://strix.local:8080 > opencode.json";

static bool keep_body(void *body, uint64_t offset, const char *data, size_t length, Error *err) {
    buffer_truncate(body, offset);
    buffer_append(body, data, length);
    return offset + length <= MAX_LIST_BYTES || FAIL(err, ERROR_LIMIT, "its list of models is too long");
}

static void log_notice(void *context, const char *line) {
    (void)context;
    log_line(LOG_INFO, "%s", line);
}

// Release `*list`, whatever the result.
static bool fetch_models(const char *base, const char *key, json_object **list, Error *err) {
    Buffer url = {0}, body = {0};
    buffer_printf(&url, "%s/v1/models", base);
    HttpResponse response = {0};
    HttpClient *client = http_client_open(base, key ?: "", &(HubObserver){.notice = log_notice}, err);
    bool ok = client &&
              http_perform(client, &(HttpRequest){buffer_string(&url), keep_body, .context = &body}, &response, err);
    if (client && !ok)
        error_prefix(err, "start 'heron serve' first, or say where it is with --port or --url");
    else if (response.status == 401)
        ok = FAIL(err, ERROR_INVALID, "the server needs %s key in HERON_API_KEY", key ? "another" : "its");
    else if (ok && response.status != 200)
        ok = FAIL(err, ERROR_IO, "%s answered with HTTP %ld", buffer_string(&url), response.status);
    ok = ok && (json_parse(body.data, body.length, list, err) || FAIL_IN(err, "%s", buffer_string(&url)));
    http_client_close(client);
    buffer_free(&response.headers);
    buffer_free(&url);
    buffer_free(&body);
    return ok;
}

static bool print_rendered(const char *source, const JinjaVariables *variables, FILE *stream, Error *err) {
    JinjaTemplate *template = jinja_compile(slice_of(source), err);
    JinjaOutput out = {0};
    const bool ok = template && jinja_render(template, variables, JINJA_DEFAULT_LIMITS, &out, err);
    if (ok)
        fprintf(stream, "%s\n", buffer_string(&out.text));
    jinja_output_free(&out);
    jinja_free(template);
    return ok;
}

static bool print_settings(const SetupClient *client, const char *base, bool has_key, json_object *model, Error *err) {
    json_object *window = json_member(json_member(model, "meta"), "n_ctx");
    const int context = json_object_get_int(window);
    if (!json_member_string(model, "id") || !json_object_is_type(window, json_type_int) || context <= 0)
        return FAIL(err, ERROR_INVALID, "the server at %s does not give its context window, so it is not heron", base);
    json_object *output = json_object_new_int(MAX(1, MIN(context / 8, MAX_OUTPUT_TOKENS)));
    JinjaVariables variables = {0};
    jinja_put_text(&variables, "url", slice_of(base), ORIGIN_USER);
    jinja_put_json(&variables, "model", json_member(model, "id"), ORIGIN_USER);
    jinja_put_json(&variables, "window", window, ORIGIN_USER);
    jinja_put_json(&variables, "output", output, ORIGIN_USER);
    jinja_put_bool(&variables, "has_key", has_key);
    const bool ok = (output || FAIL_MEMORY(err)) && print_rendered(client->advice, &variables, stderr, err) &&
                    print_rendered(client->settings, &variables, stdout, err);
    if (ok && context < COMFORTABLE_CONTEXT)
        log_line(LOG_WARNING,
                 "the context window is only %d tokens, and an agent's first prompt may take 20,000; "
                 "start the server with -c %d or more",
                 context, COMFORTABLE_CONTEXT);
    jinja_variables_free(&variables);
    json_object_put(output);
    return ok;
}

static void write_base(const char *url, int port, Buffer *out) {
    if (url)
        buffer_printf(out, "%s%s", strstr(url, "://") ? "" : "http://", url);
    else
        buffer_printf(out, "http://127.0.0.1:%d", port);
    while (slice_ends_with(slice_of_buffer(out), "/"))
        buffer_truncate(out, out->length - 1);
    if (slice_ends_with(slice_of_buffer(out), "/v1"))
        buffer_truncate(out, out->length - strlen("/v1"));
}

bool command_setup(int argc, char **argv, Error *err) {
    const char *url = NULL, *operands[MAX_OPERANDS], *key = hub_variable("HERON_API_KEY");
    int port = 8080;
    const Flag flags[] = {
        {"--port", "N", "the port of a server on this machine (default: 8080)", FLAG_INT, &port, 1, 65535, NULL},
        {"--url", "URL", "the address of a server anywhere", FLAG_TEXT, .value = (void *)&url},
        {0},
    };
    if (!args_parse(&(Command){"setup", "CLIENT", DESCRIPTION, EXAMPLES, flags, .max_operands = 1}, argc, argv,
                    operands, err))
        return false;
    const SetupClient *client = setup_client_find(operands[0] ?: "");
    if (!client)
        return FAIL(err, ERROR_INVALID, "name a client: codex, claude, crush, opencode, aider, zed or open-webui");
    Buffer base = {0};
    write_base(url, port, &base);
    json_object *list = NULL;
    bool ok = fetch_models(buffer_string(&base), key, &list, err);
    json_object *models = json_member(list, "data");
    ok = ok && print_settings(client, buffer_string(&base), key != NULL,
                              json_length(models) ? json_object_array_get_idx(models, 0) : NULL, err);
    json_object_put(list);
    buffer_free(&base);
    return ok;
}
