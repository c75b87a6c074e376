#include "server/core/page.h"

#include <stdlib.h>
#include <time.h>

#include "server/apis/llama/llama.h"
#include "server/core/wire.h"

bool page_health(const PageRequest *page, Buffer *out, ApiError *error) {
    if (instance_stats(page->service->instance).device_failed) {
        error->status = HTTP_SERVUNAVAIL;
        return FAIL(&error->cause, ERROR_COMPUTE, "the GPU has failed; restart heron");
    }
    buffer_append_string(out, "{\"status\":\"ok\"}");
    return true;
}

bool page_metrics(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const Service *service = page->service;
    const Load load = {service->connections.count, service->exchange_count, service->body_bytes};
    const EngineStats engine = instance_stats(service->instance);
    metrics_write(&service->metrics, load, engine, out);
    metrics_write_memory(&instance_info(service->instance)->engine.plan, out);
    if (service->options->dialect == DIALECT_LLAMA_SERVER)
        metrics_write_llama(&service->metrics, engine, out);
    return true;
}

// Anthropic's clients list models at the same path.
static void write_anthropic_members(const Service *service, Buffer *out) {
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&service->started, &(struct tm){0}));
    wire_member(",\"type\":\"model\",\"display_name\":", slice_of(service->model_name), out);
    buffer_printf(out, ",\"created_at\":\"%s\",\"lifecycle\":\"active\",\"max_input_tokens\":%d", date,
                  instance_info(service->instance)->engine.context);
}

// Some clients choose their behaviour by the owner.
static void write_model(const Service *service, Buffer *out) {
    static const char *const OWNERS[DIALECTS] = {
        [DIALECT_HERON] = "heron", [DIALECT_LLAMA_SERVER] = "llamacpp", [DIALECT_CRANE_SERVE] = "crane"};
    const Dialect dialect = service->options->dialect;
    wire_member("{\"id\":", slice_of(service->model_name), out);
    buffer_printf(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"%s\"", (long long)service->started,
                  OWNERS[dialect]);
    write_anthropic_members(service, out);
    if (dialect == DIALECT_LLAMA_SERVER)
        llama_write_model_members(service, out);
    else
        buffer_printf(out, ",\"meta\":{\"n_ctx\":%d}", instance_info(service->instance)->engine.context);
    buffer_append_string(out, "}");
}

bool page_models(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    buffer_append_string(out, "{\"object\":\"list\",\"data\":[");
    write_model(page->service, out);
    wire_member("],\"has_more\":false,\"first_id\":", slice_of(page->service->model_name), out);
    wire_member(",\"last_id\":", slice_of(page->service->model_name), out);
    if (page->service->options->dialect == DIALECT_LLAMA_SERVER)
        llama_write_second_list(page->service, out);
    buffer_append_string(out, "}");
    return true;
}

bool page_model(const PageRequest *page, Buffer *out, ApiError *error) {
    size_t length;
    char *id = evhttp_uridecode(page->rest, false, &length);
    if (!id)
        return FAIL_MEMORY(&error->cause);
    const bool served = slice_equals((Slice){id, length}, page->service->model_name);
    if (served) {
        write_model(page->service, out);
    } else {
        error->status = HTTP_NOTFOUND;
        error_set(&error->cause, ERROR_INVALID, "there is no model '%.200s'; the one that is served is '%s'", id,
                  page->service->model_name);
    }
    free(id);
    return served;
}
