#include "chat/prompt/template_traits.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/output/lookahead.h"

const char *const EFFORT_NAMES[EFFORTS] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

#define SOUGHT TRIAL_TOOL
#define EARLIER "zq7earlier"
#define SAYS(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define THINKS "{\"role\":\"assistant\",\"content\":\"b\",\"reasoning_content\":\"" SOUGHT "\"}"
#define ASKS "{\"messages\":[" SAYS("user", "a")
#define TOOLS(name)                                                                      \
    "[{\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"description\":\"d\"," \
    "\"parameters\":{\"type\":\"object\",\"properties\":{\"x\":{\"type\":\"string\",\"description\":\"d\"}}}}}]"
#define WITH_TOOL "],\"tools\":" TOOLS("f") "}"
#define ID "call00001"
#define CALL(id, name, value)                                                                                          \
    "{\"id\":\"" id "\",\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"arguments\":{\"x\":\"" value "\"}" \
    "}}"
#define RESULT(id, text) "{\"role\":\"tool\",\"tool_call_id\":\"" id "\",\"content\":\"" text "\"}"
#define ROUND(id, calls) ",{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[" calls "]}," RESULT(id, "r")

// A template has an ability if it writes SOUGHT when given these variables.
static const char *const TRIALS[ABILITIES] = {
    [SHOWS_TEXT] = "{\"messages\":[" SAYS("user", SOUGHT) "]}",
    [SHOWS_SYSTEM] = "{\"messages\":[" SAYS("system", SOUGHT) "," SAYS("user", "a") "]}",
    [SHOWS_SYSTEM_ALONE] = "{\"messages\":[" SAYS("system", SOUGHT) "]}",
    [SHOWS_LATE_SYSTEM] = ASKS "," SAYS("assistant", EARLIER) "," SAYS("system", SOUGHT) "]}",
    [SHOWS_SECOND_USER] = ASKS "," SAYS("user", SOUGHT) "]}",
    [SHOWS_ANSWER_FIRST] = "{\"messages\":[" SAYS("assistant", SOUGHT) "," SAYS("user", "a") "]}",
    [SHOWS_EMPTY_ANSWER] = ASKS "," SAYS("assistant", "") "," SAYS("user", SOUGHT) "]}",
    [SHOWS_REASONING] = ASKS "," THINKS "]}",
    [SHOWS_OLD_REASONING] =
        ASKS "," THINKS "," SAYS("user", "c") "],\"preserve_thinking\":true,\"clear_thinking\":false}",
    [SHOWS_TOOLS] = ASKS "],\"tools\":" TOOLS(SOUGHT) "}",
    [SHOWS_CALL] = ASKS ROUND(ID, CALL(ID, SOUGHT, "v")) WITH_TOOL,
    [SHOWS_ARGUMENTS] = ASKS ROUND(ID, CALL(ID, "f", SOUGHT)) WITH_TOOL,
    [SHOWS_SECOND_CALL] = ASKS ROUND(ID, CALL(ID, "f", "v") "," CALL(ID, SOUGHT, "v")) WITH_TOOL,
    [SHOWS_ANY_ID] = ASKS ROUND("call_of_any_length", CALL("call_of_any_length", SOUGHT, "v")) WITH_TOOL,
    [SHOWS_STRAY_RESULT] = ASKS "," RESULT(ID, SOUGHT) WITH_TOOL,
    [SHOWS_USER_AFTER_RESULT] = ASKS ROUND(ID, CALL(ID, "f", "v")) "," SAYS("user", SOUGHT) WITH_TOOL,
    [SHOWS_SYSTEM_BEFORE_RESULT] =
        "{\"messages\":[" SAYS("system", SOUGHT) "," SAYS("user", "a") ROUND(ID, CALL(ID, "f", "v")) WITH_TOOL,
};

// The first templates of SmolLM3 take tools only as xml_tools.
static const char *const TOOLS_VARIABLES[] = {"tools", "xml_tools"};

typedef struct {
    const JinjaTemplate *template;
    JinjaOutput written; // in the latest trial
    bool starved;        // memory ran out, which says nothing of the template
} Trials;

// Whether the template takes the variables, which are a JSON object that is made as printf makes it.
static bool __attribute__((format(printf, 2, 3))) takes(Trials *trials, const char *given, ...) {
    static const JinjaLimits SMALL = {.steps = 1000000, .output_bytes = 4 << 20, .memory_bytes = 64 << 20};
    char text[1024];
    va_list arguments;
    va_start(arguments, given);
    vsnprintf(text, sizeof text, given, arguments);
    va_end(arguments);
    jinja_output_free(&trials->written);
    trials->written = (JinjaOutput){0};
    json_object *object;
    Error err = {0};
    if (!trials->template)
        return false;
    if (!json_parse(text, strlen(text), &object, &err)) {
        trials->starved = true;
        return false;
    }
    JinjaVariables variables = {0};
    jinja_put_text(&variables, "bos_token", slice_of(""), ORIGIN_TEMPLATE);
    jinja_put_text(&variables, "eos_token", slice_of(""), ORIGIN_TEMPLATE);
    jinja_put_json(&variables, "tools", NULL, ORIGIN_TEMPLATE);
    jinja_put_bool(&variables, "add_generation_prompt", true);
    json_object_object_foreach (object, key, value)
        jinja_put_json(&variables, key, value, ORIGIN_TEMPLATE);
    const bool ok = jinja_render(trials->template, &variables, SMALL, &trials->written, &err);
    trials->starved |= err.code == ERROR_MEMORY;
    jinja_variables_free(&variables);
    json_object_put(object);
    return ok;
}

static Slice written(const Trials *trials) {
    return slice_of_buffer(&trials->written.text);
}

static bool holds(Slice text, const char *words) {
    return memmem(text.data, text.length, words, strlen(words)) != NULL;
}

// Some templates take a late system message and move it to the top, or put it in place of the first.
static bool shows_system_in_place(Trials *trials) {
    if (!takes(trials, "%s", TRIALS[SHOWS_LATE_SYSTEM]))
        return false;
    const char *earlier = strstr(buffer_string(&trials->written.text), EARLIER);
    return earlier && strstr(earlier, SOUGHT);
}

// A template that lists tools but drops past calls still tells their form, in its instruction.
static const ChatFormat *find_call_format(Trials *trials, TemplateTraits *traits) {
    const ChatFormat *format = NULL;
    if (traits->can[SHOWS_TOOLS] && takes(trials, "%s", TRIALS[SHOWS_CALL]))
        format = chat_format_of_call(written(trials));
    traits->shows_calls = format != NULL;
    traits->tools_variable = format ? TOOLS_VARIABLES[0] : NULL;
    for (size_t i = 0; !format && i < COUNT_OF(TOOLS_VARIABLES); i++) {
        if (takes(trials, ASKS "],\"%s\":" TOOLS(SOUGHT) "}", TOOLS_VARIABLES[i]) && holds(written(trials), SOUGHT))
            format = chat_format_of_instruction(written(trials));
        traits->tools_variable = format ? TOOLS_VARIABLES[i] : NULL;
    }
    return format;
}

#define ANSWERED(answer) ASKS "," SAYS("assistant", answer) "," SAYS("user", "c") "]}"

static bool spaces_answer(Trials *trials) {
    return takes(trials, ASKS "]}") && !slice_ends_with(written(trials), " ") && takes(trials, ANSWERED(SOUGHT)) &&
           holds(written(trials), " " SOUGHT);
}

// Whether a think block in a past answer's content is shown, and the template adds no empty one before it.
static bool keeps_think_block(Trials *trials, const ReasoningFormat *reasoning) {
    char doubled[256];
    snprintf(doubled, sizeof doubled, "%s %s" SOUGHT, reasoning->close, reasoning->open);
    return takes(trials, ANSWERED("%s" SOUGHT "%sb"), reasoning->open, reasoning->close) &&
           holds(written(trials), SOUGHT) && !lookahead_finds(written(trials), doubled);
}

bool template_traits_find(const JinjaTemplate *template, Slice source, const Tokenizer *tokenizer, TemplateTraits *out,
                          Error *err) {
    Trials trials = {.template = template};
    *out = (TemplateTraits){0};
    for (Ability ability = 0; ability < ABILITIES; ability++)
        out->can[ability] = takes(&trials, "%s", TRIALS[ability]) && holds(written(&trials), SOUGHT);
    out->can[SHOWS_LATE_SYSTEM] = shows_system_in_place(&trials);
    for (int level = 0; level < EFFORTS; level++)
        out->takes_effort[level] = takes(&trials, ASKS "],\"reasoning_effort\":\"%s\"}", EFFORT_NAMES[level]);
    // Nothing is known of a template that does not even show a question.
    out->lacks_system_role = out->can[SHOWS_TEXT] && !out->can[SHOWS_SYSTEM];
    out->spaces_answer = spaces_answer(&trials) || tokenizer_prefixes_space(tokenizer);
    out->format = reply_format_choose(find_call_format(&trials, out), source, tokenizer);
    out->inlines_reasoning = holds(source, out->format.reasoning->open) && !out->can[SHOWS_REASONING] &&
                             keeps_think_block(&trials, out->format.reasoning);
    jinja_output_free(&trials.written);
    return !trials.starved || FAIL_MEMORY(err);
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
