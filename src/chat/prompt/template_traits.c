#include "chat/prompt/template_traits.h"

#include <stdio.h>
#include <string.h>

#include "chat/output/lookahead.h"

const char *const EFFORT_NAMES[EFFORTS] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

#define SOUGHT "zq7sought"
#define SAYS(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define ASKS "{\"messages\":[" SAYS("user", "a")
#define TOOL(name)                                                                                 \
    "\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"description\":\"d\"," \
    "\"parameters\":{\"type\":\"object\",\"properties\":{\"x\":{\"type\":\"string\",\"description\":\"d\"}}}}}]"
#define CALL(name, value)                                                                                           \
    "{\"id\":\"call00001\",\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"arguments\":{\"x\":\"" value \
    "\"}}}"
#define CALLS(calls)                                                              \
    ASKS ",{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[" calls "]}," \
         "{\"role\":\"tool\",\"tool_call_id\":\"call00001\",\"content\":\"r\"}]," TOOL("f") "}"

// A template has an ability if it writes SOUGHT when given these variables.
static const char *const TRIALS[ABILITIES] = {
    [SHOWS_TEXT] = "{\"messages\":[" SAYS("user", SOUGHT) "]}",
    [SHOWS_SYSTEM] = "{\"messages\":[" SAYS("system", SOUGHT) "," SAYS("user", "a") "]}",
    [SHOWS_SYSTEM_ALONE] = "{\"messages\":[" SAYS("system", SOUGHT) "]}",
    [SHOWS_LATE_SYSTEM] = ASKS "," SAYS("system", SOUGHT) "]}",
    [SHOWS_SECOND_USER] = ASKS "," SAYS("user", SOUGHT) "]}",
    [SHOWS_OLD_REASONING] = ASKS ",{\"role\":\"assistant\",\"content\":\"b\",\"reasoning_content\":\"" SOUGHT
                                 "\"}," SAYS("user", "c") "],\"preserve_thinking\":true,\"clear_thinking\":false}",
    [SHOWS_TOOLS] = ASKS "]," TOOL(SOUGHT) "}",
    [SHOWS_CALL] = CALLS(CALL(SOUGHT, "v")),
    [SHOWS_ARGUMENTS] = CALLS(CALL("f", SOUGHT)),
    [SHOWS_SECOND_CALL] = CALLS(CALL("f", "v") "," CALL(SOUGHT, "v")),
};

// How each format spells the call of the trial SHOWS_CALL, as a lookahead's patterns. Other families share parts of
// these, such as <function=NAME>, so each is matched up to the first argument.
static const char *const CALL_SPELLINGS[] = {
    [CALLS_JSON] = CALL_OPEN " { \"name\" : \"" SOUGHT "\" , \"arguments\" :",
    [CALLS_TAGGED] = CALL_OPEN " <function=" SOUGHT "> <parameter=x>",
    [CALLS_BARE] = "{\"name\": \"" SOUGHT "\", \"parameters\":",
};

static bool holds(Slice text, const char *pattern) {
    for (size_t at = 0; at <= text.length; at++)
        if (lookahead_sees(&(Lookahead){{text.data + at, text.length - at}, .has_ended = true}, pattern))
            return true;
    return false;
}

// Whether the template takes the variables, which are a JSON object, and writes `sought`. Sets `*starved` if
// memory ran out, which says nothing of the template.
static bool writes(const JinjaTemplate *template, const char *given, const char *sought, bool *starved) {
    static const JinjaLimits SMALL = {.steps = 1000000, .output_bytes = 4 << 20, .memory_bytes = 64 << 20};
    json_object *object;
    Error err = {0};
    if (!template)
        return false;
    if (!json_parse(given, strlen(given), &object, &err)) {
        *starved = true;
        return false;
    }
    JinjaVariables variables = {0};
    jinja_put_text(&variables, "bos_token", slice_of(""), ORIGIN_TEMPLATE);
    jinja_put_text(&variables, "eos_token", slice_of(""), ORIGIN_TEMPLATE);
    jinja_put_json(&variables, "tools", NULL, ORIGIN_TEMPLATE);
    jinja_put_bool(&variables, "add_generation_prompt", true);
    json_object_object_foreach (object, key, value)
        jinja_put_json(&variables, key, value, ORIGIN_TEMPLATE);
    JinjaOutput out;
    const bool found =
        jinja_render(template, &variables, SMALL, &out, &err) && holds(slice_of_buffer(&out.text), sought);
    *starved |= err.code == ERROR_MEMORY;
    jinja_output_free(&out);
    jinja_variables_free(&variables);
    json_object_put(object);
    return found;
}

bool template_traits_find(const JinjaTemplate *template, TemplateTraits *out, Error *err) {
    bool starved = false;
    TemplateTraits traits = {.call_format = CALLS_JSON};
    for (Ability ability = 0; ability < ABILITIES; ability++)
        traits.can[ability] = writes(template, TRIALS[ability], SOUGHT, &starved);
    // Nothing is known of a template that does not even show a question.
    traits.lacks_system_role = traits.can[SHOWS_TEXT] && !traits.can[SHOWS_SYSTEM];
    for (int level = 0; level < EFFORTS; level++) {
        char trial[128];
        snprintf(trial, sizeof trial, ASKS "],\"reasoning_effort\":\"%s\"}", EFFORT_NAMES[level]);
        traits.takes_effort[level] = writes(template, trial, "", &starved);
    }
    for (CallFormat format = 0; traits.can[SHOWS_TOOLS] && !traits.has_call_format && format <= CALLS_BARE; format++)
        if (writes(template, TRIALS[SHOWS_CALL], CALL_SPELLINGS[format], &starved)) {
            traits.has_call_format = true;
            traits.call_format = format;
        }
    *out = traits;
    return !starved || FAIL_MEMORY(err);
}

const char *template_traits_effort(const TemplateTraits *traits, const char *name) {
    bool takes_all = true;
    int asked = -1;
    for (int level = 0; level < EFFORTS; level++) {
        takes_all &= traits->takes_effort[level];
        asked = strcmp(name, EFFORT_NAMES[level]) == 0 ? level : asked;
    }
    for (int distance = 0; asked >= 0 && distance < EFFORTS; distance++) {
        if (asked + distance < EFFORTS && traits->takes_effort[asked + distance])
            return EFFORT_NAMES[asked + distance];
        if (asked - distance >= 0 && traits->takes_effort[asked - distance])
            return EFFORT_NAMES[asked - distance];
    }
    return takes_all ? name : NULL;
}
