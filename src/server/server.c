#include "server/server.h"

#include <event2/thread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "server/exchange.h"
#include "server/http.h"
#include "server/listen.h"
#include "server/openai.h"

enum { MAX_HEADER_BYTES = 64 << 10 };

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};

struct Server {
    Service service;
    struct evhttp *http;
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    char *model_name;
    int port;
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

// A route is either a page that GET returns at once, or a protocol whose requests are POSTed.
typedef struct {
    const char *path;
    void (*write_page)(const Server *server, Buffer *out);
    const Protocol *protocol;
} Route;

static const Route ROUTES[] = {
    {"/health", .write_page = write_health},
    {"/v1/models", .write_page = write_models},
    {"/v1/chat/completions", .protocol = &OPENAI_CHAT},
    {"/v1/completions", .protocol = &OPENAI_COMPLETION},
};

static const Route *find_route(const char *path) {
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
        if (strcmp(path, ROUTES[i].path) == 0)
            return &ROUTES[i];
    return NULL;
}

static void refuse_route(struct evhttp_request *request, const Route *route) {
    const char *path = http_path(request);
    Refusal refusal = {.status = route ? HTTP_BADMETHOD : HTTP_NOTFOUND};
    if (route) {
        const char *methods = route->protocol ? "POST" : "GET, HEAD";
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", methods);
        error_set(&refusal.error, ERROR_INVALID, "%s takes only %s", path, methods);
    } else {
        error_set(&refusal.error, ERROR_INVALID, "there is no route '%.100s'; chat requests go to /v1/chat/completions",
                  path);
    }
    log_line(LOG_INFO, "%.100s %d: %s", path, refusal.status, route ? "wrong method" : "no such route");
    http_send_refusal(request, route && route->protocol ? route->protocol : &OPENAI_CHAT, &refusal);
}

static void on_request(struct evhttp_request *request, void *user) {
    Server *server = user;
    const Route *route = find_route(http_path(request));
    const enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (route && route->protocol && method == EVHTTP_REQ_POST) {
        exchange_begin(&server->service, route->protocol, request);
    } else if (route && route->write_page && (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)) {
        Buffer page = {0};
        route->write_page(server, &page);
        http_send_json(request, HTTP_OK, &page);
        buffer_free(&page);
    } else {
        refuse_route(request, route);
    }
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
    return listen_on_loopback(server->service.loop, server->http, &server->port, err);
}

Server *server_open(int port, Error *err) {
    Server *server = calloc(1, sizeof *server);
    if (!server) {
        error_out_of_memory(err);
        return NULL;
    }
    server->port = port;
    if (start_listening(server, err))
        return server;
    server_close(server);
    return NULL;
}

void server_close(Server *server) {
    if (!server)
        return;
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
        if (server->signals[i])
            event_free(server->signals[i]);
    if (server->http)
        evhttp_free(server->http);
    if (server->service.loop)
        event_base_free(server->service.loop);
    free(server->model_name);
    free(server);
}

static void on_stop_signal(evutil_socket_t number, short what, void *service) {
    (void)number, (void)what;
    service_stop(service);
}

static bool catch_stop_signals(Server *server, Error *err) {
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        server->signals[i] = evsignal_new(server->service.loop, STOP_SIGNALS[i], on_stop_signal, &server->service);
        if (!server->signals[i] || evsignal_add(server->signals[i], NULL) != 0)
            return FAIL(err, ERROR_IO, "cannot catch signals");
    }
    return true;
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

    const EngineInfo *engine = &session_info(session)->engine;
    log_line(LOG_INFO, "%s: %d tokens of context, %d threads, %s kernels", server->model_name, engine->context,
             engine->threads, engine->kernels);
    log_line(LOG_INFO, "listening on http://127.0.0.1:%d", server->port);
    while (!service->stopping || service->exchange_count)
        if (event_base_loop(service->loop, EVLOOP_ONCE) < 0)
            return FAIL(err, ERROR_IO, "the event loop failed");

    // Writes what the sockets will take of the last replies, without waiting for any client.
    event_base_loopexit(service->loop, &(struct timeval){.tv_sec = 1});
    event_base_loop(service->loop, EVLOOP_NONBLOCK);
    return true;
}
