#include "server/core/content.h"

#include <string.h>

#include "base/sizes.h"

bool content_read_role(Field field, Role *role, ApiError *error) {
    for (*role = ROLE_SYSTEM; *role <= ROLE_TOOL; ++*role)
        if (field_is(field, role_name(*role)))
            return true;
    *role = field_is(field, "function") ? ROLE_TOOL : ROLE_SYSTEM;
    return field_is(field, "developer") || field_is(field, "function") ||
           REFUSE(field, error, ERROR_INVALID, "must be system, developer, user, assistant or tool");
}

Message *content_add_message(Query *query, Role role, Field source, ApiError *error) {
    Message *message = conversation_add(&query->conversation, role);
    if (!message)
        error_out_of_memory(&error->cause);
    else if (!source.key)
        message->place = (int)source.index;
    return message;
}

Message *content_assistant(Query *query, Field source, ApiError *error) {
    const Conversation *conversation = &query->conversation;
    Message *last = conversation->count ? &conversation->messages[conversation->count - 1] : NULL;
    return last && last->role == ROLE_ASSISTANT ? last : content_add_message(query, ROLE_ASSISTANT, source, error);
}

static void part_from(const char *gap, Buffer *out) {
    buffer_append_string(out, out->length ? gap : "");
}

static bool append_text(Field text, const char *gap, Buffer *out, ApiError *error) {
    if (json_slice(text.value).length)
        part_from(gap, out);
    return field_require(text, json_type_string, error) && field_append_text(text, out, error);
}

// NULL for a type of part that is not known to be an attachment.
static const char *attachment_name(const char *type) {
    return strstr(type, "image") || strstr(type, "screenshot") ? "An image"
           : strstr(type, "audio")                             ? "A recording"
           : strstr(type, "video")                             ? "A video"
           : strstr(type, "file") || strstr(type, "document")  ? "An attachment"
                                                               : NULL;
}

static void append_absence(Query *query, Field part, Slice type, const char *gap, Buffer *out) {
    const char *what = attachment_name(type.data);
    part_from(*gap ? gap : "\n", out);
    buffer_printf(out, "[%s was here, but this model reads only text and cannot see it.]%s", what ?: "An attachment",
                  *gap ? "" : "\n");
    const Conversation *conversation = &query->conversation;
    if (what && conversation->messages[conversation->count - 1].role == ROLE_USER &&
        query->unseen_message != conversation->count) {
        query->unseen_message = conversation->count;
        field_refuse(part, &query->unseen, ERROR_UNSUPPORTED,
                     "is a%s, but this model reads only text and cannot see it; send the message without it", what + 1);
    }
    part.value = NULL; // the log gets nothing that is in a message
    query_note_dropped(query, part);
}

void content_omit_image(Query *query, Field image, Buffer *out) {
    append_absence(query, image, slice_of("image"), "", out);
}

// Chat Completions has no images in results, so agents send them in a user's message that follows the results.
bool content_check_seen(const Query *query, ApiError *error) {
    const Conversation *conversation = &query->conversation;
    const Message *messages = conversation->messages;
    size_t end = conversation->count - conversation->is_unfinished;
    while (end && messages[end - 1].role == ROLE_SYSTEM)
        end--;
    if (!end || end != query->unseen_message || (end > 1 && messages[end - 2].role == ROLE_TOOL))
        return true;
    memcpy(error->field, query->unseen.field, sizeof error->field);
    error->cause = query->unseen.cause;
    return false;
}

// Without OpenAI's service, Codex puts plain text here. What that service has encrypted is a Fernet token.
static bool is_readable(Field encrypted) {
    const Slice text = json_slice(encrypted.value);
    return text.length && !(slice_starts_with(text, "gAAAA") && !strpbrk(text.data, " \n"));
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

static bool read_reference(Query *query, Field name, const char *gap, Buffer *out, ApiError *error) {
    Tool *tool = toolset_find(&query->conversation.tools, json_slice(name.value).data);
    if (!tool) // its server has gone since
        return append_text(name, gap, out, error);
    content_reveal_tool(tool, out);
    return true;
}

// What a document or a search result says about itself. A document's `source` is an object, and is no label.
static bool read_labels(const Field *part, const char *gap, Buffer *out, ApiError *error) {
    static const char *const KEYS[] = {"title", "source", "context"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (json_member_string(part->value, KEYS[i]) &&
            !append_text(field_member(part, KEYS[i]), *gap ? gap : "\n", out, error))
            return false;
    return true;
}

bool content_read_part(Query *query, Field part, const char *gap, Buffer *out, ApiError *error) {
    static const char *const TEXT_TYPES[] = {"text", "input_text", "output_text", "reasoning_text", "summary_text"};
    const Field type = field_member(&part, "type"), source = field_member(&part, "source");
    if (!field_require(part, json_type_object, error) || !field_require(type, json_type_string, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(TEXT_TYPES); i++)
        if (field_is(type, TEXT_TYPES[i]))
            return append_text(field_member(&part, "text"), gap, out, error);
    if (field_is(type, "refusal"))
        return append_text(field_member(&part, "refusal"), gap, out, error);
    if (field_is(type, "tool_reference"))
        return read_reference(query, field_member(&part, "tool_name"), gap, out, error);
    if ((field_is(type, "search_result") || field_is(type, "document")) && !read_labels(&part, gap, out, error))
        return false;
    if (field_is(type, "search_result"))
        return content_read(query, field_member(&part, "content"), gap, out, error);
    if (field_is(type, "document") && field_is(field_member(&source, "type"), "text"))
        return append_text(field_member(&source, "data"), gap, out, error);
    if (field_is(type, "document") && field_is(field_member(&source, "type"), "content"))
        return content_read(query, field_member(&source, "content"), gap, out, error);
    if (is_readable(field_member(&part, "encrypted_content")))
        return append_text(field_member(&part, "encrypted_content"), gap, out, error);
    if (json_member_string(part.value, "text") && !attachment_name(json_slice(type.value).data))
        return append_text(field_member(&part, "text"), gap, out, error);
    append_absence(query, part, json_slice(type.value), gap, out);
    return true;
}

bool content_read(Query *query, Field field, const char *gap, Buffer *out, ApiError *error) {
    if (json_object_is_type(field.value, json_type_string))
        return append_text(field, gap, out, error);
    if (field.value && !json_object_is_type(field.value, json_type_array))
        return REFUSE(field, error, ERROR_INVALID, "must be a string, an array of parts or null");
    for (size_t i = 0; i < json_length(field.value); i++)
        if (!content_read_part(query, field_item(&field, i), gap, out, error))
            return false;
    return true;
}

// A tool's data may have a member called "type" too, so only the types that parts have count.
static bool is_part(json_object *value) {
    const char *type = json_member_string(value, "type");
    return type && (strstr(type, "text") || attachment_name(type) || json_member_string(value, "text") ||
                    !strcmp(type, "tool_reference") || !strcmp(type, "search_result") ||
                    !strcmp(type, "encrypted_content") || !strcmp(type, "refusal"));
}

bool content_read_result(Query *query, Field field, const char *gap, Buffer *out, ApiError *error) {
    if (!field.value || json_object_is_type(field.value, json_type_string))
        return content_read(query, field, gap, out, error);
    const bool is_list = json_object_is_type(field.value, json_type_array);
    bool has_parts = is_list ? !json_length(field.value) : is_part(field.value);
    for (size_t i = 0; i < json_length(field.value); i++)
        has_parts |= is_part(field_item(&field, i).value);
    if (has_parts)
        return (is_list ? content_read : content_read_part)(query, field, gap, out, error);
    part_from(gap, out);
    json_write(field.value, out);
    return true;
}

bool content_read_label(Field field, Buffer *out, ApiError *error) {
    if (!field.value || json_object_is_type(field.value, json_type_string))
        return field_append_text(field, out, error);
    json_write(field.value, out);
    return !out->failed || FAIL_MEMORY(&error->cause);
}

// Templates expect an object, and would quote the wire's string a second time.
static bool read_arguments(Query *query, CallFields fields, json_object **out, ApiError *error) {
    json_object *given = fields.arguments.value;
    const bool is_object = json_object_is_type(given, json_type_object);
    if (given && !is_object && (fields.is_raw || !json_object_is_type(given, json_type_string)))
        return json_set(out, fields.is_raw ? CUSTOM_TOOL_INPUT : UNPARSED_ARGUMENTS, json_object_get(given)) ||
               FAIL_MEMORY(&error->cause);
    if (!body_weigh(&query->load, json_slice(given), error))
        return false;
    *out = is_object ? json_object_get(given) : call_arguments_parse(json_slice(given));
    return *out || FAIL_MEMORY(&error->cause);
}

// The name and the arguments were a model's words, and may be anything. A refusal would come again on every later turn.
bool content_add_call(Query *query, Message *message, CallFields fields, ApiError *error) {
    ToolCall *call = message_add_call(message);
    if (!call)
        return FAIL_MEMORY(&error->cause);
    if (!content_read_label(fields.id, &call->id, error) || !content_read_label(fields.group, &call->name, error))
        return false;
    const Slice name = json_slice(fields.name.value);
    part_from(name.length ? "." : "", &call->name);
    buffer_append(&call->name, name.data, name.length);
    return call->name.failed ? FAIL_MEMORY(&error->cause) : read_arguments(query, fields, &call->arguments, error);
}
