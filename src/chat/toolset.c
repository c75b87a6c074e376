#include "chat/toolset.h"

#include <stdlib.h>
#include <string.h>

static bool index_name(Toolset *tools, const char *name) {
    return json_set(&tools->indices, name, json_object_new_uint64(tools->count - 1));
}

Tool *toolset_add(Toolset *tools, const Tool *tool) {
    const char *name = tool_name(tool).data;
    Tool *earlier = toolset_find(tools, name);
    const bool repeats = earlier && slice_equals(tool_name(earlier), name);
    if (repeats || !ARRAY_RESERVE(tools->items, tools->capacity, tools->count + 1)) {
        json_object_put(tool->definition);
        return repeats ? earlier : NULL;
    }
    Tool *added = &tools->items[tools->count++];
    *added = *tool;
    const char *own_name = tool->group_length ? name + tool->group_length + 1 : name;
    return index_name(tools, name) && (toolset_find(tools, own_name) || index_name(tools, own_name)) ? added : NULL;
}

void toolset_free(Toolset *tools) {
    for (size_t i = 0; i < tools->count; i++)
        json_object_put(tools->items[i].definition);
    free(tools->items);
    json_object_put(tools->indices);
}

Tool *toolset_find(const Toolset *tools, const char *name) {
    json_object *index = json_member(tools->indices, name);
    return index ? &tools->items[json_object_get_uint64(index)] : NULL;
}

Slice tool_name(const Tool *tool) {
    return json_slice(json_member(json_member(tool->definition, "function"), "name"));
}

json_object *tool_parameters(const Tool *tool) {
    return json_member(json_member(tool->definition, "function"), "parameters");
}

// A call with one of these marks in its name could not be told from the text around it.
bool tool_name_check(Slice name, Error *err) {
    enum { MAX_NAME_BYTES = 256 };
    return (name.length && name.length <= MAX_NAME_BYTES && strcspn(name.data, "<>\"\\\n") == name.length &&
            slice_trim(name).length == name.length) ||
           FAIL(err, ERROR_INVALID,
                "must have 1 to %d bytes, with no <, >, quote, backslash or newline, and no space at either end",
                MAX_NAME_BYTES);
}

static bool set_text(json_object **object, const char *key, Slice text) {
    return json_set(object, key, json_object_new_string_len(text.data, (int)text.length));
}

// Only these three members reach the model, so that a client's other marks cannot change the prompt.
bool tool_define(Tool *tool, Slice name, Slice description, json_object *parameters) {
    static const char RAW_INPUT[] = "{\"type\": \"object\", \"properties\": {\"" CUSTOM_TOOL_INPUT
                                    "\": {\"type\": \"string\"}}, \"required\": [\"" CUSTOM_TOOL_INPUT "\"]}";
    const bool is_custom = tool->kind == TOOL_CUSTOM;
    json_object *function = NULL;
    const bool ok =
        set_text(&function, "name", name) && (!description.data || set_text(&function, "description", description)) &&
        (!(is_custom || parameters) ||
         json_set(&function, "parameters", is_custom ? json_literal(RAW_INPUT) : json_object_get(parameters))) &&
        json_set(&tool->definition, "type", json_object_new_string("function")) &&
        json_set(&tool->definition, "function", json_object_get(function));
    json_object_put(function);
    if (!ok)
        json_object_put(tool->definition);
    return ok;
}
