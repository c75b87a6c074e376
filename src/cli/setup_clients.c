#include "cli/setup_clients.h"

#include <strings.h>

#include "base/sizes.h"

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

const SetupClient *setup_client_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(CLIENTS); i++)
        if (strcasecmp(name, CLIENTS[i].name) == 0 || strcasecmp(name, CLIENTS[i].alias) == 0)
            return &CLIENTS[i];
    return NULL;
}
