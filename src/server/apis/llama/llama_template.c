// /props's chat_template_caps: what the template can do by itself, before heron's repairs.
#include <string.h>

#include "chat/prompt.h"
#include "server/apis/llama/llama.h"
#include "server/core/wire.h"

static const char *const NAMES[ABILITIES] = {
    [SHOWS_TEXT] = "string_content",
    [SHOWS_SYSTEM] = "system_role",
    [SHOWS_OLD_REASONING] = "preserve_reasoning",
    [SHOWS_TOOLS] = "tools",
    [SHOWS_CALL] = "tool_calls",
    [SHOWS_ARGUMENTS] = "object_arguments",
    [SHOWS_SECOND_CALL] = "parallel_tool_calls",
};

static bool quotes(const char *source, const char *word) {
    for (const char *at = source; (at = strstr(at, word)); at++)
        if (at > source && strchr("'\"", at[-1]) && at[strlen(word)] == at[-1])
            return true;
    return false;
}

// The levels that the template names and takes, or those that it refuses.
static void write_efforts(const ChatTemplate *template, bool taken, Buffer *out) {
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data, *comma = "";
    buffer_printf(out, ",\"reasoning_effort_%s\":[", taken ? "levels" : "rejected");
    for (int i = 0; strstr(source, "reasoning_effort") && i < EFFORTS; i++)
        if (chat_template_traits(template, false)->takes_effort[i] == taken &&
            (!taken || quotes(source, EFFORT_NAMES[i]))) {
            wire_member(comma, slice_of(EFFORT_NAMES[i]), out);
            comma = ",";
        }
    buffer_append_string(out, "]");
}

// heron joins a message's parts before any template sees them.
void llama_write_template_abilities(const Instance *instance, Buffer *out) {
    const ChatTemplate *template = instance_model(instance)->template;
    const char *source = chat_template_source(template, TEMPLATE_DEFAULT).data;
    buffer_append_string(out, "{\"supports_typed_content\":false");
    for (Ability ability = 0; ability < ABILITIES; ability++)
        if (NAMES[ability])
            buffer_printf(out, ",\"supports_%s\":%s", NAMES[ability],
                          wire_bool(chat_template_traits(template, ability >= SHOWS_TOOLS)->can[ability]));
    buffer_printf(out, ",\"supports_reasoning_effort\":%s", wire_bool(strstr(source, "reasoning_effort")));
    write_efforts(template, true, out);
    write_efforts(template, false, out);
    buffer_append_string(out, "}");
}
