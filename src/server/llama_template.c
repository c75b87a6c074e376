// /props's chat_template_caps.
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/prompt.h"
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

// Whether the template takes the request, and shows `sought` in its prompt.
static bool shows(const ChatTemplate *template, const char *request, const char *sought) {
    Field body = {0};
    Query query = {0};
    Refusal refusal = {0};
    Buffer prompt = {0};
    const bool shown = json_parse(request, strlen(request), &body.value, &refusal.error) &&
                       openai_read_conversation(&body, &query, &refusal) &&
                       chat_template_write(template, &query.conversation, &prompt, &refusal.error) &&
                       strstr(buffer_string(&prompt), sought);
    buffer_free(&prompt);
    query_free(&query);
    json_object_put(body.value);
    return shown;
}

static bool quotes(const char *source, const char *word) {
    for (const char *at = source; (at = strstr(at, word)); at++)
        if (at > source && strchr("'\"", at[-1]) && at[strlen(word)] == at[-1])
            return true;
    return false;
}

// The levels that the template names and takes, and those that it refuses.
static void write_efforts(const ChatTemplate *template, Buffer *out) {
    static const char *const LEVELS[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data;
    const bool reads_effort = strstr(source, "reasoning_effort") != NULL;
    Buffer named = {0}, refused = {0};
    for (size_t i = 0; reads_effort && i < COUNT_OF(LEVELS); i++) {
        char request[256];
        snprintf(request, sizeof request, ASKS "],\"chat_template_kwargs\":{\"reasoning_effort\":\"%s\"}}", LEVELS[i]);
        Buffer *list = shows(template, request, "") ? &named : &refused;
        if (list == &refused || quotes(source, LEVELS[i]))
            wire_member(list->length ? "," : "", slice_of(LEVELS[i]), list);
    }
    buffer_printf(out, ",\"supports_reasoning_effort\":%s", wire_bool(reads_effort));
    buffer_printf(out, ",\"reasoning_effort_levels\":[%s],\"reasoning_effort_rejected\":[%s]", buffer_string(&named),
                  buffer_string(&refused));
    out->failed |= named.failed || refused.failed;
    buffer_free(&named);
    buffer_free(&refused);
}

// heron joins a message's parts before any template sees them.
void llama_write_template_abilities(const Session *session, Buffer *out) {
    const ChatTemplate *template = session_model(session)->template;
    buffer_append_string(out, "{\"supports_typed_content\":false");
    for (size_t i = 0; i < COUNT_OF(TRIALS); i++)
        buffer_printf(out, ",\"%s\":%s", TRIALS[i].name, wire_bool(shows(template, TRIALS[i].request, SOUGHT)));
    write_efforts(template, out);
    buffer_append_string(out, "}");
}
