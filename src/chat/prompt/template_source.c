#include "chat/prompt/template_source.h"

#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/sizes.h"
#include "text/jinja/jinja.h"

static const struct {
    const char *name, *gguf_key, *file;
} PLACES[TEMPLATE_KINDS] = {
    [TEMPLATE_DEFAULT] = {"default", "tokenizer.chat_template", "chat_template.jinja"},
    [TEMPLATE_TOOL_USE] = {"tool_use", "tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja"},
};

static bool append(Buffer *out, Slice text, Error *err) {
    buffer_append(out, text.data, text.length);
    return !out->failed || FAIL_MEMORY(err);
}

// `templates` is the default template, a list of {"name", "template"}, or an object of templates by name.
static Slice find_by_name(json_object *templates, TemplateKind kind) {
    if (json_object_is_type(templates, json_type_object))
        return json_slice(json_member(templates, PLACES[kind].name));
    for (size_t i = 0; i < json_length(templates); i++) {
        json_object *entry = json_object_array_get_idx(templates, i);
        if (slice_equals(json_slice(json_member(entry, "name")), PLACES[kind].name))
            return json_slice(json_member(entry, "template"));
    }
    return json_slice(kind == TEMPLATE_DEFAULT ? templates : NULL);
}

static bool read_configs(const char *folder, TemplateKind kind, Buffer *out, Error *err) {
    static const char *const NAMES[] = {"chat_template.json", "tokenizer_config.json"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        char path[PATH_MAX];
        if (!path_join(path, folder, NAMES[i], err))
            return false;
        if (!path_exists(path))
            continue;
        json_object *config = json_read_file(path, err);
        json_object *templates = json_member(config, "chat_template");
        const bool ok = config && append(out, find_by_name(templates, kind), err);
        const bool settled = !ok || templates;
        json_object_put(config);
        if (settled)
            return ok;
    }
    return true;
}

bool template_source_read(const Checkpoint *checkpoint, TemplateKind kind, Buffer *out, Error *err) {
    if (checkpoint->gguf) {
        Slice source = slice_of("");
        return gguf_string(checkpoint->gguf, PLACES[kind].gguf_key, &source, err) && append(out, source, err);
    }
    char path[PATH_MAX], default_path[PATH_MAX];
    if (!path_join(path, checkpoint->folder, PLACES[kind].file, err) ||
        !path_join(default_path, checkpoint->folder, PLACES[TEMPLATE_DEFAULT].file, err))
        return false;
    if (path_exists(path))
        return file_read_text(path, JINJA_MAX_SOURCE_BYTES, out, err);
    // The place of the default template hides the later ones, whose templates of any kind may be stale.
    return path_exists(default_path) || read_configs(checkpoint->folder, kind, out, err);
}

bool template_source_put_gguf(const Checkpoint *checkpoint, GgufWriter *writer, Error *err) {
    bool ok = true;
    for (TemplateKind kind = 0; ok && kind < TEMPLATE_KINDS; kind++) {
        Buffer source = {0};
        ok = template_source_read(checkpoint, kind, &source, err);
        if (source.length)
            gguf_put_text(writer, "tokenizer", PLACES[kind].gguf_key + strlen("tokenizer."), slice_of_buffer(&source));
        if (source.length && kind == TEMPLATE_TOOL_USE) {
            gguf_put_array(writer, "tokenizer", "chat_templates", GGUF_STRING, 1);
            gguf_put_text_item(writer, slice_of(PLACES[kind].name));
        }
        buffer_free(&source);
    }
    return ok;
}
