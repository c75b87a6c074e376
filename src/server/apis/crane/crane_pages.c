// /v1/stats, /model_info, /server_info and /abort_request.
#include <string.h>

#include "base/sizes.h"
#include "server/apis/crane/crane.h"
#include "server/core/body.h"
#include "server/core/http_exchange.h"
#include "server/core/wire.h"

static void write_stats(const Service *service, Buffer *out) {
    const Metrics *metrics = &service->metrics;
    const ReplyTotals *replies = &metrics->replies;
    const EngineStats engine = instance_stats(service->instance);
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"total_requests", replies->begun},
        {"completed_requests", replies->completed},
        {"cancelled_requests", replies->cancelled},
        {"failed_requests", replies->failed},
        {"total_prompt_tokens", replies->prompt_tokens},
        {"total_completion_tokens", replies->reply_tokens},
        {"active_sequences", engine.running},
        {"waiting_sequences", engine.waiting},
        {"total_kv_swaps", engine.preemptions}, // no other sequence ever moves
        {"total_preemptions", engine.preemptions},
        {"avg_decode_tokens_per_sec", ratio(replies->timed_reply_tokens, replies->reply_seconds)},
        {"avg_prefill_tokens_per_sec", ratio(replies->computed_tokens, replies->prompt_seconds)},
        {"avg_ttft_ms", 1000 * histogram_mean(&metrics->first_token)},
        {"avg_queue_ms", 1000 * histogram_mean(&metrics->queue)},
        {"avg_tpot_ms", 1000 * histogram_mean(&metrics->per_token)},
        {"avg_decode_batch_size", ratio(engine.spans, engine.steps)},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        buffer_printf(out, "%s\"%s\":%.15g", i ? "," : "{", figures[i].name, figures[i].value);
    buffer_append_string(out, "}");
}

bool crane_page_stats(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    write_stats(page->service, out);
    return true;
}

// crane-serve has its own names for some architectures.
static const char *model_type(const char *architecture) {
    static const char *const NAMES[][2] = {
        {"qwen2", "qwen25"}, {"qwen3moe", "qwen3"}, {"qwen35", "qwen3_5"}, {"qwen35moe", "qwen3_5"}};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(architecture, NAMES[i][0]) == 0)
            return NAMES[i][1];
    return architecture;
}

static void open_with_model(const Service *service, Buffer *out) {
    wire_member("{\"model_path\":", slice_of(service_model_path(service)), out);
    buffer_printf(out, ",\"model_type\":\"%s\"", model_type(instance_info(service->instance)->config.architecture));
}

bool crane_page_model_info(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const InstanceInfo *info = instance_info(page->service->instance);
    open_with_model(page->service, out);
    wire_member(",\"is_generation\":true,\"dtype\":", slice_of(info->type_name), out);
    wire_member(",\"device\":", slice_of(info->engine.device), out);
    buffer_append_string(out, "}");
    return true;
}

// Every running sequence has a token in every step.
bool crane_page_server_info(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const Service *service = page->service;
    const EngineInfo *engine = &instance_info(service->instance)->engine;
    open_with_model(service, out);
    wire_member(",\"served_model_name\":", slice_of(service->model_name), out); // SGLang's router lists it
    wire_member(",\"version\":\"" HERON_VERSION "\",\"host\":", slice_of(service->options->host ?: "localhost"), out);
    buffer_printf(out, ",\"port\":%d,\"max_concurrent\":%d,\"decode_tokens_per_seq\":1,\"max_seq_len\":%d",
                  service->port, engine->plan.parallel, engine->context);
    wire_member(",\"gpu_memory_limit\":", slice_of(service->options->memory_limit ?: "unlimited"), out);
    buffer_append_string(out, ",\"stats\":");
    write_stats(service, out);
    buffer_append_string(out, "}");
    return true;
}

// The body is not held, so this works when the queue is full.
bool crane_page_abort(const PageRequest *page, Buffer *out, ApiError *error) {
    Field body = {0};
    const bool parsed = body_parse(page->request, &(BodyLoad){.room = page->service->limits.held}, &body.value, error);
    const Field id = field_member(&body, "rid");
    const bool ok = parsed && field_require(id, json_type_string, error);
    if (ok) {
        const bool found = exchanges_abort(page->service, &page->owner, json_slice(id.value)) > 0;
        buffer_printf(out, "{\"success\":%s,\"message\":\"%s\"}", wire_bool(found),
                      found ? "the request is aborted" : "no request in progress has that id");
    }
    json_object_put(body.value);
    return ok;
}
