#include "chat/toolset.h"

#include <stdlib.h>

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
