// Writes OpenAI's replies, stream chunks and errors.
#include "server/apis/openai/openai.h"
#include "server/core/wire.h"

static void write_usage(const Answer *answer, Buffer *out) {
    const JobResult *total = &answer->total;
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d,"
                  "\"prompt_tokens_details\":{\"cached_tokens\":%d},"
                  "\"completion_tokens_details\":{\"reasoning_tokens\":%d}}",
                  total->prompt_tokens, total->reply_tokens, total->prompt_tokens + total->reply_tokens,
                  total->cached_tokens, answer->reasoning_tokens);
}

static void write_phase(const char *name, int tokens, int timed_tokens, double seconds, Buffer *out) {
    const bool timed = timed_tokens > 0 && seconds > 0;
    buffer_printf(out, ",\"%s_n\":%d,\"%s_ms\":%.3f,\"%s_per_token_ms\":%.3f,\"%s_per_second\":%.3f", name, tokens,
                  name, seconds * 1000, name, timed ? seconds * 1000 / timed_tokens : 0, name,
                  timed ? timed_tokens / seconds : 0);
}

// llama-server's extension, which several clients show.
void openai_write_timings(const JobResult *result, int replies, Buffer *out) {
    const int computed = result->prompt_tokens - result->cached_tokens;
    buffer_printf(out, ",\"timings\":{\"cache_n\":%d", result->cached_tokens);
    write_phase("prompt", computed, computed, result->prompt_seconds, out);
    write_phase("predicted", result->reply_tokens, result->reply_tokens - replies, result->reply_seconds, out);
    if (result->drafts)
        buffer_printf(out, ",\"draft_n\":%d,\"draft_n_accepted\":%d", result->drafts, result->accepted_drafts);
    buffer_append_string(out, "}");
}

const char *openai_finish_reason(const JobResult *result) {
    if (!result)
        return "null";
    return result->reason == FINISH_LENGTH ? "\"length\"" : result->reason == FINISH_STOP ? "\"stop\"" : "\"abort\"";
}

// Everything up to the choices, whose array it opens.
static void open_object(const Answer *answer, bool chat, Buffer *out) {
    const char *type = !chat ? "text_completion" : answer->query->stream ? "chat.completion.chunk" : "chat.completion";
    wire_member(answer->query->stream ? "data: {\"id\":" : "{\"id\":", answer->id, out);
    buffer_printf(out, ",\"object\":\"%s\",\"created\":%lld", type, (long long)answer->created);
    wire_member(",\"model\":", slice_of(answer->model_name), out);
    if (answer->query->dialect->fingerprint)
        wire_member(",\"system_fingerprint\":", slice_of(answer->query->dialect->fingerprint), out);
    buffer_append_string(out, ",\"choices\":[");
}

static void write_logprobs(const Answer *answer, bool chat, Buffer *out) {
    const Logprobs *logprobs = &answer->choice.logprobs;
    const bool with_ids = answer->query->dialect->lists_logprobs_with_ids;
    if (!answer->query->request.options.job.logprobs || (answer->query->stream && !logprobs->count)) {
        buffer_append_string(out, "null");
    } else if (chat || with_ids) {
        buffer_append_string(out, "{\"content\":");
        openai_write_token_list(logprobs, with_ids, out);
        buffer_append_string(out, ",\"refusal\":null}");
    } else {
        openai_write_completion_logprobs(logprobs, out);
    }
}

static void close_choice(const Answer *answer, bool chat, const Event *event, Buffer *out) {
    buffer_printf(out, ",\"index\":%zu,\"logprobs\":", answer->choice.index);
    write_logprobs(answer, chat, out);
    const bool calls = event->result && !answer->choice.was_cut && answer->choice.parts.call_count;
    buffer_printf(out, ",\"finish_reason\":%s}", calls ? "\"tool_calls\"" : openai_finish_reason(event->result));
}

static void close_with_timings(const Answer *answer, Buffer *out) {
    openai_write_timings(&answer->total, (int)answer->choice.index + 1, out);
    buffer_append_string(out, "}");
}

static void close_whole(const Answer *answer, bool chat, const Event *end, Buffer *out) {
    close_choice(answer, chat, end, out);
    buffer_append_string(out, answer->choice.is_last ? "]" : ",");
    if (answer->choice.is_last) {
        write_usage(answer, out);
        close_with_timings(answer, out);
    }
}

// After the last event come the usage, if it was asked for, and the end mark. The last chunk has the timings.
static void close_chunk(const Answer *answer, bool chat, const Event *event, Buffer *out) {
    close_choice(answer, chat, event, out);
    buffer_append_string(out, "]");
    if (answer->query->stream_usage)
        buffer_append_string(out, ",\"usage\":null");
    if (!answer->choice.is_last) {
        buffer_append_string(out, "}\n\n");
        return;
    }
    if (answer->query->stream_usage) {
        buffer_append_string(out, "}\n\n");
        open_object(answer, chat, out);
        buffer_append_string(out, "]");
    }
    if (answer->query->stream_usage || (!chat && answer->query->dialect->streams_completion_usage))
        write_usage(answer, out);
    close_with_timings(answer, out);
    buffer_append_string(out, "\n\ndata: [DONE]\n\n");
}

static Slice kept_stop(const Answer *answer, const Event *event) {
    return answer->query->keeps_stop && event->kind == EVENT_END ? event->stop_string : slice_of("");
}

static void write_text(const char *before, Slice text, Slice stop, Buffer *out) {
    buffer_append_string(out, before);
    buffer_append_string(out, "\"");
    json_write_escaped(text, out);
    json_write_escaped(stop, out);
    buffer_append_string(out, "\"");
}

// The members of a call, or with no name those of a piece of one.
static void write_call(const Answer *answer, size_t index, bool with_name, Slice text, Buffer *out) {
    const Part *part = answer_part(answer, index);
    const bool is_custom = part_tool_kind(part) == TOOL_CUSTOM;
    const char *type = is_custom ? "custom" : "function";
    if (with_name) {
        buffer_printf(out, "\"type\":\"%s\",\"id\":", type);
        answer_write_id(answer, "call", index, out);
    }
    buffer_printf(out, "%s\"%s\":{\"%s\":", with_name ? "," : "", type, is_custom ? "input" : "arguments");
    wire_string(text, out);
    if (with_name)
        wire_member(",\"name\":", slice_of_buffer(&part->name), out);
    buffer_append_string(out, "}");
}

static void write_calls(const Answer *answer, Buffer *out) {
    const Parts *parts = &answer->choice.parts;
    size_t written = 0;
    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].kind == PART_CALL) {
            buffer_append_string(out, written++ ? ",{" : ",\"tool_calls\":[{");
            write_call(answer, i, true, slice_of_buffer(&parts->items[i].text), out);
            buffer_append_string(out, written == parts->call_count ? "}]" : "}");
        }
}

static void write_chat_whole(const Answer *answer, const Event *end, Buffer *out) {
    const Choice *choice = &answer->choice;
    if (choice->index == 0)
        open_object(answer, true, out);
    buffer_append_string(out, "{\"message\":{\"role\":\"assistant\",\"content\":");
    if (choice->text.length || kept_stop(answer, end).length || !choice->parts.call_count)
        write_text("", slice_of_buffer(&choice->text), kept_stop(answer, end), out);
    else
        buffer_append_string(out, "null");
    if (choice->reasoning.length)
        wire_member(",\"reasoning_content\":", slice_of_buffer(&choice->reasoning), out);
    write_calls(answer, out);
    buffer_append_string(out, "}");
    close_whole(answer, true, end, out);
}

// What is new of the last call. A custom tool's input lags behind its arguments, so that is not the event's text.
static void write_call_delta(Answer *answer, bool opens, Buffer *out) {
    Parts *parts = &answer->choice.parts;
    const Slice text = slice_of_buffer(&parts->items[parts->count - 1].text);
    const size_t sent = opens ? 0 : parts->sent;
    buffer_printf(out, "\"tool_calls\":[{\"index\":%zu,", parts->call_count - 1);
    write_call(answer, parts->count - 1, opens, (Slice){text.data + sent, text.length - sent}, out);
    buffer_append_string(out, "}]");
    parts->sent = text.length;
}

static void write_chat_event(Answer *answer, const Event *event, Buffer *out) {
    open_object(answer, true, out);
    buffer_append_string(out, "{\"delta\":{");
    if (event->kind == EVENT_START)
        buffer_append_string(out, "\"role\":\"assistant\",\"content\":\"\"");
    else if (event->kind == EVENT_CALL || event->kind == EVENT_ARGUMENTS)
        write_call_delta(answer, event->kind == EVENT_CALL, out);
    else if (event->text.length || kept_stop(answer, event).length)
        write_text(event->kind == EVENT_REASONING ? "\"reasoning_content\":" : "\"content\":", event->text,
                   kept_stop(answer, event), out);
    buffer_append_string(out, "}");
    close_chunk(answer, true, event, out);
}

static void write_chat_heartbeat(Answer *answer, Buffer *out) {
    write_chat_event(answer, &(Event){.kind = EVENT_TEXT}, out);
}

static void write_completion_whole(const Answer *answer, const Event *end, Buffer *out) {
    if (answer->choice.index == 0)
        open_object(answer, false, out);
    write_text("{\"text\":", slice_of_buffer(&answer->choice.text), kept_stop(answer, end), out);
    close_whole(answer, false, end, out);
}

static void write_completion_event(Answer *answer, const Event *event, Buffer *out) {
    if (event->kind == EVENT_START)
        return;
    open_object(answer, false, out);
    write_text("{\"text\":", event->text, kept_stop(answer, event), out);
    close_chunk(answer, false, event, out);
}

static void write_completion_heartbeat(Answer *answer, Buffer *out) {
    write_completion_event(answer, &(Event){.kind = EVENT_TEXT}, out);
}

const Protocol OPENAI_CHAT = {openai_read_chat, .id_prefix = "chatcmpl-", write_chat_whole, write_chat_event,
                              .write_heartbeat = write_chat_heartbeat};
const Protocol OPENAI_COMPLETION = {openai_read_completion, .id_prefix = "cmpl-", write_completion_whole,
                                    write_completion_event, .write_heartbeat = write_completion_heartbeat};

const char *openai_error_type(const ApiError *error) {
    return api_error_status(error) < 500 ? "invalid_request_error" : "server_error";
}

static const char *error_code(const ApiError *error) {
    if (error->status == 401)
        return "\"invalid_api_key\"";
    if (error->cause.code == ERROR_CONTEXT)
        return OPENAI_OVERFLOW_CODE;
    if (error->field[0])
        return error->cause.code == ERROR_UNSUPPORTED ? "\"unsupported_value\"" : "\"invalid_value\"";
    return "null";
}

void openai_write_error(const ApiError *error, Buffer *out) {
    wire_member("{\"error\":{\"message\":", slice_of(error->cause.message), out);
    if (error->field[0])
        wire_member(",\"param\":", slice_of(error->field), out);
    else
        buffer_append_string(out, ",\"param\":null");
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s}}", openai_error_type(error), error_code(error));
}
