// A template, then a JSON object of its variables. What it writes must be UTF-8, with an origin for each byte.
#include "harness.h"
#include "text/jinja/jinja.h"

static const JinjaLimits LIMITS = {.steps = 20000, .output_bytes = 1 << 16, .memory_bytes = 1 << 20};

void fuzz_setup(void) {
}

static bool render(const JinjaTemplate *template, json_object *given) {
    JinjaVariables variables = {0};
    if (json_object_is_type(given, json_type_object)) {
        json_object_object_foreach (given, key, value)
            jinja_put_json(&variables, key, value, ORIGIN_USER);
    }
    JinjaOutput out;
    Error err = {0};
    const bool rendered = accepted(jinja_render(template, &variables, LIMITS, &out, &err), &err);
    REQUIRE(out.text.length <= (rendered ? LIMITS.output_bytes : 0) && out.origins.length == out.text.length);
    REQUIRE(is_utf8(slice_of_buffer(&out.text)));
    for (size_t i = 0; i < out.origins.length; i++)
        REQUIRE(out.origins.data[i] >= ORIGIN_TEMPLATE && out.origins.data[i] <= ORIGIN_USER);
    jinja_output_free(&out);
    jinja_variables_free(&variables);
    return rendered;
}

bool fuzz_one(Slice input) {
    Error err = {0};
    JinjaTemplate *template = jinja_compile(take_part(&input), &err);
    if (!accepted(template, &err))
        return false;
    json_object *given = take_json(&input);
    const bool rendered = render(template, given);
    json_object_put(given);
    jinja_free(template);
    return rendered;
}
