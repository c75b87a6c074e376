#include "server/content.h"

#include <string.h>

#include "base/sizes.h"

bool content_read_role(Field field, Role *role, Refusal *refusal) {
    for (*role = ROLE_SYSTEM; *role <= ROLE_TOOL; ++*role)
        if (field_is(field, role_name(*role)))
            return true;
    *role = ROLE_SYSTEM;
    return field_is(field, "developer") ||
           REFUSE(field, refusal, ERROR_INVALID, "must be system, developer, user, assistant or tool");
}

Message *content_add_message(Query *query, Role role, Field source, Refusal *refusal) {
    Message *message = conversation_add(&query->conversation, role);
    if (!message)
        error_out_of_memory(&refusal->error);
    else if (!source.key)
        message->place = (int)source.index;
    return message;
}

Message *content_assistant(Query *query, Field source, Refusal *refusal) {
    const Conversation *conversation = &query->conversation;
    Message *last = conversation->count ? &conversation->messages[conversation->count - 1] : NULL;
    return last && last->role == ROLE_ASSISTANT ? last : content_add_message(query, ROLE_ASSISTANT, source, refusal);
}

static void part_from(const char *gap, Buffer *out) {
    buffer_append_string(out, out->length ? gap : "");
}

static bool append_text(Field text, const char *gap, Buffer *out, Refusal *refusal) {
    if (json_slice(text.value).length)
        part_from(gap, out);
    return field_require(text, json_type_string, refusal) && field_append_text(text, out, refusal);
}

static void append_absence(Query *query, Field part, Slice type, const char *gap, Buffer *out) {
    const char *what = strstr(type.data, "image") || strstr(type.data, "screenshot") ? "An image"
                       : strstr(type.data, "audio")                                  ? "A recording"
                       : strstr(type.data, "video")                                  ? "A video"
                                                                                     : "An attachment";
    part_from(*gap ? gap : "\n", out);
    buffer_printf(out, "[%s was here, but this model reads only text and cannot see it.]%s", what, *gap ? "" : "\n");
    part.value = NULL; // the log gets nothing that is in a message
    query_note_dropped(query, part);
}

// Only once: a short request could otherwise stand for a vast prompt.
void content_reveal_tool(Tool *tool, Buffer *out) {
    part_from("\n", out);
    buffer_append_string(out, "This function can now be called: ");
    if (tool->is_deferred && !tool->is_found)
        json_write(tool->definition, out);
    else
        buffer_append_string(out, tool_name(tool).data);
    tool->is_found = true;
    tool->is_barred = false;
}

static bool read_reference(Query *query, Field name, const char *gap, Buffer *out, Refusal *refusal) {
    Tool *tool = toolset_find(&query->conversation.tools, json_slice(name.value).data);
    if (!tool) // its server has gone since
        return append_text(name, gap, out, refusal);
    content_reveal_tool(tool, out);
    return true;
}

bool content_read_part(Query *query, Field part, const char *gap, Buffer *out, Refusal *refusal) {
    static const char *const TEXT_TYPES[] = {"text", "input_text", "output_text", "reasoning_text", "summary_text"};
    const Field type = field_member(&part, "type"), source = field_member(&part, "source");
    if (!field_require(part, json_type_object, refusal) || !field_require(type, json_type_string, refusal))
        return false;
    for (size_t i = 0; i < COUNT_OF(TEXT_TYPES); i++)
        if (field_is(type, TEXT_TYPES[i]))
            return append_text(field_member(&part, "text"), gap, out, refusal);
    if (field_is(type, "refusal"))
        return append_text(field_member(&part, "refusal"), gap, out, refusal);
    if (field_is(type, "tool_reference"))
        return read_reference(query, field_member(&part, "tool_name"), gap, out, refusal);
    if (field_is(type, "search_result"))
        return content_read(query, field_member(&part, "content"), gap, out, refusal);
    if (field_is(type, "document") && field_is(field_member(&source, "type"), "text"))
        return append_text(field_member(&source, "data"), gap, out, refusal);
    if (field_is(type, "document") && field_is(field_member(&source, "type"), "content"))
        return content_read(query, field_member(&source, "content"), gap, out, refusal);
    append_absence(query, part, json_slice(type.value), gap, out);
    return true;
}

bool content_read(Query *query, Field field, const char *gap, Buffer *out, Refusal *refusal) {
    if (json_object_is_type(field.value, json_type_string))
        return append_text(field, gap, out, refusal);
    if (field.value && !json_object_is_type(field.value, json_type_array))
        return REFUSE(field, refusal, ERROR_INVALID, "must be a string, an array of parts or null");
    for (size_t i = 0; i < json_length(field.value); i++)
        if (!content_read_part(query, field_item(&field, i), gap, out, refusal))
            return false;
    return true;
}

// Templates expect an object, and would quote the wire's string a second time.
static bool read_arguments(Query *query, CallFields fields, json_object **out, Refusal *refusal) {
    json_object *given = fields.arguments.value;
    if (fields.is_raw)
        return field_require(fields.arguments, json_type_string, refusal) &&
               (json_set(out, CUSTOM_TOOL_INPUT, json_object_get(given)) || FAIL_MEMORY(&refusal->error));
    const bool is_object = json_object_is_type(given, json_type_object);
    if (given && !is_object && !json_object_is_type(given, json_type_string))
        return REFUSE(fields.arguments, refusal, ERROR_INVALID, "must be an object, or one as a JSON string");
    if (!body_weigh(&query->load, json_slice(given), refusal))
        return false;
    *out = is_object ? json_object_get(given) : call_arguments_parse(json_slice(given));
    return *out || FAIL_MEMORY(&refusal->error);
}

bool content_add_call(Query *query, Message *message, CallFields fields, Refusal *refusal) {
    ToolCall *call = message_add_call(message);
    if (!call)
        return FAIL_MEMORY(&refusal->error);
    return field_append_text(fields.id, &call->id, refusal) && field_append_text(fields.group, &call->name, refusal) &&
           append_text(fields.name, ".", &call->name, refusal) &&
           read_arguments(query, fields, &call->arguments, refusal);
}
