// Reads a Responses request. One turn of the assistant's comes as a run of items: reasoning, a message, calls.
#include <string.h>

#include "base/sizes.h"
#include "server/apis/responses/responses.h"
#include "server/core/content.h"
#include "server/core/generation.h"
#include "server/core/tools.h"
#include "server/core/unsupported.h"

#define GAP "\n\n"

// The first four need storage.
static const Unsupported REFUSED[] = {
    {"previous_response_id", NULL},
    {"conversation", NULL},
    {"prompt", NULL},
    {"background", "false"},
    {"system", NULL},
    {"continue_final_message", "false"},
    {0},
};

// With `result`, the tools are those that a search found, and are written there.
static bool read_tools(Query *query, Field list, Field group, Buffer *result, ApiError *error);

static bool read_tool(Query *query, Field tool, Field group, Buffer *result, ApiError *error) {
    const Field type = field_member(&tool, "type");
    ToolLayout layout = {TOOL_FUNCTION, "parameters", .group = group, .opens_group = group.value && tool.index == 0,
                         .is_deferred = result != NULL};
    if (!field_require(tool, json_type_object, error))
        return false;
    if (field_is(type, "namespace") && !group.value)
        return read_tools(query, field_member(&tool, "tools"), tool, result, error);
    if (field_is(type, "custom")) {
        layout.kind = TOOL_CUSTOM;
    } else if (field_is(type, "tool_search") && field_is(field_member(&tool, "execution"), "client")) {
        layout.kind = TOOL_SEARCH;
        layout.name = TOOL_SEARCH_NAME;
    } else if (type.value && !field_is(type, "function")) {
        tools_drop_hosted(query, tool);
        return true;
    }
    Tool *declared = tools_declare(query, &tool, layout, error);
    if (declared && result)
        content_reveal_tool(declared, result);
    return declared != NULL;
}

static bool read_tools(Query *query, Field list, Field group, Buffer *result, ApiError *error) {
    if (!body_weigh_tools(&query->load, list.value, error))
        return false;
    for (size_t i = 0; i < json_length(list.value); i++)
        if (!read_tool(query, field_item(&list, i), group, result, error))
            return false;
    return field_allow(list, json_type_array, error);
}

static bool read_more_tools(Field item, Query *query, ApiError *error) {
    return read_tools(query, field_member(&item, "tools"), (Field){0}, NULL, error);
}

static bool read_message(Field item, Query *query, ApiError *error) {
    Role role;
    if (!content_read_role(field_member(&item, "role"), &role, error))
        return false;
    Message *message =
        role == ROLE_ASSISTANT ? content_assistant(query, item, error) : content_add_message(query, role, item, error);
    return message && content_read(query, field_member(&item, "content"), GAP, &message->content, error);
}

// Another server's reasoning has only a summary, or is encrypted.
static bool read_reasoning(Field item, Query *query, ApiError *error) {
    const Field content = field_member(&item, "content");
    Message *message = content_assistant(query, item, error);
    return message && content_read(query, json_length(content.value) ? content : field_member(&item, "summary"), GAP,
                                   &message->reasoning, error);
}

static bool read_call(Field item, Query *query, ApiError *error) {
    const Field type = field_member(&item, "type");
    const bool is_custom = field_is(type, "custom_tool_call");
    CallFields fields = {field_member(&item, "call_id"), field_member(&item, "namespace"), field_member(&item, "name"),
                         field_member(&item, is_custom ? "input" : "arguments"), is_custom};
    const bool is_search = field_is(type, "tool_search_call");
    json_object *search = is_search ? json_object_new_string(TOOL_SEARCH_NAME) : NULL;
    if (is_search && !search)
        return FAIL_MEMORY(&error->cause);
    fields.name.value = search ?: fields.name.value;
    Message *message = content_assistant(query, item, error);
    const bool ok = message && content_add_call(query, message, fields, error);
    json_object_put(search);
    return ok;
}

// NULL after a refusal.
static Message *add_result(Field item, Field id, Field output, Query *query, ApiError *error) {
    Message *message = content_add_message(query, ROLE_TOOL, item, error);
    const bool ok = message && content_read_label(id, &message->call_id, error) &&
                    content_read_result(query, output, GAP, &message->content, error);
    return ok ? message : NULL;
}

static bool read_found_tools(Field item, Query *query, ApiError *error) {
    Message *message = add_result(item, field_member(&item, "call_id"), (Field){0}, query, error);
    return message && read_tools(query, field_member(&item, "tools"), (Field){0}, &message->content, error);
}

static bool refuse_reference(Field item, Query *query, ApiError *error) {
    (void)query;
    return REFUSE(item, error, ERROR_UNSUPPORTED,
                  "refers to an earlier item, but heron stores none; set store to false, and send the item itself");
}

// The first of these members that the item has, or else an absent one.
static Field first_member(const Field *item, const char *const *keys) {
    while (keys[1] && !json_member(item->value, *keys))
        keys++;
    return field_member(item, *keys);
}

// Of a built-in tool, such as shell_call, whose type gives its name.
static bool read_other_call(Field item, Field id, Slice tool, Query *query, ApiError *error) {
    static const char *const ARGUMENTS[] = {"arguments", "action", "actions", "operation", "queries", "code", NULL};
    CallFields fields = {.id = id, .name = field_member(&item, "name"), .arguments = first_member(&item, ARGUMENTS)};
    Message *message = content_assistant(query, item, error);
    if (!message || !content_add_call(query, message, fields, error))
        return false;
    Buffer *name = &message->calls[message->call_count - 1].name;
    buffer_append(name, tool.data, name->length ? 0 : tool.length);
    return !name->failed || FAIL_MEMORY(&error->cause);
}

// Another agent's message, a summary of earlier turns, or an item of a type that is yet to come.
static bool read_other_text(Field item, Field text, Query *query, ApiError *error) {
    const Role role = field_is(field_member(&item, "role"), "assistant") ? ROLE_ASSISTANT : ROLE_USER;
    Message *message = content_add_message(query, role, item, error);
    if (message && strcmp(text.key, "encrypted_content") == 0)
        return content_read_part(query, item, GAP, &message->content, error);
    return message && content_read_result(query, text, GAP, &message->content, error);
}

static bool read_bare_part(Field item, Query *query, ApiError *error) {
    Message *message = content_add_message(query, ROLE_USER, item, error);
    return message && content_read_part(query, item, GAP, &message->content, error);
}

// OpenAI and Codex keep adding types, so these are known by their members.
static bool read_other(Field item, Query *query, ApiError *error) {
    const Slice type = json_slice(field_member(&item, "type").value);
    const Field id = first_member(&item, (const char *[]){"call_id", "id", NULL});
    const Field output = first_member(&item, (const char *[]){"output", "outputs", "results", "error", NULL});
    const Field text = first_member(
        &item, (const char *[]){"content", "text", "message", "summary", "reason", "encrypted_content", NULL});
    if (slice_ends_with(type, "_call_output"))
        return add_result(item, id, output, query, error);
    if (slice_ends_with(type, "_call") && (output.value || json_member(item.value, "call_id")))
        return read_other_call(item, id, (Slice){type.data, type.length - strlen("_call")}, query, error) &&
               (!output.value || add_result(item, id, output, query, error));
    if (json_slice(text.value).length || json_length(text.value) || json_object_is_type(text.value, json_type_object))
        return read_other_text(item, text, query, error);
    query_note_dropped(query, item); // such as a hosted search, which leaves no text
    return true;
}

static bool read_item(Field item, Query *query, ApiError *error) {
    static const struct {
        const char *type;
        ItemReader *read;
    } READERS[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_call},
        {"custom_tool_call", read_call},
        {"tool_search_call", read_call},
        {"tool_search_output", read_found_tools},
        {"input_image", read_bare_part},
        {"input_file", read_bare_part},
        {"additional_tools", read_more_tools},
        {"item_reference", refuse_reference},
    };
    const Field type = field_member(&item, "type");
    if (!field_require(item, json_type_object, error))
        return false;
    if (!type.value)
        return read_message(item, query, error);
    for (size_t i = 0; i < COUNT_OF(READERS); i++)
        if (field_is(type, READERS[i].type))
            return READERS[i].read(item, query, error);
    return read_other(item, query, error);
}

static bool read_text(Query *query, Role role, Field text, ApiError *error) {
    Message *message = content_add_message(query, role, text, error);
    return message && field_append_text(text, &message->content, error);
}

static bool check_included(Field item, Query *query, ApiError *error) {
    (void)query;
    return !field_is(item, "message.output_text.logprobs") ||
           REFUSE(item, error, ERROR_UNSUPPORTED, "is not supported; Chat Completions gives log-probabilities");
}

static bool read_truncation(Field field, Query *query, ApiError *error) {
    query->truncates = field_is(field, "auto");
    return !field.value || query->truncates || field_is(field, "disabled") ||
           REFUSE(field, error, ERROR_INVALID, "must be auto or disabled");
}

bool responses_read(const Field *body, Query *query, ApiError *error) {
    const Field instructions = field_member(body, "instructions"), input = field_member(body, "input");
    return unsupported_check(body, REFUSED, error) && read_more_tools(*body, query, error) &&
           (!instructions.value || read_text(query, ROLE_SYSTEM, instructions, error)) &&
           (json_object_is_type(input.value, json_type_string) ? read_text(query, ROLE_USER, input, error)
                                                               : query_read_each(query, input, read_item, error)) &&
           query_check_messages(query, input, error) && content_check_seen(query, error) &&
           tools_read_choice(body, query, error) && reasoning_read(body, query, error) &&
           field_allow(field_member(body, "text"), json_type_object, error) &&
           query_read_each(query, field_member(body, "include"), check_included, error) &&
           read_truncation(field_member(body, "truncation"), query, error) &&
           generation_refuse_openai_only(body, error) && generation_read(body, query, error);
}
