// The routes of Anthropic's API, and what they write: a Message, its stream's events, and errors.
#include "base/sizes.h"
#include "server/apis/anthropic/anthropic.h"
#include "server/core/tokens.h"
#include "server/core/wire.h"

// Pings hold Claude Code for ten minutes at most, and deltas for as long as they come.
enum { SECONDS_WITH_NO_BLOCK = 60 };

// Nothing checks it. Some clients send thinking back as answer text unless it has a signature.
#define SIGNATURE "\"aGVyb24=\""

// One that is not `whole` is shown as it opens, with no text.
static void write_block(const Answer *answer, size_t index, bool whole, Buffer *out) {
    const Part *part = answer_part(answer, index);
    const Slice text = whole ? slice_of_buffer(&part->text) : slice_of("");
    if (part->kind == PART_CALL) {
        buffer_append_string(out, "{\"type\":\"tool_use\",\"id\":");
        answer_write_id(answer, "toolu", index, out);
        wire_member(",\"name\":", slice_of_buffer(&part->name), out);
        buffer_append_string(out, ",\"input\":");
        wire_arguments(text, out);
    } else if (part->kind == PART_TEXT) {
        wire_member("{\"type\":\"text\",\"text\":", text, out);
    } else {
        wire_member("{\"type\":\"thinking\",\"thinking\":", text, out);
        buffer_printf(out, ",\"signature\":%s", whole ? SIGNATURE : "\"\"");
    }
    buffer_append_string(out, "}");
}

// Up to its content, whose array it opens.
static void open_message(const Answer *answer, Buffer *out) {
    wire_member("{\"type\":\"message\",\"role\":\"assistant\",\"id\":", answer->id, out);
    wire_member(",\"model\":", slice_of(answer->model_name), out);
    buffer_append_string(out, ",\"content\":[");
}

static void write_stop(const Answer *answer, const Event *end, Buffer *out) {
    const int length = end->result->prompt_tokens + end->result->reply_tokens;
    const char *limit =
        length == instance_info(answer->instance)->engine.context ? "model_context_window_exceeded" : "max_tokens";
    const char *reason = answer->choice.was_cut            ? limit
                         : answer->choice.parts.call_count ? "tool_use"
                         : end->stop_string.length         ? "stop_sequence"
                                                           : "end_turn";
    buffer_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
    if (end->stop_string.length)
        wire_string(end->stop_string, out);
    else
        buffer_append_string(out, "null");
}

// Clients add the three kinds of input up.
static void write_usage(const JobResult *result, Buffer *out) {
    buffer_printf(out,
                  ",\"usage\":{\"input_tokens\":%d,\"cache_read_input_tokens\":%d,\"cache_creation_input_tokens\":0,"
                  "\"output_tokens\":%d}",
                  result->prompt_tokens - result->cached_tokens, result->cached_tokens, result->reply_tokens);
}

static void write_whole(const Answer *answer, const Event *end, Buffer *out) {
    open_message(answer, out);
    for (size_t i = 0; i < answer->choice.parts.count; i++) {
        buffer_append_string(out, i ? "," : "");
        write_block(answer, i, true, out);
    }
    buffer_append_string(out, "],");
    write_stop(answer, end, out);
    write_usage(end->result, out);
    buffer_append_string(out, "}");
}

static void open_event(const char *name, Buffer *out) {
    buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", name, name);
}

static void open_block(void *answer, size_t index, Buffer *out) {
    open_event("content_block_start", out);
    buffer_printf(out, ",\"index\":%zu,\"content_block\":", index);
    write_block(answer, index, false, out);
    buffer_append_string(out, EVENT_CLOSE);
}

static void extend_block(void *answer, size_t index, Slice text, Buffer *out) {
    static const char *const DELTAS[] = {
        [PART_REASONING] = "\"thinking_delta\",\"thinking\":",
        [PART_TEXT] = "\"text_delta\",\"text\":",
        [PART_CALL] = "\"input_json_delta\",\"partial_json\":",
    };
    open_event("content_block_delta", out);
    buffer_printf(out, ",\"index\":%zu,\"delta\":{\"type\":", index);
    wire_member(DELTAS[answer_part(answer, index)->kind], text, out);
    buffer_append_string(out, "}" EVENT_CLOSE);
}

static void close_block(void *answer, size_t index, Buffer *out) {
    if (answer_part(answer, index)->kind == PART_REASONING) {
        open_event("content_block_delta", out);
        buffer_printf(out,
                      ",\"index\":%zu,\"delta\":{\"type\":\"signature_delta\",\"signature\":" SIGNATURE "}" EVENT_CLOSE,
                      index);
    }
    open_event("content_block_stop", out);
    buffer_printf(out, ",\"index\":%zu" EVENT_CLOSE, index);
}

static const PartWriter WRITER = {open_block, extend_block, close_block};

// How much of the prompt is cached is not known at the start, so all of it is input until message_delta divides it.
static void write_event(Answer *answer, const Event *event, Buffer *out) {
    if (event->kind == EVENT_START) {
        open_event("message_start", out);
        buffer_append_string(out, ",\"message\":");
        open_message(answer, out);
        buffer_append_string(out, "],\"stop_reason\":null,\"stop_sequence\":null");
        write_usage(&(JobResult){.prompt_tokens = event->prompt_tokens}, out);
        buffer_append_string(out, "}" EVENT_CLOSE);
    }
    parts_stream(&answer->choice.parts, &WRITER, answer, event->kind == EVENT_END, out);
    if (event->kind == EVENT_END) {
        open_event("message_delta", out);
        buffer_append_string(out, ",\"delta\":{");
        write_stop(answer, event, out);
        buffer_append_string(out, "}");
        write_usage(event->result, out);
        buffer_append_string(out, EVENT_CLOSE);
        open_event("message_stop", out);
        buffer_append_string(out, EVENT_CLOSE);
    }
}

// A text block must not stay empty, so one is opened early only where the reply can be nothing else.
static void write_heartbeat(Answer *answer, Buffer *out) {
    const Conversation *conversation = &answer->query->conversation;
    Parts *parts = &answer->choice.parts;
    open_event("ping", out);
    buffer_append_string(out, EVENT_CLOSE);
    if (!parts->count && ++answer->heartbeats * HEARTBEAT_SECONDS >= SECONDS_WITH_NO_BLOCK) {
        const bool only_text =
            conversation_forbids_reasoning(conversation) && !toolset_is_offered(&conversation->tools);
        out->failed |= !parts_open(parts, only_text ? PART_TEXT : PART_REASONING);
        parts_stream(parts, &WRITER, answer, false, out);
    }
    if (parts->count)
        extend_block(answer, parts->count - 1, slice_of(""), out);
}

static const char *error_type(int status) {
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 503:
        return "overloaded_error";
    default:
        return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

// Anthropic's clients know an overflow by these words. A prompt that just fills the context leaves no room to reply.
static void write_error(const ApiError *error, Buffer *out) {
    buffer_append_string(out, "{\"type\":\"error\",\"error\":{\"message\":");
    if (error->cause.code == ERROR_CONTEXT)
        buffer_printf(out, "\"prompt is too long: %d tokens > %d maximum\"",
                      MAX(error->prompt_tokens, error->context + 1), error->context);
    else
        wire_string(slice_of(error->cause.message), out);
    buffer_printf(out, ",\"type\":\"%s\"}}", error_type(api_error_status(error)));
}

static void write_failure(Answer *answer, const ApiError *error, Buffer *out) {
    (void)answer;
    buffer_append_string(out, "event: error\ndata: ");
    write_error(error, out);
    buffer_append_string(out, "\n\n");
}

static const Protocol MESSAGES = {anthropic_read,
                                  .id_prefix = "msg_",
                                  .write_whole = write_whole,
                                  .write_event = write_event,
                                  .write_heartbeat = write_heartbeat,
                                  .write_failure = write_failure,
                                  .write_error = write_error};

static bool write_count(const Answer *answer, Buffer *out, Error *err) {
    buffer_append_string(out, "{\"input_tokens\":");
    const bool ok = tokens_write_count(answer, out, err);
    buffer_append_string(out, "}");
    return ok;
}

static const Protocol COUNT = {anthropic_read, .write_error = write_error, .run_task = write_count};

const ApiRoute ANTHROPIC_ROUTES[] = {
    {"/v1/messages", ROUTE_POST, .protocol = &MESSAGES},
    {"/v1/messages/count_tokens", ROUTE_POST, .protocol = &COUNT},
    {0},
};
