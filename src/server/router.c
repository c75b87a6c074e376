#include "server/router.h"

#include <event2/buffer.h>
#include <stdlib.h>

#include "base/log.h"
#include "server/apis/llama/llama.h"
#include "server/core/http_exchange.h"
#include "server/core/service.h"
#include "server/http/respond.h"
#include "server/routes.h"

typedef struct PendingRequest {
    STAILQ_ENTRY(PendingRequest) link;
    struct evhttp_request *request;
    Connection *connection; // NULL after a hang-up
    size_t body_bytes;
} PendingRequest;

static void on_hang_up(void *user) {
    PendingRequest *pending = user;
    pending->connection = NULL;
}

static void remove_pending(PendingQueue *queue, PendingRequest *pending) {
    if (!pending->connection) // only a reply frees its request
        http_send(pending->request, HTTP_SERVUNAVAIL, JSON_TYPE, &(Buffer){0});
    STAILQ_REMOVE(&queue->requests, pending, PendingRequest, link);
    queue->count--;
    queue->body_bytes -= pending->body_bytes;
    free(pending);
}

// Clients that give up and try again during a long download would otherwise fill the queue.
static void drop_departed(PendingQueue *queue) {
    for (PendingRequest *pending = STAILQ_FIRST(&queue->requests), *next; pending; pending = next) {
        next = STAILQ_NEXT(pending, link);
        if (!pending->connection)
            remove_pending(queue, pending);
    }
}

// Takes over `request`, unless there are too many, or their bodies would take more than `room`.
static bool add_pending(PendingQueue *queue, size_t room, struct evhttp_request *request, Connection *connection,
                        ApiError *error) {
    drop_departed(queue);
    const size_t body_bytes = evbuffer_get_length(evhttp_request_get_input_buffer(request));
    if (queue->count == MAX_HELD_REQUESTS || queue->body_bytes + body_bytes > room) {
        error->status = HTTP_SERVUNAVAIL;
        return FAIL(&error->cause, ERROR_LIMIT, "the queue is full, with %d requests that wait for the model to load",
                    queue->count);
    }
    PendingRequest *pending = malloc(sizeof *pending);
    if (!pending)
        return FAIL_MEMORY(&error->cause);
    *pending = (PendingRequest){.request = request, .connection = connection, .body_bytes = body_bytes};
    STAILQ_INSERT_TAIL(&queue->requests, pending, link);
    queue->count++;
    queue->body_bytes += body_bytes;
    connection_watch(connection, on_hang_up, pending);
    return true;
}

void router_init(Router *router, Service *service) {
    *router = (Router){.service = service};
    STAILQ_INIT(&router->pending.requests);
}

static void refuse(Service *service, struct evhttp_request *request, ApiError *error) {
    const ApiRoute *route = route_find(service->options->dialect, http_path(request));
    const int status = api_error_status(error);
    log_line(LOG_INFO, "%.100s %d: %s", http_path(request), status, error->cause.message);
    service->metrics.requests[status]++;
    http_send_error(request, protocol_error_writer(route ? route->protocol : NULL, service->options->dialect), error);
}

// In llama-server's words whatever the dialect, since launchers look for them. They poll, so it is not logged.
static void say_loading(struct evhttp_request *request) {
    const ApiError loading = {HTTP_SERVUNAVAIL, .cause = {ERROR_LIMIT, "Loading model"}};
    http_send_error(request, llama_write_error, &loading);
}

static bool check_route(const ApiRoute *route, struct evhttp_request *request, ApiError *error) {
    if (!route) {
        error->status = HTTP_NOTFOUND;
        return FAIL(&error->cause, ERROR_INVALID,
                    "there is no route '%.100s'; chat requests go to /v1/chat/completions", http_path(request));
    }
    if (evhttp_request_get_command(request) & route->methods)
        return true;
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", route_methods(route));
    error->status = HTTP_BADMETHOD;
    return FAIL(&error->cause, ERROR_INVALID, "%s takes only %s", route->path, route_methods(route));
}

static bool send_page(Service *service, const ApiRoute *route, struct evhttp_request *request, ApiError *error) {
    const PageRequest asked = {service, request, route_rest(route, http_path(request)),
                               access_owner(&service->options->access, request)};
    Buffer page = {0};
    const bool ok = route->write_page(&asked, &page, error);
    if (ok)
        http_send(request, HTTP_OK, route->page_type ?: JSON_TYPE, &page);
    buffer_free(&page);
    return ok;
}

// The request has passed every check.
static void serve(Service *service, struct evhttp_request *request, Connection *connection) {
    const ApiRoute *route = route_find(service->options->dialect, http_path(request));
    ApiError error = {0};
    if (!service_check_open(service, &error) || (route->write_page && !send_page(service, route, request, &error)))
        refuse(service, request, &error);
    else if (route->protocol)
        exchange_begin(service, route->protocol, request, connection);
}

static bool dispatch(Router *router, struct evhttp_request *request, ApiError *error) {
    Service *service = router->service;
    const ServerOptions *options = service->options;
    Connection *connection = connection_begin_reply(&service->connections, request);
    if (!connection)
        return FAIL_MEMORY(&error->cause);
    if (!access_check_host(&options->access, &service->site, request, error) ||
        !access_check_origin(&options->access, request, error))
        return false;
    if (access_answer_preflight(request))
        return true;
    if (!options->hides_web_page && !service->stopping && web_answer(request))
        return true;
    const ApiRoute *route = route_find(options->dialect, http_path(request));
    const bool loading = !service->instance && !service->stopping;
    if (loading && (options->dialect->refuses_while_loading || (route && route->reports_health))) {
        say_loading(request);
        return true;
    }
    if ((!(route && route->needs_no_key) && !access_check_key(&options->access, request, error)) ||
        !connection_check_body(connection, error) || !check_route(route, request, error))
        return false;
    if (route->protocol && evhttp_request_get_command(request) != EVHTTP_REQ_POST &&
        !access_check_sender(request, error))
        return false;
    if (loading)
        return add_pending(&router->pending, service->limits.held, request, connection, error);
    serve(service, request, connection);
    return true;
}

void router_take(struct evhttp_request *request, void *router) {
    ApiError error = {0};
    http_mend_request(request);
    if (!dispatch(router, request, &error))
        refuse(((Router *)router)->service, request, &error);
}

void router_serve_pending(Router *router) {
    for (PendingRequest *pending = STAILQ_FIRST(&router->pending.requests), *next; pending; pending = next) {
        next = STAILQ_NEXT(pending, link);
        if (pending->connection) {
            connection_watch(pending->connection, NULL, NULL);
            serve(router->service, pending->request, pending->connection);
        }
        remove_pending(&router->pending, pending);
    }
}
