// crane-serve's routes, and its ways where they differ from heron's.
#include "server/apis/crane/crane.h"
#include "server/apis/openai/openai.h"
#include "server/core/generation.h"
#include "server/core/tokens.h"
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
    JobOptions *job = &query->request.options.job;
    const Field params = field_member(body, "sampling_params"), id = field_member(body, "rid");
    if (query->dialect == &CRANE_DIALECT) { // crane-serve gives /generate defaults of its own
        job->max_tokens = 128;
        job->sampling.top_k = 20;
        job->sampling.repetition_penalty = 1;
    }
    query->id = json_slice(id.value);
    return read_prompt(body, query, error) && unsupported_check(body, IN_BODY, error) &&
           field_allow(id, json_type_string, error) &&
           field_read_bool(field_member(body, "stream"), &query->stream, error) &&
           field_allow(params, json_type_object, error) && unsupported_check(&params, IN_SAMPLING_PARAMS, error) &&
           unsupported_check_common(body, &job->sampling.order, error) &&
           generation_refuse_openai_only(&params, error) && generation_read_sampling(&params, query, error);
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
    query->request.options.job.max_tokens = 1;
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

static bool read_text(const Field *body, Query *query, ApiError *error) {
    const Field text = field_member(body, "text");
    if (field_member(body, "messages").value)
        return openai_read_conversation(body, query, error);
    if (!text.value)
        return REFUSE(text, error, ERROR_INVALID, "or messages is required");
    return query_add_prompt(query, text, error) &&
           field_read_negated(field_member(body, "add_special_tokens"), true, &query->prompts.omits_bos, error);
}

static bool tokenize(const Answer *answer, Buffer *out, Error *err) {
    return tokens_write_list(answer, true, out, err);
}

static bool detokenize(const Answer *answer, Buffer *out, Error *err) {
    return tokens_write_text(answer, "text", false, out, err);
}

static const Protocol GENERATE = {read_generate, .id_prefix = "gen-", write_whole, write_event};
static const Protocol PROBE = {ask_for_a_token, .has_no_body = true, .write_whole = write_healthy, .probe_seconds = 30};
static const Protocol FLUSH = {.has_no_body = true, .run_task = flush};
static const Protocol TOKENIZE = {read_text, .run_task = tokenize};
static const Protocol DETOKENIZE = {tokens_read, .run_task = detokenize};

const ApiRoute CRANE_ROUTES[] = {
    {"/v1/stats", ROUTE_GET, .write_page = crane_page_stats},
    {"/model_info", ROUTE_GET, .write_page = crane_page_model_info},
    {"/server_info", ROUTE_GET, .write_page = crane_page_server_info},
    {"/abort_request", ROUTE_POST, .write_page = crane_page_abort},
    {"/generate", ROUTE_POST, .protocol = &GENERATE},
    {"/health_generate", ROUTE_GET, .protocol = &PROBE, .reports_health = true},
    {"/flush_cache", ROUTE_POST, .protocol = &FLUSH}, // any web page can send a GET, and with no Origin
    {"/v1/tokenize", ROUTE_POST, .protocol = &TOKENIZE},
    {"/v1/detokenize", ROUTE_POST, .protocol = &DETOKENIZE},
    {0},
};

static const ApiRoute DIALECT_ROUTES[] = {
    {"/v1/stats", ROUTE_GET, .write_page = crane_page_stats, .needs_no_key = true},
    {"/flush_cache", ROUTE_GET | ROUTE_POST, .protocol = &FLUSH},
    {"/tokenize", ROUTE_POST, .protocol = &TOKENIZE},
    {"/detokenize", ROUTE_POST, .protocol = &DETOKENIZE},
    {0},
};

// crane-serve gives no codes, but an overflow keeps the one that agents wait for.
static void write_error(const ApiError *error, Buffer *out) {
    wire_member("{\"error\":{\"message\":", slice_of(error->cause.message), out);
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s}}", openai_error_type(error),
                  error->cause.code == ERROR_CONTEXT ? OPENAI_OVERFLOW_CODE : "null");
}

static void set_defaults(const InstanceInfo *model, RequestDefaults *defaults) {
    (void)model;
    defaults->options.job.sampling = (Sampling){
        .repetition_penalty = 1.05f, .repetition_window = -1, .temperature = 0.8f, .top_k = 40, .top_p = 0.95f};
    defaults->options.job.max_tokens = 512;
}

const Dialect CRANE_DIALECT = {
    .owner = "crane",
    .write_error = write_error,
    .routes = DIALECT_ROUTES,
    .set_defaults = set_defaults,
    .joins_prompts = true,
};
