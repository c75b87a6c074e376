#include "server/routes.h"

#include <string.h>

#include "base/sizes.h"
#include "server/apis/anthropic/anthropic.h"
#include "server/apis/crane/crane.h"
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/apis/responses/responses.h"

#define VERSION_PREFIX "/v1"

const Dialect HERON_DIALECT = {.owner = "heron", .write_error = openai_write_error};

static bool write_health(const PageRequest *page, Buffer *out, ApiError *error) {
    if (instance_stats(page->service->instance).device_failed) {
        error->status = HTTP_SERVUNAVAIL;
        return FAIL(&error->cause, ERROR_COMPUTE, "the GPU has failed; restart heron");
    }
    buffer_append_string(out, "{\"status\":\"ok\"}");
    return true;
}

static bool write_metrics(const PageRequest *page, Buffer *out, ApiError *error) {
    (void)error;
    const Service *service = page->service;
    const Load load = {service->connections.count, service->exchange_count, service->body_bytes};
    const EngineStats engine = instance_stats(service->instance);
    metrics_write(&service->metrics, load, engine, out);
    metrics_write_memory(&instance_info(service->instance)->engine.plan, out);
    if (service->options->dialect->extend_metrics)
        service->options->dialect->extend_metrics(service, out);
    return true;
}

static const ApiRoute STATUS_ROUTES[] = {
    {"/health", ROUTE_GET, .write_page = write_health, .needs_no_key = true, .reports_health = true},
    {"/v1/health", ROUTE_GET, .write_page = write_health, .needs_no_key = true, .reports_health = true},
    {"/metrics", ROUTE_GET, .write_page = write_metrics, "text/plain; version=0.0.4; charset=utf-8"},
    {0},
};

// Each list ends with a zeroed row. The first route that fits is taken.
static const ApiRoute *const APIS[] = {STATUS_ROUTES,    OPENAI_ROUTES, RESPONSES_ROUTES,
                                       ANTHROPIC_ROUTES, CRANE_ROUTES,  LLAMA_ROUTES};

// What is left of a path that leads to the route, or NULL. Slashes that are doubled or come last do not count, as
// clients join a base address and a path in many ways.
static const char *follow(const char *path, const char *route) {
    for (; *route; route++) {
        if (*path != *route)
            return NULL;
        path += *route == '/' && route[1] ? strspn(path, "/") : 1;
    }
    return route[-1] == '/' || !path[strspn(path, "/")] ? path : NULL;
}

// Among the routes that start with `prefix`, without it.
static const ApiRoute *find_among(const ApiRoute *routes, const char *path, const char *prefix) {
    const size_t skipped = strlen(prefix);
    for (const ApiRoute *route = routes; route && route->path; route++)
        if (strncmp(route->path, prefix, skipped) == 0 && follow(path, route->path + skipped))
            return route;
    return NULL;
}

static const ApiRoute *find(const Dialect *dialect, const char *path, const char *prefix) {
    const ApiRoute *route = find_among(dialect->routes, path, prefix);
    for (size_t api = 0; !route && api < COUNT_OF(APIS); api++)
        route = find_among(APIS[api], path, prefix);
    return route;
}

const ApiRoute *route_find(const Dialect *dialect, const char *path) {
    return find(dialect, path, "") ?: find(dialect, path, VERSION_PREFIX);
}

const char *route_rest(const ApiRoute *route, const char *path) {
    return follow(path, route->path) ?: follow(path, route->path + strlen(VERSION_PREFIX));
}

const char *route_methods(const ApiRoute *route) {
    return route->methods == ROUTE_GET ? "GET, HEAD" : route->methods == ROUTE_POST ? "POST" : "GET, HEAD, POST";
}
