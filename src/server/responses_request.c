// Reads a Responses request. One turn of the assistant's comes as a run of items: reasoning, a message, calls.
#include <string.h>

#include "base/sizes.h"
#include "server/content.h"
#include "server/openai.h"
#include "server/reasoning.h"
#include "server/responses.h"
#include "server/tools.h"
#include "server/unsupported.h"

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
static bool read_tools(Query *query, Field list, Field group, Buffer *result, Refusal *refusal);

static bool read_tool(Query *query, Field tool, Field group, Buffer *result, Refusal *refusal) {
    const Field type = field_member(&tool, "type");
    ToolLayout layout = {TOOL_FUNCTION, "parameters", .group = group, .opens_group = group.value && tool.index == 0,
                         .is_deferred = result != NULL};
    if (!field_require(tool, json_type_object, refusal))
        return false;
    if (field_is(type, "namespace") && !group.value)
        return read_tools(query, field_member(&tool, "tools"), tool, result, refusal);
    if (field_is(type, "custom")) {
        layout.kind = TOOL_CUSTOM;
    } else if (field_is(type, "tool_search") && field_is(field_member(&tool, "execution"), "client")) {
        layout.kind = TOOL_SEARCH;
        layout.name = TOOL_SEARCH_NAME;
    } else if (type.value && !field_is(type, "function")) {
        tools_drop_hosted(query, tool);
        return true;
    }
    Tool *declared = tools_declare(query, &tool, layout, refusal);
    if (declared && result)
        content_reveal_tool(declared, result);
    return declared != NULL;
}

static bool read_tools(Query *query, Field list, Field group, Buffer *result, Refusal *refusal) {
    if (!body_weigh_tools(&query->load, list.value, refusal))
        return false;
    for (size_t i = 0; i < json_length(list.value); i++)
        if (!read_tool(query, field_item(&list, i), group, result, refusal))
            return false;
    return field_allow(list, json_type_array, refusal);
}

static bool read_more_tools(Field item, Query *query, Refusal *refusal) {
    return read_tools(query, field_member(&item, "tools"), (Field){0}, NULL, refusal);
}

static bool read_message(Field item, Query *query, Refusal *refusal) {
    Role role;
    if (!content_read_role(field_member(&item, "role"), &role, refusal))
        return false;
    Message *message = role == ROLE_ASSISTANT ? content_assistant(query, item, refusal)
                                              : content_add_message(query, role, item, refusal);
    return message && content_read(query, field_member(&item, "content"), GAP, &message->content, refusal);
}

// Another server's reasoning has only a summary, or is encrypted.
static bool read_reasoning(Field item, Query *query, Refusal *refusal) {
    const Field content = field_member(&item, "content");
    Message *message = content_assistant(query, item, refusal);
    return message && content_read(query, json_length(content.value) ? content : field_member(&item, "summary"), GAP,
                                   &message->reasoning, refusal);
}

static bool read_call(Field item, Query *query, Refusal *refusal) {
    const Field type = field_member(&item, "type");
    const bool is_custom = field_is(type, "custom_tool_call");
    CallFields fields = {field_member(&item, "call_id"), field_member(&item, "namespace"), field_member(&item, "name"),
                         field_member(&item, is_custom ? "input" : "arguments"), is_custom};
    const bool is_search = field_is(type, "tool_search_call");
    json_object *search = is_search ? json_object_new_string(TOOL_SEARCH_NAME) : NULL;
    if (is_search && !search)
        return FAIL_MEMORY(&refusal->error);
    fields.name.value = search ?: fields.name.value;
    Message *message = content_assistant(query, item, refusal);
    const bool ok = message && content_add_call(query, message, fields, refusal);
    json_object_put(search);
    return ok;
}

// NULL after a refusal.
static Message *add_result(Field item, Field id, Field output, Query *query, Refusal *refusal) {
    Message *message = content_add_message(query, ROLE_TOOL, item, refusal);
    const bool ok = message && content_read_label(id, &message->call_id, refusal) &&
                    content_read_result(query, output, GAP, &message->content, refusal);
    return ok ? message : NULL;
}

static bool read_found_tools(Field item, Query *query, Refusal *refusal) {
    Message *message = add_result(item, field_member(&item, "call_id"), (Field){0}, query, refusal);
    return message && read_tools(query, field_member(&item, "tools"), (Field){0}, &message->content, refusal);
}

static bool refuse_reference(Field item, Query *query, Refusal *refusal) {
    (void)query;
    return REFUSE(item, refusal, ERROR_UNSUPPORTED,
                  "refers to an earlier item, but heron stores none; set store to false, and send the item itself");
}

// The first of these members that the item has, or else an absent one.
static Field first_member(const Field *item, const char *const *keys) {
    while (keys[1] && !json_member(item->value, *keys))
        keys++;
    return field_member(item, *keys);
}

// Of a built-in tool, such as shell_call, whose type gives its name.
static bool read_other_call(Field item, Field id, Slice tool, Query *query, Refusal *refusal) {
    static const char *const ARGUMENTS[] = {"arguments", "action", "actions", "operation", "queries", "code", NULL};
    CallFields fields = {.id = id, .name = field_member(&item, "name"), .arguments = first_member(&item, ARGUMENTS)};
    Message *message = content_assistant(query, item, refusal);
    if (!message || !content_add_call(query, message, fields, refusal))
        return false;
    Buffer *name = &message->calls[message->call_count - 1].name;
    buffer_append(name, tool.data, name->length ? 0 : tool.length);
    return !name->failed || FAIL_MEMORY(&refusal->error);
}

// Another agent's message, a summary of earlier turns, or an item of a type that is yet to come.
static bool read_other_text(Field item, Field text, Query *query, Refusal *refusal) {
    const Role role = field_is(field_member(&item, "role"), "assistant") ? ROLE_ASSISTANT : ROLE_USER;
    Message *message = content_add_message(query, role, item, refusal);
    if (message && strcmp(text.key, "encrypted_content") == 0)
        return content_read_part(query, item, GAP, &message->content, refusal);
    return message && content_read_result(query, text, GAP, &message->content, refusal);
}

static bool read_bare_part(Field item, Query *query, Refusal *refusal) {
    Message *message = content_add_message(query, ROLE_USER, item, refusal);
    return message && content_read_part(query, item, GAP, &message->content, refusal);
}

// OpenAI and Codex keep adding types, so these are known by their members.
static bool read_other(Field item, Query *query, Refusal *refusal) {
    const Slice type = json_slice(field_member(&item, "type").value);
    const Field id = first_member(&item, (const char *[]){"call_id", "id", NULL});
    const Field output = first_member(&item, (const char *[]){"output", "outputs", "results", "error", NULL});
    const Field text = first_member(
        &item, (const char *[]){"content", "text", "message", "summary", "reason", "encrypted_content", NULL});
    if (slice_ends_with(type, "_call_output"))
        return add_result(item, id, output, query, refusal);
    if (slice_ends_with(type, "_call") && (output.value || json_member(item.value, "call_id")))
        return read_other_call(item, id, (Slice){type.data, type.length - strlen("_call")}, query, refusal) &&
               (!output.value || add_result(item, id, output, query, refusal));
    if (json_slice(text.value).length || json_length(text.value) || json_object_is_type(text.value, json_type_object))
        return read_other_text(item, text, query, refusal);
    query_note_dropped(query, item); // such as a hosted search, which leaves no text
    return true;
}

static bool read_item(Field item, Query *query, Refusal *refusal) {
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
    if (!field_require(item, json_type_object, refusal))
        return false;
    if (!type.value)
        return read_message(item, query, refusal);
    for (size_t i = 0; i < COUNT_OF(READERS); i++)
        if (field_is(type, READERS[i].type))
            return READERS[i].read(item, query, refusal);
    return read_other(item, query, refusal);
}

static bool read_text(Query *query, Role role, Field text, Refusal *refusal) {
    Message *message = content_add_message(query, role, text, refusal);
    return message && field_append_text(text, &message->content, refusal);
}

static bool check_included(Field item, Query *query, Refusal *refusal) {
    (void)query;
    return !field_is(item, "message.output_text.logprobs") ||
           REFUSE(item, refusal, ERROR_UNSUPPORTED, "is not supported; Chat Completions gives log-probabilities");
}

static bool read_truncation(Field field, Query *query, Refusal *refusal) {
    query->truncates = field_is(field, "auto");
    return !field.value || query->truncates || field_is(field, "disabled") ||
           REFUSE(field, refusal, ERROR_INVALID, "must be auto or disabled");
}

bool responses_read(const Field *body, Query *query, Refusal *refusal) {
    const Field instructions = field_member(body, "instructions"), input = field_member(body, "input");
    return unsupported_check(body, REFUSED, refusal) && read_more_tools(*body, query, refusal) &&
           (!instructions.value || read_text(query, ROLE_SYSTEM, instructions, refusal)) &&
           (json_object_is_type(input.value, json_type_string) ? read_text(query, ROLE_USER, input, refusal)
                                                               : query_read_each(query, input, read_item, refusal)) &&
           query_check_messages(query, input, refusal) && content_check_seen(query, refusal) &&
           tools_read_choice(body, query, refusal) && reasoning_read(body, query, refusal) &&
           field_allow(field_member(body, "text"), json_type_object, refusal) &&
           query_read_each(query, field_member(body, "include"), check_included, refusal) &&
           read_truncation(field_member(body, "truncation"), query, refusal) && openai_refuse_its_own(body, refusal) &&
           openai_read_shared(body, query, refusal);
}
