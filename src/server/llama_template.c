// /props's chat_template_caps.
#include <string.h>

#include "base/sizes.h"
#include "server/llama.h"
#include "server/openai.h"
#include "server/wire.h"

#define SOUGHT "zq7sought"
#define SAYS(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define ASKS "{\"messages\":[" SAYS("user", "a")
#define TOOL(name)                                                                                 \
    "\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"description\":\"d\"," \
    "\"parameters\":{\"type\":\"object\",\"properties\":{\"x\":{\"type\":\"string\",\"description\":\"d\"}}}}}]"
#define CALL(name, value) \
    "{\"id\":\"call00001\",\"function\":{\"name\":\"" name "\",\"arguments\":{\"x\":\"" value "\"}}}"
#define CALLS(calls)                                             \
    ASKS ",{\"role\":\"assistant\",\"tool_calls\":[" calls "]}," \
         "{\"role\":\"tool\",\"tool_call_id\":\"call00001\",\"content\":\"r\"}]," TOOL("f") "}"

// A template has an ability if the request's prompt shows SOUGHT.
static const struct {
    const char *name, *request;
} TRIALS[] = {
    {"supports_string_content", "{\"messages\":[" SAYS("user", SOUGHT) "]}"},
    {"supports_system_role", "{\"messages\":[" SAYS("system", SOUGHT) "," SAYS("user", "a") "]}"},
    {"supports_tools", ASKS "]," TOOL(SOUGHT) "}"},
    {"supports_tool_calls", CALLS(CALL(SOUGHT, "v"))},
    {"supports_object_arguments", CALLS(CALL("f", SOUGHT))},
    {"supports_parallel_tool_calls", CALLS(CALL("f", "v") "," CALL(SOUGHT, "v"))},
    {"supports_preserve_reasoning",
     ASKS ",{\"role\":\"assistant\",\"content\":\"b\",\"reasoning_content\":\"" SOUGHT
          "\"}," SAYS("user", "c") "],\"chat_template_kwargs\":{\"preserve_thinking\":true,\"clear_thinking\":false}}"},
};

static bool shows_sought(const ChatTemplate *template, const char *request) {
    Field body = {0};
    Query query = {0};
    Refusal refusal = {0};
    Buffer prompt = {0};
    const bool shown = json_parse(request, strlen(request), &body.value, &refusal.error) &&
                       openai_read_conversation(&body, &query, &refusal) &&
                       chat_template_write(template, &query.conversation, &prompt, &refusal.error) &&
                       strstr(buffer_string(&prompt), SOUGHT);
    buffer_free(&prompt);
    query_free(&query);
    json_object_put(body.value);
    return shown;
}

// heron joins a message's parts before any template sees them.
void llama_write_template_abilities(const Session *session, Buffer *out) {
    const ChatTemplate *template = session_model(session)->template;
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data;
    buffer_printf(out, "{\"supports_typed_content\":false,\"supports_reasoning_effort\":%s",
                  wire_bool(strstr(source, "reasoning_effort") != NULL));
    for (size_t i = 0; i < COUNT_OF(TRIALS); i++)
        buffer_printf(out, ",\"%s\":%s", TRIALS[i].name, wire_bool(shows_sought(template, TRIALS[i].request)));
    buffer_append_string(out, "}");
}
