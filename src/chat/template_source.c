#include "chat/template_source.h"

#include <limits.h>

#include "base/file.h"
#include "base/json.h"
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

// "chat_template" is the default template, or a list of {"name", "template"}.
static Slice find_in_config(json_object *config, TemplateKind kind) {
    json_object *templates = json_member(config, "chat_template");
    for (size_t i = 0; i < json_length(templates); i++) {
        json_object *entry = json_object_array_get_idx(templates, i);
        if (slice_equals(json_slice(json_member(entry, "name")), PLACES[kind].name))
            return json_slice(json_member(entry, "template"));
    }
    return json_slice(kind == TEMPLATE_DEFAULT ? templates : NULL);
}

static bool read_config(const char *folder, const char *name, TemplateKind kind, Buffer *out, Error *err) {
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    if (!path_exists(path))
        return true;
    json_object *config = json_read_file(path, err);
    const bool ok = config && append(out, find_in_config(config, kind), err);
    json_object_put(config);
    return ok;
}

bool template_source_read(const Checkpoint *checkpoint, TemplateKind kind, Buffer *out, Error *err) {
    if (checkpoint->gguf) {
        Slice source = slice_of("");
        return gguf_string(checkpoint->gguf, PLACES[kind].gguf_key, &source, err) && append(out, source, err);
    }
    char path[PATH_MAX];
    if (!path_join(path, checkpoint->folder, PLACES[kind].file, err))
        return false;
    if (path_exists(path))
        return file_read_all(path, JINJA_MAX_SOURCE_BYTES, out, err);
    return read_config(checkpoint->folder, "chat_template.json", kind, out, err) &&
           (out->length || read_config(checkpoint->folder, "tokenizer_config.json", kind, out, err));
}
