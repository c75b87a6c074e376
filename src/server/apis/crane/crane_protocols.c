// /generate, /health_generate and /flush_cache.
#include "server/apis/crane/crane.h"
#include "server/apis/openai/openai.h"
#include "server/core/unsupported.h"
#include "server/core/wire.h"

static const Unsupported IN_BODY[] = {{"image_url", NULL}, {0}};
static const Unsupported IN_SAMPLING_PARAMS[] = {{"json_schema", NULL}, {0}};

static bool read_prompt(const Field *body, Query *query, ApiError *error) {
    const Field ids = field_member(body, "input_ids"), text = field_member(body, "text");
    if (ids.value)
        return query_add_tokens(query, ids, error);
    if (!text.value)
        return REFUSE(text, error, ERROR_INVALID, "or input_ids is required");
    return field_require(text, json_type_string, error) && query_add_text(query, json_slice(text.value), error);
}

static bool read_generate(const Field *body, Query *query, ApiError *error) {
    const Field params = field_member(body, "sampling_params"), id = field_member(body, "rid");
    if (query->dialect == DIALECT_CRANE_SERVE) { // these differ from its other routes'
        query->max_tokens = 128;
        query->sampling.top_k = 20;
        query->sampling.repetition_penalty = 1;
    }
    query->id = json_slice(id.value);
    return read_prompt(body, query, error) && unsupported_check(body, IN_BODY, error) &&
           field_allow(id, json_type_string, error) &&
           field_read_bool(field_member(body, "stream"), &query->stream, error) &&
           field_allow(params, json_type_object, error) && unsupported_check(&params, IN_SAMPLING_PARAMS, error) &&
           unsupported_check_common(body, &query->sampling.order, error) && openai_refuse_its_own(&params, error) &&
           openai_read_sampling(&params, query, error);
}

// `result` is NULL while the reply goes on.
static void write_object(const Answer *answer, const JobResult *result, Buffer *out) {
    wire_member("{\"text\":", slice_of_buffer(&answer->choice.text), out);
    if (result) {
        wire_member(",\"meta_info\":{\"id\":", answer->id, out);
        buffer_printf(out, ",\"prompt_tokens\":%d,\"completion_tokens\":%d,\"finish_reason\":%s}",
                      result->prompt_tokens, result->reply_tokens, openai_finish_reason(result));
    }
    buffer_append_string(out, "}");
}

static void write_whole(const Answer *answer, const Event *end, Buffer *out) {
    write_object(answer, end->result, out);
}

static void write_event(Answer *answer, const Event *event, Buffer *out) {
    if (event->kind == EVENT_START)
        return;
    buffer_append_string(out, "data: ");
    write_object(answer, event->result, out);
    buffer_append_string(out, event->result ? "\n\ndata: [DONE]\n\n" : "\n\n");
}

static bool ask_for_a_token(const Field *body, Query *query, ApiError *error) {
    (void)body;
    query->max_tokens = 1;
    return query_add_text(query, slice_of("1"), error);
}

static void write_healthy(const Answer *answer, const Event *end, Buffer *out) {
    (void)answer, (void)end;
    buffer_append_string(out, "{\"status\":\"ok\"}");
}

static bool flush(const Answer *answer, Buffer *out, Error *err) {
    (void)err;
    engine_flush_cache(instance_model(answer->instance)->engine, &answer->owner);
    buffer_append_string(out, "{\"success\":true,\"message\":\"the cache holds only what running requests use\"}");
    return true;
}

const Protocol CRANE_GENERATE = {read_generate, .id_prefix = "gen-", write_whole, write_event};
const Protocol CRANE_PROBE = {ask_for_a_token, .has_no_body = true, .write_whole = write_healthy, .probe_seconds = 30};
const Protocol CRANE_FLUSH = {.has_no_body = true, .run_task = flush};
