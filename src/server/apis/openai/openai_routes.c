// The routes of OpenAI's API, and its pages about models.
#include <stdlib.h>
#include <time.h>

#include "server/apis/openai/openai.h"
#include "server/core/wire.h"

// Anthropic's clients list models at the same path.
static void write_anthropic_members(const Service *service, Buffer *out) {
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&service->started, &(struct tm){0}));
    wire_member(",\"type\":\"model\",\"display_name\":", slice_of(service->model_name), out);
    buffer_printf(out, ",\"created_at\":\"%s\",\"lifecycle\":\"active\",\"max_input_tokens\":%d", date,
                  instance_info(service->instance)->engine.context);
}

static void write_model(const Service *service, Buffer *out) {
    const Dialect *dialect = service->options->dialect;
    wire_member("{\"id\":", slice_of(service->model_name), out);
    buffer_printf(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"%s\"", (long long)service->started,
                  dialect->owner);
    write_anthropic_members(service, out);
    if (dialect->extend_model)
        dialect->extend_model(service, out);
    else
        buffer_printf(out, ",\"meta\":{\"n_ctx\":%d}", instance_info(service->instance)->engine.context);
    buffer_append_string(out, "}");
}

static bool page_models(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    buffer_append_string(out, "{\"object\":\"list\",\"data\":[");
    write_model(page->service, out);
    wire_member("],\"has_more\":false,\"first_id\":", slice_of(page->service->model_name), out);
    wire_member(",\"last_id\":", slice_of(page->service->model_name), out);
    if (page->service->options->dialect->extend_model_list)
        page->service->options->dialect->extend_model_list(page->service, out);
    buffer_append_string(out, "}");
    return true;
}

static bool page_model(const PageRequest *page, Buffer *out, ApiError *error) {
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

const ApiRoute OPENAI_ROUTES[] = {
    {"/v1/models", ROUTE_GET, .write_page = page_models},
    {"/v1/models/", ROUTE_GET, .write_page = page_model},
    {"/v1/chat/completions", ROUTE_POST, .protocol = &OPENAI_CHAT},
    {"/v1/completions", ROUTE_POST, .protocol = &OPENAI_COMPLETION},
    {"/v1/embeddings", ROUTE_POST, .protocol = &OPENAI_EMBEDDINGS},
    {0},
};
