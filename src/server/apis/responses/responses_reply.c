// Writes a Response and its stream's events. Codex acts only on output_item.done, so that holds the whole item.
#include "server/apis/openai/openai.h"
#include "server/apis/responses/responses.h"
#include "server/core/tokens.h"
#include "server/core/wire.h"

typedef enum { ITEM_REASONING, ITEM_MESSAGE, ITEM_FUNCTION, ITEM_CUSTOM, ITEM_SEARCH } ItemKind;

static const struct {
    const char *type, *id_prefix;
    const char *events; // the name of its text's events, before ".delta" and ".done"; NULL if it has none
    const char *key;    // of its text
} ITEMS[] = {
    [ITEM_REASONING] = {"reasoning", "rs", "response.reasoning_text", "text"},
    [ITEM_MESSAGE] = {"message", "msg", "response.output_text", "text"},
    [ITEM_FUNCTION] = {"function_call", "fc", "response.function_call_arguments", "arguments"},
    [ITEM_CUSTOM] = {"custom_tool_call", "ctc", "response.custom_tool_call_input", "input"},
    [ITEM_SEARCH] = {"tool_search_call", "tsc", NULL, "arguments"},
};

static ItemKind kind_of(const Part *part) {
    if (part->kind != PART_CALL)
        return part->kind == PART_REASONING ? ITEM_REASONING : ITEM_MESSAGE;
    const ToolKind tool = part_tool_kind(part);
    return tool == TOOL_CUSTOM ? ITEM_CUSTOM : tool == TOOL_SEARCH ? ITEM_SEARCH : ITEM_FUNCTION;
}

static void write_item_id(const Answer *answer, size_t index, Buffer *out) {
    answer_write_id(answer, ITEMS[kind_of(answer_part(answer, index))].id_prefix, index, out);
}

static void write_content(const Part *part, Slice text, Buffer *out) {
    wire_member(part->kind == PART_REASONING ? "{\"type\":\"reasoning_text\",\"text\":"
                                             : "{\"type\":\"output_text\",\"annotations\":[],\"logprobs\":[],\"text\":",
                text, out);
    buffer_append_string(out, "}");
}

static void write_call(const Answer *answer, size_t index, Slice text, Buffer *out) {
    const Part *part = answer_part(answer, index);
    buffer_append_string(out, ",\"call_id\":");
    answer_write_id(answer, "call", index, out);
    buffer_printf(out, ",\"%s\":", ITEMS[kind_of(part)].key);
    if (kind_of(part) == ITEM_SEARCH) {
        wire_arguments(text, out);
        buffer_append_string(out, ",\"execution\":\"client\"");
        return;
    }
    wire_string(text, out);
    const size_t group = part->tool ? part->tool->group_length : 0;
    if (group)
        wire_member(",\"namespace\":", (Slice){part->name.data, group}, out);
    wire_member(",\"name\":", slice_of(part->name.data + (group ? group + 1 : 0)), out);
}

// One that is not `whole` is shown as it opens, with no text.
static void write_item(const Answer *answer, size_t index, bool whole, Buffer *out) {
    const Part *part = answer_part(answer, index);
    const Slice text = whole ? slice_of_buffer(&part->text) : slice_of("");
    const bool was_cut = answer->choice.was_cut && index + 1 == answer->choice.parts.count;
    buffer_printf(out, "{\"type\":\"%s\",\"status\":\"%s\",\"id\":", ITEMS[kind_of(part)].type,
                  !whole    ? "in_progress"
                  : was_cut ? "incomplete"
                            : "completed");
    write_item_id(answer, index, out);
    if (part->kind == PART_CALL) {
        write_call(answer, index, text, out);
    } else {
        buffer_printf(out, ",%s,\"content\":[", part->kind == PART_TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]");
        if (whole)
            write_content(part, text, out);
        buffer_append_string(out, "]");
    }
    buffer_append_string(out, "}");
}

static void write_echo(const Query *query, const char *key, const char *usual, Buffer *out) {
    buffer_printf(out, ",\"%s\":", key);
    if (json_member(query->body, key))
        json_write(json_member(query->body, key), out);
    else
        buffer_append_string(out, usual);
}

// All but its error, output and usage.
static void open_response(const Answer *answer, const char *status, Buffer *out) {
    wire_member("{\"object\":\"response\",\"id\":", answer->id, out);
    buffer_printf(out, ",\"created_at\":%lld,\"status\":\"%s\",\"store\":false", (long long)answer->created, status);
    wire_member(",\"model\":", slice_of(answer->model_name), out);
    write_echo(answer->query, "tools", "[]", out);
    write_echo(answer->query, "tool_choice", "\"auto\"", out);
    write_echo(answer->query, "parallel_tool_calls", "true", out);
    write_echo(answer->query, "truncation", "\"disabled\"", out);
    write_echo(answer->query, "metadata", "{}", out);
}

static void write_whole(const Answer *answer, const Event *end, Buffer *out) {
    const JobResult *result = end->result;
    open_response(answer, answer->choice.was_cut ? "incomplete" : "completed", out);
    buffer_printf(out, ",\"error\":null,\"incomplete_details\":%s,\"output\":[",
                  result->reason == FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    for (size_t i = 0; i < answer->choice.parts.count; i++) {
        buffer_append_string(out, i ? "," : "");
        write_item(answer, i, true, out);
    }
    buffer_printf(out,
                  "],\"usage\":{\"input_tokens\":%d,\"input_tokens_details\":{\"cached_tokens\":%d,"
                  "\"cache_write_tokens\":0},\"output_tokens\":%d,\"output_tokens_details\":{\"reasoning_tokens\":%d},"
                  "\"total_tokens\":%d}}",
                  result->prompt_tokens, result->cached_tokens, result->reply_tokens, end->reasoning_tokens,
                  result->prompt_tokens + result->reply_tokens);
}

static void open_event(Answer *answer, const char *name, const char *suffix, Buffer *out) {
    buffer_printf(out, "event: %s%s\ndata: {\"type\":\"%s%s\",\"sequence_number\":%d", name, suffix, name, suffix,
                  answer->events++);
}

static void open_text_event(Answer *answer, size_t index, const char *name, const char *suffix, Buffer *out) {
    open_event(answer, name, suffix, out);
    buffer_printf(out, ",\"output_index\":%zu%s,\"item_id\":", index,
                  answer_part(answer, index)->kind == PART_CALL ? "" : ",\"content_index\":0");
    write_item_id(answer, index, out);
}

static void write_item_event(Answer *answer, size_t index, bool whole, Buffer *out) {
    open_event(answer, "response.output_item", whole ? ".done" : ".added", out);
    buffer_printf(out, ",\"output_index\":%zu,\"item\":", index);
    write_item(answer, index, whole, out);
    buffer_append_string(out, EVENT_CLOSE);
}

static void write_content_event(Answer *answer, size_t index, bool whole, Buffer *out) {
    const Part *part = answer_part(answer, index);
    if (part->kind == PART_CALL)
        return;
    open_text_event(answer, index, "response.content_part", whole ? ".done" : ".added", out);
    buffer_append_string(out, ",\"part\":");
    write_content(part, whole ? slice_of_buffer(&part->text) : slice_of(""), out);
    buffer_append_string(out, EVENT_CLOSE);
}

static void write_text_event(Answer *answer, size_t index, bool whole, Slice text, Buffer *out) {
    const ItemKind kind = kind_of(answer_part(answer, index));
    if (!ITEMS[kind].events)
        return;
    open_text_event(answer, index, ITEMS[kind].events, whole ? ".done" : ".delta", out);
    buffer_printf(out, "%s,\"%s\":", kind == ITEM_MESSAGE ? ",\"logprobs\":[]" : "", whole ? ITEMS[kind].key : "delta");
    wire_string(text, out);
    buffer_append_string(out, EVENT_CLOSE);
}

static void open_item(void *answer, size_t index, Buffer *out) {
    write_item_event(answer, index, false, out);
    write_content_event(answer, index, false, out);
}

static void extend_item(void *answer, size_t index, Slice text, Buffer *out) {
    write_text_event(answer, index, false, text, out);
}

static void close_item(void *answer, size_t index, Buffer *out) {
    write_text_event(answer, index, true, slice_of_buffer(&answer_part(answer, index)->text), out);
    write_content_event(answer, index, true, out);
    write_item_event(answer, index, true, out);
}

static void open_response_event(Answer *answer, const char *name, Buffer *out) {
    open_event(answer, "response.", name, out);
    buffer_append_string(out, ",\"response\":");
}

static void write_progress(Answer *answer, const char *name, Buffer *out) {
    open_response_event(answer, name, out);
    open_response(answer, "in_progress", out);
    buffer_append_string(out, ",\"error\":null,\"output\":[],\"usage\":null}" EVENT_CLOSE);
}

static void write_heartbeat(Answer *answer, Buffer *out) {
    write_progress(answer, "in_progress", out);
}

static void write_event(Answer *answer, const Event *event, Buffer *out) {
    static const PartWriter WRITER = {open_item, extend_item, close_item};
    if (event->kind == EVENT_START) {
        write_progress(answer, "created", out);
        write_heartbeat(answer, out);
    }
    parts_stream(&answer->choice.parts, &WRITER, answer, event->kind == EVENT_END, out);
    if (event->kind == EVENT_END) {
        open_response_event(answer, answer->choice.was_cut ? "incomplete" : "completed", out);
        write_whole(answer, event, out);
        buffer_append_string(out, EVENT_CLOSE);
    }
}

static void write_failure(Answer *answer, const ApiError *error, Buffer *out) {
    open_response_event(answer, "failed", out);
    open_response(answer, "failed", out);
    wire_member(",\"output\":[],\"usage\":null,\"error\":{\"code\":\"server_error\",\"message\":",
                slice_of(error->cause.message), out);
    buffer_append_string(out, "}}" EVENT_CLOSE);
}

static const Protocol RESPONSES = {responses_read,
                                   .id_prefix = "resp_",
                                   .write_whole = write_whole,
                                   .write_event = write_event,
                                   .write_heartbeat = write_heartbeat,
                                   .write_failure = write_failure,
                                   .write_error = openai_write_error};

static bool write_count(const Answer *answer, Buffer *out, Error *err) {
    buffer_append_string(out, "{\"object\":\"response.input_tokens\",\"input_tokens\":");
    const bool ok = tokens_write_count(answer, out, err);
    buffer_append_string(out, "}");
    return ok;
}

static const Protocol COUNT = {responses_read, .write_error = openai_write_error, .run_task = write_count};

const ApiRoute RESPONSES_ROUTES[] = {
    {"/v1/responses", ROUTE_POST, .protocol = &RESPONSES},
    {"/v1/responses/input_tokens", ROUTE_POST, .protocol = &COUNT},
    {0},
};
