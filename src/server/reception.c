#include "server/reception.h"

#include "base/log.h"
#include "server/exchange.h"
#include "server/http.h"
#include "server/routes.h"
#include "server/web.h"

void reception_init(Reception *reception, Service *service) {
    *reception = (Reception){.service = service};
    lobby_init(&reception->lobby);
}

static void refuse(Service *service, struct evhttp_request *request, Refusal *refusal) {
    const Route *route = route_find(service->options->dialect, http_path(request));
    const int status = refusal_status(refusal);
    refusal->shape = route && route->protocol ? route->protocol->error_shape : SHAPE_OF_DIALECT;
    log_line(LOG_INFO, "%.100s %d: %s", http_path(request), status, refusal->error.message);
    service->metrics.requests[status]++;
    http_send_refusal(request, service->options->dialect, refusal);
}

// In llama-server's words whatever the dialect, since launchers look for them. They poll, so it is not logged.
static void say_loading(struct evhttp_request *request) {
    const Refusal loading = {HTTP_SERVUNAVAIL, .error = {ERROR_LIMIT, "Loading model"}};
    http_send_refusal(request, DIALECT_LLAMA_SERVER, &loading);
}

static bool check_route(const Route *route, struct evhttp_request *request, Refusal *refusal) {
    if (!route) {
        refusal->status = HTTP_NOTFOUND;
        return FAIL(&refusal->error, ERROR_INVALID,
                    "there is no route '%.100s'; chat requests go to /v1/chat/completions", http_path(request));
    }
    if (evhttp_request_get_command(request) & route->methods)
        return true;
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", route_methods(route));
    refusal->status = HTTP_BADMETHOD;
    return FAIL(&refusal->error, ERROR_INVALID, "%s takes only %s", route->path, route_methods(route));
}

static bool send_page(Service *service, const Route *route, struct evhttp_request *request, Refusal *refusal) {
    const PageRequest asked = {service, request, route_rest(route, http_path(request)),
                               access_owner(&service->options->access, request)};
    Buffer page = {0};
    const bool ok = route->write_page(&asked, &page, refusal);
    if (ok)
        http_send(request, HTTP_OK, route->page_type ?: JSON_TYPE, &page);
    buffer_free(&page);
    return ok;
}

// The request has passed every check.
static void serve(void *user, struct evhttp_request *request, Connection *connection) {
    Service *service = user;
    const Route *route = route_find(service->options->dialect, http_path(request));
    Refusal refusal = {0};
    if (!service_check_open(service, &refusal) || (route->write_page && !send_page(service, route, request, &refusal)))
        refuse(service, request, &refusal);
    else if (route->protocol)
        exchange_begin(service, route->protocol, request, connection);
}

static bool dispatch(Reception *reception, struct evhttp_request *request, Refusal *refusal) {
    Service *service = reception->service;
    const ServerOptions *options = service->options;
    Connection *connection = connection_begin_reply(&service->connections, request);
    if (!connection)
        return FAIL_MEMORY(&refusal->error);
    if (!access_check_host(&options->access, &service->site, request, refusal) ||
        !access_check_origin(&options->access, request, refusal))
        return false;
    if (access_answer_preflight(request))
        return true;
    if (!options->hides_web_page && !service->stopping && web_answer(request))
        return true;
    const Route *route = route_find(options->dialect, http_path(request));
    const bool loading = !service->instance && !service->stopping;
    if (loading && (options->dialect == DIALECT_LLAMA_SERVER || (route && route->reports_health))) {
        say_loading(request);
        return true;
    }
    if ((route_needs_key(route, options->dialect) && !access_check_key(&options->access, request, refusal)) ||
        !connection_check_body(connection, refusal) || !check_route(route, request, refusal))
        return false;
    if (route->protocol && evhttp_request_get_command(request) != EVHTTP_REQ_POST &&
        !access_check_sender(request, refusal))
        return false;
    if (loading)
        return lobby_enter(&reception->lobby, service->limits.held, request, connection, refusal);
    serve(service, request, connection);
    return true;
}

void reception_take(struct evhttp_request *request, void *reception) {
    Refusal refusal = {0};
    http_mend_request(request);
    if (!dispatch(reception, request, &refusal))
        refuse(((Reception *)reception)->service, request, &refusal);
}

void reception_serve_waiting(Reception *reception) {
    lobby_empty(&reception->lobby, serve, reception->service);
}
