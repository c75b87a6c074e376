// render: each input line is {"template", "variables", "trusted"}, and may set the limits "steps", "output_bytes" and
// "memory_bytes". `variables` are a user's and `trusted` the template's own. Each gets a JSON line: the text with a
// digit for each byte's origin, or an error.
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/jinja.h"

static void put_members(JinjaVariables *variables, json_object *members, TextOrigin origin) {
    if (!members)
        return;
    json_object_object_foreach (members, key, value)
        jinja_put_json(variables, key, value, origin);
}

static uint64_t limit(json_object *request, const char *key, uint64_t fallback) {
    return json_member(request, key) ? json_object_get_uint64(json_member(request, key)) : fallback;
}

static bool render(json_object *request, JinjaOutput *out, Error *err) {
    JinjaTemplate *template = jinja_compile(json_slice(json_member(request, "template")), err);
    if (!template)
        return false;
    const JinjaLimits limits = {
        .steps = limit(request, "steps", JINJA_DEFAULT_LIMITS.steps),
        .output_bytes = limit(request, "output_bytes", JINJA_DEFAULT_LIMITS.output_bytes),
        .memory_bytes = limit(request, "memory_bytes", JINJA_DEFAULT_LIMITS.memory_bytes),
    };
    JinjaVariables variables = {0};
    put_members(&variables, json_member(request, "variables"), ORIGIN_USER);
    put_members(&variables, json_member(request, "trusted"), ORIGIN_TEMPLATE);
    const bool ok = jinja_render(template, &variables, limits, out, err);
    jinja_variables_free(&variables);
    jinja_free(template);
    return ok;
}

static void add_text(json_object *answer, const char *key, const Buffer *text) {
    json_object_object_add(answer, key, json_object_new_string_len(buffer_string(text), (int)text->length));
}

static void answer_line(Slice line) {
    json_object *request, *answer = json_object_new_object();
    JinjaOutput out = {0};
    Error err;
    if (json_parse(line.data, line.length, &request, &err) && render(request, &out, &err)) {
        for (size_t i = 0; i < out.origins.length; i++)
            out.origins.data[i] += '0';
        add_text(answer, "text", &out.text);
        add_text(answer, "origins", &out.origins);
    } else {
        json_object_object_add(answer, "code", json_object_new_int((int)err.code));
        json_object_object_add(answer, "error", json_object_new_string(err.message));
    }
    puts(json_object_to_json_string(answer));
    jinja_output_free(&out);
    json_object_put(answer);
    json_object_put(request);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        answer_line((Slice){line, (size_t)length});
    free(line);
    return 0;
}
