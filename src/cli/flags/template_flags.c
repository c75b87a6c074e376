#include "cli/flags/template_flags.h"

#include <string.h>

#include "base/file.h"
#include "text/jinja/jinja.h"

static const char PRESERVE[] = "preserve_thinking";

static const char CHATML[] = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
                             "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

bool template_flags_parse_arguments(const char *text, void *value, Error *err) {
    json_object **arguments = (json_object **)value;
    json_object_put(*arguments);
    if (!json_parse(text, strlen(text), arguments, err))
        return false;
    if (!json_object_is_type(*arguments, json_type_object))
        return FAIL(err, ERROR_INVALID, "expected a JSON object, such as '{\"enable_thinking\":false}'");
    json_object *thinking = json_member(*arguments, "enable_thinking");
    return !thinking || json_object_is_type(thinking, json_type_boolean) ||
           FAIL(err, ERROR_INVALID, "enable_thinking must be true or false, without quotes");
}

// Takes `value`.
static bool set_argument(json_object **arguments, const char *key, json_object *value, Error *err) {
    return json_set(arguments, key, value) || FAIL_MEMORY(err);
}

static bool unset_argument(json_object **arguments, const char *key) {
    if (*arguments)
        json_object_object_del(*arguments, key);
    return true;
}

bool template_flags_parse_thinking(const char *text, void *value, Error *err) {
    const Truth truth = truth_of(text);
    if (truth == TRUTH_UNKNOWN)
        return FAIL(err, ERROR_INVALID, "expected on, off or auto, not '%s'", text);
    return truth == TRUTH_AUTO
               ? unset_argument(value, "enable_thinking")
               : set_argument(value, "enable_thinking", json_object_new_boolean(truth == TRUTH_ON), err);
}

bool template_flags_parse_effort(const char *text, void *value, Error *err) {
    if (!*text || text[strspn(text, "abcdefghijklmnopqrstuvwxyz_-")])
        return FAIL(err, ERROR_INVALID, "expected a word such as low, medium or high, not '%s'", text);
    return strcmp(text, "default") == 0 ? unset_argument(value, "reasoning_effort")
                                        : set_argument(value, "reasoning_effort", json_object_new_string(text), err);
}

bool template_flags_parse_preserve(const char *text, void *value, Error *err) {
    (void)text;
    return set_argument(value, PRESERVE, json_object_new_boolean(true), err);
}

bool template_flags_parse_drop(const char *text, void *value, Error *err) {
    (void)text;
    return set_argument(value, PRESERVE, json_object_new_boolean(false), err);
}

bool template_flags_parse_format(const char *text, void *value, Error *err) {
    *(bool *)value = strcmp(text, "none") == 0;
    return *(bool *)value || strcmp(text, "auto") == 0 || strcmp(text, "deepseek") == 0 ||
           FAIL(err, ERROR_INVALID, "expected auto, deepseek or none, not '%s'", text);
}

// Before the model loads, which may take minutes.
static bool check_source(const Buffer *source, Error *err) {
    if (source->failed)
        return FAIL_MEMORY(err);
    if (!strstr(buffer_string(source), "{{"))
        return FAIL(err, ERROR_INVALID,
                    "'%.40s' is no Jinja template, and only chatml is built in; the default is the model's own",
                    buffer_string(source));
    JinjaTemplate *compiled = jinja_compile(slice_of_buffer(source), err);
    const bool ok = compiled != NULL;
    jinja_free(compiled);
    return ok;
}

bool template_flags_parse_source(const char *text, void *value, Error *err) {
    buffer_truncate(value, 0);
    buffer_append_string(value, strcmp(text, "chatml") == 0 ? CHATML : text);
    return check_source(value, err);
}

bool template_flags_parse_file(const char *text, void *value, Error *err) {
    buffer_truncate(value, 0);
    return file_read_text(text, JINJA_MAX_SOURCE_BYTES, value, err) &&
           (check_source(value, err) || FAIL_IN(err, "%s", text));
}

bool template_flags_finish(TemplateOptions *options, Error *err) {
    if (options->preserves_by_default && !json_member(options->arguments, PRESERVE) &&
        !template_flags_parse_preserve(NULL, &options->arguments, err))
        return false;
    if (!options->reasoning)
        return true;
    json_object_object_foreach (options->reasoning, key, value) {
        if (!set_argument(&options->arguments, key, json_object_get(value), err))
            return false;
    }
    return true;
}

void template_options_free(TemplateOptions *options) {
    buffer_free(&options->source);
    json_object_put(options->arguments);
    json_object_put(options->reasoning);
}
