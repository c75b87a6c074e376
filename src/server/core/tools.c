#include "server/core/tools.h"

#include <stdio.h>

static bool read_name(Field field, Buffer *out, ApiError *error) {
    if (!field_require(field, json_type_string, error))
        return false;
    Error err;
    if (!tool_name_check(json_slice(field.value), &err))
        return REFUSE(field, error, err.code, "%.200s", err.message);
    return field_append_text(field, out, error);
}

static bool read_full_name(const Field *holder, ToolLayout layout, Tool *tool, Buffer *out, ApiError *error) {
    if (layout.group.value && !read_name(field_member(&layout.group, "name"), out, error))
        return false;
    tool->group_length = out->length;
    buffer_printf(out, "%s%s", out->length ? "." : "", layout.name ?: "");
    return layout.name || read_name(field_member(holder, "name"), out, error);
}

// A custom tool's grammar is shown to the model, and not enforced.
static bool read_description(const Field *holder, ToolLayout layout, Tool *tool, Buffer *out, ApiError *error) {
    const Field format = field_member(holder, "format"), nested = field_member(&format, "grammar");
    const Slice grammar = json_slice(field_member(nested.value ? &nested : &format, "definition").value);
    const Slice of_group = json_slice(field_member(&layout.group, "description").value);
    if (layout.opens_group && of_group.length)
        buffer_printf(out, "(All of this group: %s) ", of_group.data);
    if (!field_append_text(field_member(holder, "description"), out, error))
        return false;
    tool->has_grammar = layout.kind == TOOL_CUSTOM && grammar.length;
    if (tool->has_grammar)
        buffer_printf(out, "\nThe input follows this grammar:\n%s", grammar.data);
    return !out->failed || FAIL_MEMORY(&error->cause);
}

Tool *tools_declare(Query *query, const Field *holder, ToolLayout layout, ApiError *error) {
    const Field parameters = field_member(holder, layout.schema_key);
    Tool tool = {.kind = layout.kind}, *added = NULL;
    Buffer name = {0}, description = {0};
    if (field_require(*holder, json_type_object, error) && read_full_name(holder, layout, &tool, &name, error) &&
        read_description(holder, layout, &tool, &description, error) &&
        field_allow(parameters, json_type_object, error) &&
        field_read_bool(field_member(holder, "strict"), &tool.is_strict, error) &&
        field_read_bool(field_member(holder, "defer_loading"), &tool.is_deferred, error)) {
        tool.is_barred = tool.is_deferred = tool.is_deferred || layout.is_deferred;
        field_write_path(tool.has_grammar ? field_member(holder, "format") : parameters, tool.schema_path,
                         sizeof tool.schema_path);
        if (!name.failed &&
            tool_define(&tool, slice_of_buffer(&name), (Slice){description.data, description.length}, parameters.value))
            added = toolset_add(&query->conversation.tools, &tool);
        if (!added)
            error_out_of_memory(&error->cause);
    }
    buffer_free(&name);
    buffer_free(&description);
    return added;
}

void tools_drop_hosted(Query *query, Field tool) {
    query->lacks_tool_search |= slice_starts_with(json_slice(field_member(&tool, "type").value), "tool_search");
    query_note_dropped(query, tool);
}

// {"name": ...}, or that under the member that its "type" names.
static bool allow_named(Toolset *tools, Field choice, ApiError *error) {
    const Field nested = field_member(&choice, json_slice(field_member(&choice, "type").value).data);
    const Field name = field_member(nested.value ? &nested : &choice, "name");
    if (!field_require(name, json_type_string, error))
        return false;
    Tool *tool = toolset_find(tools, json_slice(name.value).data);
    if (!tool)
        return REFUSE(name, error, ERROR_INVALID, "is '%.80s', which is not among the tools",
                      json_slice(name.value).data);
    tool->is_barred = false;
    tool->is_deferred &= tool->is_found;
    return true;
}

static void bar_all(Toolset *tools) {
    for (size_t i = 0; i < tools->count; i++)
        tools->items[i].is_barred = true;
}

static bool read_allowed(Toolset *tools, Field choice, ApiError *error) {
    const Field nested = field_member(&choice, "allowed_tools"), holder = nested.value ? nested : choice;
    const Field list = field_member(&holder, "tools");
    tools->choice = field_is(field_member(&holder, "mode"), "required") ? CHOICE_REQUIRED : CHOICE_NARROWED;
    bar_all(tools);
    for (size_t i = 0; i < json_length(list.value); i++) {
        const Field item = field_item(&list, i), type = field_member(&item, "type");
        if ((field_is(type, "function") || field_is(type, "custom")) && !allow_named(tools, item, error))
            return false;
    }
    return field_require(list, json_type_array, error);
}

static bool read_choice(Toolset *tools, Field choice, ApiError *error) {
    const bool is_object = json_object_is_type(choice.value, json_type_object);
    const Field type = is_object ? field_member(&choice, "type") : choice;
    if (!choice.value || field_is(type, "auto"))
        return true;
    tools->choice = field_is(type, "none") ? CHOICE_NONE : CHOICE_REQUIRED;
    if (field_is(type, "none") || field_is(type, "required") || field_is(type, "any"))
        return true;
    if (is_object && field_is(type, "allowed_tools"))
        return read_allowed(tools, choice, error);
    if (!is_object || !(field_is(type, "function") || field_is(type, "custom") || field_is(type, "tool")))
        return REFUSE(type, error, ERROR_UNSUPPORTED, "must be auto, none, required, or one of the request's tools");
    tools->one_call = true;
    bar_all(tools);
    return allow_named(tools, choice, error);
}

bool tools_read_choice(const Field *body, Query *query, ApiError *error) {
    Toolset *tools = &query->conversation.tools;
    const Field choice = field_member(body, "tool_choice");
    for (size_t i = 0; query->lacks_tool_search && i < tools->count; i++) // nothing could find them
        tools->items[i].is_barred = tools->items[i].is_deferred = false;
    if (!field_read_negated(field_member(body, "parallel_tool_calls"), true, &tools->one_call, error) ||
        !field_read_bool(field_member(&choice, "disable_parallel_tool_use"), &tools->one_call, error) ||
        !read_choice(tools, choice, error))
        return false;
    bool any_callable = false;
    for (size_t i = 0; i < tools->count; i++)
        any_callable |= !tools->items[i].is_barred;
    if (!any_callable && tools->choice == CHOICE_NARROWED)
        tools->choice = CHOICE_NONE;
    if (tools->choice == CHOICE_REQUIRED && conversation_has_begun_answer(&query->conversation))
        return REFUSE(choice, error, ERROR_UNSUPPORTED, "cannot be enforced on a message that has already begun");
    return any_callable || tools->choice != CHOICE_REQUIRED ||
           REFUSE(choice, error, ERROR_INVALID, "requires a call, but there is no tool to call");
}
