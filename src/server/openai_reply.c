// Writes OpenAI's replies, stream chunks and errors.
#include "server/openai.h"

void openai_write_string(Slice text, Buffer *out) {
    json_object *string = json_object_new_string_len(text.data, (int)text.length);
    const char *quoted = string ? json_object_to_json_string_ext(string, JSON_C_TO_STRING_NOSLASHESCAPE) : NULL;
    if (quoted)
        buffer_append_string(out, quoted);
    else
        out->failed = true;
    json_object_put(string);
}

static void write_member(const char *opening, Slice text, Buffer *out) {
    buffer_append_string(out, opening);
    openai_write_string(text, out);
}

static Slice slice_of_buffer(const Buffer *buffer) {
    return (Slice){buffer_string(buffer), buffer->length};
}

static void write_usage(const JobResult *result, Buffer *out) {
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d,"
                  "\"prompt_tokens_details\":{\"cached_tokens\":%d}}",
                  result->prompt_tokens, result->reply_tokens, result->prompt_tokens + result->reply_tokens,
                  result->cached_tokens);
}

static void write_phase(const char *name, int tokens, int timed_tokens, double seconds, Buffer *out) {
    const bool timed = timed_tokens > 0 && seconds > 0;
    buffer_printf(out, ",\"%s_n\":%d,\"%s_ms\":%.3f,\"%s_per_token_ms\":%.3f,\"%s_per_second\":%.3f", name, tokens,
                  name, seconds * 1000, name, timed ? seconds * 1000 / timed_tokens : 0, name,
                  timed ? timed_tokens / seconds : 0);
}

// llama-server's extension, which several clients show.
static void write_timings(const JobResult *result, Buffer *out) {
    const int computed = result->prompt_tokens - result->cached_tokens;
    buffer_printf(out, ",\"timings\":{\"cache_n\":%d", result->cached_tokens);
    write_phase("prompt", computed, computed, result->prompt_seconds, out);
    write_phase("predicted", result->reply_tokens, result->reply_tokens - 1, result->reply_seconds, out);
    if (result->drafts)
        buffer_printf(out, ",\"draft_n\":%d,\"draft_n_accepted\":%d", result->drafts, result->accepted_drafts);
    buffer_append_string(out, "}");
}

// Everything up to the choices, whose array it opens.
static void open_object(const Answer *answer, bool chat, Buffer *out) {
    const char *type = !chat ? "text_completion" : answer->query->stream ? "chat.completion.chunk" : "chat.completion";
    buffer_printf(out, "%s{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%lld", answer->query->stream ? "data: " : "",
                  chat ? "chatcmpl" : "cmpl", answer->id, type, (long long)answer->created);
    write_member(",\"model\":", slice_of(answer->model_name), out);
    buffer_append_string(out, ",\"choices\":[");
}

// Closes the one choice and its array. `result` is NULL while the reply goes on.
static void close_choices(const Answer *answer, bool chat, const JobResult *result, Buffer *out) {
    const char *reason = !result ? "null" : result->reason == FINISH_LENGTH ? "\"length\"" : "\"stop\"";
    buffer_append_string(out, ",\"index\":0,\"logprobs\":");
    if (!answer->query->logprobs || (answer->query->stream && !answer->scores.count))
        buffer_append_string(out, "null");
    else if (chat)
        openai_write_chat_logprobs(&answer->scores, out);
    else
        openai_write_completion_logprobs(&answer->scores, out);
    buffer_printf(out, ",\"finish_reason\":%s}]", reason);
}

static void close_whole(const Answer *answer, bool chat, const JobResult *result, Buffer *out) {
    close_choices(answer, chat, result, out);
    write_usage(result, out);
    write_timings(result, out);
    buffer_append_string(out, "}");
}

// After the last event come the usage, if it was asked for, and the end mark. The last chunk has the timings.
static void close_chunk(const Answer *answer, bool chat, const Event *event, Buffer *out) {
    const JobResult *result = event->kind == EVENT_END ? event->result : NULL;
    close_choices(answer, chat, result, out);
    if (!result) {
        buffer_append_string(out, "}\n\n");
        return;
    }
    if (answer->query->stream_usage) {
        buffer_append_string(out, "}\n\n");
        open_object(answer, chat, out);
        buffer_append_string(out, "]");
        write_usage(result, out);
    }
    write_timings(result, out);
    buffer_append_string(out, "}\n\ndata: [DONE]\n\n");
}

static void write_chat_whole(const Answer *answer, const JobResult *result, Buffer *out) {
    open_object(answer, true, out);
    write_member("{\"message\":{\"role\":\"assistant\",\"content\":", slice_of_buffer(&answer->text), out);
    if (answer->reasoning.length)
        write_member(",\"reasoning_content\":", slice_of_buffer(&answer->reasoning), out);
    buffer_append_string(out, "}");
    close_whole(answer, true, result, out);
}

static void write_chat_event(const Answer *answer, const Event *event, Buffer *out) {
    open_object(answer, true, out);
    buffer_append_string(out, "{\"delta\":{");
    if (event->kind == EVENT_START)
        buffer_append_string(out, "\"role\":\"assistant\",\"content\":\"\"");
    else if (event->kind != EVENT_END)
        write_member(event->kind == EVENT_REASONING ? "\"reasoning_content\":" : "\"content\":", event->text, out);
    buffer_append_string(out, "}");
    close_chunk(answer, true, event, out);
}

static void write_completion_whole(const Answer *answer, const JobResult *result, Buffer *out) {
    open_object(answer, false, out);
    write_member("{\"text\":", slice_of_buffer(&answer->text), out);
    close_whole(answer, false, result, out);
}

static void write_completion_event(const Answer *answer, const Event *event, Buffer *out) {
    if (event->kind == EVENT_START)
        return;
    open_object(answer, false, out);
    write_member("{\"text\":", event->kind == EVENT_END ? slice_of("") : event->text, out);
    close_chunk(answer, false, event, out);
}

static const char *error_code(const Refusal *refusal) {
    if (refusal->status == 401)
        return "\"invalid_api_key\"";
    if (refusal->error.code == ERROR_CONTEXT)
        return "\"context_length_exceeded\"";
    if (refusal->field[0])
        return refusal->error.code == ERROR_UNSUPPORTED ? "\"unsupported_value\"" : "\"invalid_value\"";
    return "null";
}

static void write_refusal(const Refusal *refusal, bool in_stream, Buffer *out) {
    buffer_append_string(out, in_stream ? "data: " : "");
    write_member("{\"error\":{\"message\":", slice_of(refusal->error.message), out);
    if (refusal->field[0])
        write_member(",\"param\":", slice_of(refusal->field), out);
    else
        buffer_append_string(out, ",\"param\":null");
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s}}%s",
                  refusal_status(refusal) < 500 ? "invalid_request_error" : "server_error", error_code(refusal),
                  in_stream ? "\n\n" : "");
}

void openai_write_models(const char *model_name, int context, time_t created, Buffer *out) {
    write_member("{\"object\":\"list\",\"data\":[{\"id\":", slice_of(model_name), out);
    buffer_printf(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"heron\",\"meta\":{\"n_ctx\":%d}}]}",
                  (long long)created, context);
}

const Protocol OPENAI_CHAT = {openai_read_chat, write_chat_whole, write_chat_event, write_refusal};
const Protocol OPENAI_COMPLETION = {openai_read_completion, write_completion_whole, write_completion_event,
                                    write_refusal};
