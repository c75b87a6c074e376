#include "server/server.h"

#include <errno.h>
#include <event2/thread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "server/body.h"
#include "server/exchange.h"
#include "server/http.h"
#include "server/listen.h"
#include "server/openai.h"
#include "server/shutdown.h"

enum { MAX_HEADER_BYTES = 64 << 10, DRAIN_SECONDS = 2 };

struct Server {
    const ServerOptions *options;
    Service service;
    Connections connections;
    Listening listening;
    struct evhttp *http;
    struct event *signals, *drain_timer;
    bool drained; // the time for finishing requests is over
    char *model_name;
    time_t started;
};

static void write_health(const Server *server, Buffer *out) {
    (void)server;
    buffer_append_string(out, "{\"status\":\"ok\"}");
}

static void write_models(const Server *server, Buffer *out) {
    const int context = session_info(server->service.session)->engine.context;
    openai_write_models(server->model_name, context, server->started, out);
}

static void write_metrics(const Server *server, Buffer *out) {
    const Service *service = &server->service;
    const Load load = {server->connections.count, service->exchange_count, service->body_bytes};
    metrics_write(&service->metrics, load, session_stats(service->session), out);
}

// A route is either a page that GET returns at once, or a protocol whose requests are POSTed.
typedef struct {
    const char *path;
    void (*write_page)(const Server *server, Buffer *out);
    const char *page_type;
    const Protocol *protocol;
    bool needs_no_key;
} Route;

static const Route ROUTES[] = {
    {"/health", .write_page = write_health, JSON_TYPE, .needs_no_key = true},
    {"/v1/models", .write_page = write_models, JSON_TYPE},
    {"/metrics", .write_page = write_metrics, "text/plain; version=0.0.4; charset=utf-8"},
    {"/v1/chat/completions", .protocol = &OPENAI_CHAT},
    {"/v1/completions", .protocol = &OPENAI_COMPLETION},
};

static const Route *find_route(const char *path) {
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
        if (strcmp(path, ROUTES[i].path) == 0)
            return &ROUTES[i];
    return NULL;
}

static bool check_route(const Route *route, struct evhttp_request *request, Refusal *refusal) {
    if (!route) {
        refusal->status = HTTP_NOTFOUND;
        return FAIL(&refusal->error, ERROR_INVALID,
                    "there is no route '%.100s'; chat requests go to /v1/chat/completions", http_path(request));
    }
    if (evhttp_request_get_command(request) & (route->protocol ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))
        return true;
    const char *methods = route->protocol ? "POST" : "GET, HEAD";
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", methods);
    refusal->status = HTTP_BADMETHOD;
    return FAIL(&refusal->error, ERROR_INVALID, "%s takes only %s", route->path, methods);
}

static bool dispatch(Server *server, const Route *route, struct evhttp_request *request, Refusal *refusal) {
    Connection *connection = connection_begin_reply(&server->connections, request);
    if (!connection)
        return FAIL_MEMORY(&refusal->error);
    const Access *access = &server->options->access;
    if (!access_check_host(access, server->options->host, server->listening.on_loopback, request, refusal) ||
        !access_check_origin(access, request, refusal))
        return false;
    if (access_answer_preflight(request))
        return true;
    if (!(route && route->needs_no_key) && !access_check_key(access, request, refusal))
        return false;
    if (!check_route(route, request, refusal) || !service_check_open(&server->service, refusal))
        return false;
    if (route->write_page == write_health && session_stats(server->service.session).device_failed) {
        refusal->status = HTTP_SERVUNAVAIL;
        return FAIL(&refusal->error, ERROR_COMPUTE, "the GPU has failed; restart heron");
    }
    if (route->write_page) {
        Buffer page = {0};
        route->write_page(server, &page);
        http_send(request, HTTP_OK, route->page_type, &page);
        buffer_free(&page);
    } else {
        exchange_begin(&server->service, route->protocol, request, connection);
    }
    return true;
}

static void on_request(struct evhttp_request *request, void *user) {
    Server *server = user;
    const Route *route = find_route(http_path(request));
    Refusal refusal = {0};
    if (dispatch(server, route, request, &refusal))
        return;
    const int status = refusal_status(&refusal);
    log_line(LOG_INFO, "%.100s %d: %s", http_path(request), status, refusal.error.message);
    server->service.metrics.requests[status]++;
    http_send_refusal(request, route && route->protocol ? route->protocol : &OPENAI_CHAT, &refusal);
}

static bool start_listening(Server *server, Error *err) {
    if (evthread_use_pthreads() == 0) // the session's threads wake the loop
        server->service.loop = event_base_new();
    if (server->service.loop)
        server->http = evhttp_new(server->service.loop);
    if (!server->http)
        return FAIL(err, ERROR_IO, "cannot create the event loop");
    evhttp_set_gencb(server->http, on_request, server);
    evhttp_set_allowed_methods(server->http, UINT16_MAX); // so that a wrong one gets our 405, not evhttp's page
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    // evhttp refuses by closing the connection, which a client that is still sending sees only as a reset. So a body
    // that is somewhat too large is read, and refused in words.
    evhttp_set_max_body_size(server->http, (ev_ssize_t)2 * MAX_BODY_BYTES);
    const ServerOptions *options = server->options;
    connections_init(&server->connections, server->http, options->timeout, &server->service.metrics);
    if (!listen_on(server->service.loop, server->http, options->host, options->port, &server->listening, err))
        return false;
    if (!server->listening.on_loopback && !options->access.keys.count)
        log_line(LOG_WARNING,
                 "anyone who can reach %s may use the model, as there is no API key; set one with --api-key",
                 server->listening.url);
    return true;
}

Server *server_open(const ServerOptions *options, Error *err) {
    Server *server = calloc(1, sizeof *server);
    if (!server) {
        error_out_of_memory(err);
        return NULL;
    }
    server->options = options;
    if (start_listening(server, err))
        return server;
    server_close(server);
    return NULL;
}

void server_close(Server *server) {
    if (!server)
        return;
    if (server->signals)
        event_free(server->signals);
    if (server->drain_timer)
        event_free(server->drain_timer);
    if (server->http)
        evhttp_free(server->http);
    connections_free(&server->connections);
    if (server->service.loop)
        event_base_free(server->service.loop);
    free(server->model_name);
    free(server);
}

static void end_drain(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Server *server = user;
    server->drained = true;
    service_cancel_all(&server->service);
}

static void on_stop_signal(evutil_socket_t descriptor, short what, void *user) {
    (void)what;
    Server *server = user;
    if (read(descriptor, &(char){0}, 1) != 1)
        return;
    Service *service = &server->service;
    if (!service->stopping && service->exchange_count)
        log_line(LOG_INFO, "stopping: requests in progress have %d s to finish", DRAIN_SECONDS);
    evtimer_add(server->drain_timer, &(struct timeval){.tv_sec = service->stopping ? 0 : DRAIN_SECONDS});
    service->stopping = true;
}

static bool catch_stop_signals(Server *server, Error *err) {
    const int descriptor = shutdown_catch_signals();
    if (descriptor < 0)
        return FAIL(err, ERROR_IO, "cannot catch signals: %s", strerror(errno));
    server->signals = event_new(server->service.loop, descriptor, EV_READ | EV_PERSIST, on_stop_signal, server);
    server->drain_timer = evtimer_new(server->service.loop, end_drain, server);
    return (server->signals && server->drain_timer && event_add(server->signals, NULL) == 0) || FAIL_MEMORY(err);
}

static void log_engine(const char *model_name, const EngineInfo *engine) {
    Buffer plan = {0};
    plan_describe(&engine->plan, &plan);
    log_line(LOG_INFO, "%s: %d threads, on %s", model_name, engine->threads,
             *engine->reason ? engine->reason : engine->device);
    for (char *rest = plan.data; rest && *rest;)
        log_line(LOG_INFO, "  %s", strsep(&rest, "\n"));
    buffer_free(&plan);
}

bool server_run(Server *server, Session *session, const char *model_name, const RequestDefaults *defaults, Error *err) {
    Service *service = &server->service;
    server->model_name = strdup(model_name);
    if (!server->model_name)
        return FAIL_MEMORY(err);
    utf8_make_printable(server->model_name); // it may be a file's name, and goes into JSON
    server->started = time(NULL);
    service->session = session;
    service->model_name = server->model_name;
    service->defaults = defaults;
    if (!catch_stop_signals(server, err))
        return false;

    log_engine(server->model_name, &session_info(session)->engine);
    log_line(LOG_INFO, "listening on %s", server->listening.url);
    while (!service->stopping || service->exchange_count || (server->connections.answering && !server->drained))
        if (event_base_loop(service->loop, EVLOOP_ONCE) < 0)
            return FAIL(err, ERROR_IO, "the event loop failed");

    // Writes what the sockets will take of the last replies, without waiting for any client.
    event_base_loopexit(service->loop, &(struct timeval){.tv_usec = 100000});
    event_base_loop(service->loop, EVLOOP_NONBLOCK);
    return true;
}
