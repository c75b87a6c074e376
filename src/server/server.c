#include "server/server.h"

#include <errno.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "base/utf8.h"
#include "server/core/http_exchange.h"
#include "server/http/listen.h"
#include "server/router.h"

enum { DRAIN_SECONDS = 2 };

struct Server {
    Service service;
    Router router;
    Listening listening;
    struct evhttp *http;
    struct event *signals, *drain_timer;
    bool drained; // the time for finishing requests is over
    char *model_name;
    pthread_t stand_in; // runs the loop while the caller loads the model
    bool has_stand_in;
};

static const struct itimerspec DEADLINE = {.it_value = {.tv_sec = 4, .tv_nsec = 500000000}};

static int signal_pipe[2];
static timer_t exit_timer;
static volatile sig_atomic_t armed, exit_status;

static void on_deadline(int number) {
    (void)number;
    _exit(exit_status);
}

static void arm_deadline(void) {
    if (!armed)
        timer_settime(exit_timer, 0, &DEADLINE, NULL);
    armed = 1;
}

// The timer is armed here, as the loop itself may be busy.
static void forward_signal(int number) {
    (void)number;
    const int saved = errno;
    arm_deadline();
    const ssize_t written = write(signal_pipe[1], "", 1);
    (void)written; // a full pipe has said it already
    errno = saved;
}

// Returns a descriptor from which a byte can be read for each SIGINT or SIGTERM, or -1 with errno set. The process
// exits with status 0 no later than DEADLINE after the first, whatever it is doing then.
static int catch_signals(void) {
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) != 0 || timer_create(CLOCK_MONOTONIC, NULL, &exit_timer) != 0)
        return -1;
    const struct sigaction stop = {.sa_handler = forward_signal, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_deadline}, NULL);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    return signal_pipe[0];
}

// The process exits with status 1 no later than DEADLINE from now.
static void shutdown_after_failure(void) {
    exit_status = 1;
    arm_deadline();
}

static bool start_listening(Server *server, Error *err) {
    if (evthread_use_pthreads() == 0) // the instance's threads wake the loop
        server->service.loop = event_base_new();
    if (server->service.loop)
        server->http = evhttp_new(server->service.loop);
    if (!server->http)
        return FAIL(err, ERROR_IO, "cannot create the event loop");
    evhttp_set_gencb(server->http, router_take, &server->router);
    evhttp_set_allowed_methods(server->http, UINT16_MAX); // so that a wrong one gets our 405, not evhttp's page
    Service *service = &server->service;
    const ServerOptions *options = service->options;
    service->limits = request_limits(MAX_REQUEST_MEMORY);
    service->connections = (Connections){&options->access,
                                         &service->site,
                                         &service->limits,
                                         options->timeout,
                                         options->dialect->write_error,
                                         .metrics = &service->metrics};
    connections_init(&service->connections, server->http);
    if (!listen_on(server->service.loop, server->http, options->host, options->port, &server->listening, err))
        return false;
    service->port = server->listening.port;
    service->site = (Site){options->host, server->listening.on_loopback};
    router_init(&server->router, service);
    if (!server->listening.on_loopback && !options->access.keys.count)
        log_line(LOG_WARNING,
                 "anyone who can reach %s may use the model, as there is no API key; set one with --api-key",
                 server->listening.url);
    return true;
}

static void *run_stand_in(void *loop) {
    event_base_loop(loop, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static void take_over_loop(Server *server) {
    event_base_loopexit(server->service.loop, NULL);
    pthread_join(server->stand_in, NULL);
    server->has_stand_in = false;
}

// Writes what the sockets will take of the last replies, without waiting for any client.
static void send_last_replies(struct event_base *loop) {
    event_base_loopexit(loop, &(struct timeval){.tv_usec = 100000});
    event_base_loop(loop, EVLOOP_NONBLOCK);
}

Server *server_open(const ServerOptions *options, Error *err) {
    Server *server = calloc(1, sizeof *server);
    if (!server) {
        error_out_of_memory(err);
        return NULL;
    }
    server->service.options = options;
    server->has_stand_in =
        start_listening(server, err) && thread_start(&server->stand_in, run_stand_in, server->service.loop, err);
    if (server->has_stand_in)
        return server;
    server_close(server);
    return NULL;
}

void server_close(Server *server) {
    if (!server)
        return;
    if (server->has_stand_in) { // the model never loaded
        take_over_loop(server);
        server->service.stopping = true;
        router_serve_pending(&server->router);
        send_last_replies(server->service.loop);
    }
    if (server->signals)
        event_free(server->signals);
    if (server->drain_timer)
        event_free(server->drain_timer);
    if (server->http)
        evhttp_free(server->http);
    connections_free(&server->service.connections);
    if (server->service.loop)
        event_base_free(server->service.loop);
    free(server->model_name);
    free(server);
}

static void end_drain(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Server *server = user;
    server->drained = true;
    exchanges_cancel_all(&server->service);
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

// A lost GPU stays lost for the whole process, so only a restart helps. The engine fails the requests that it has,
// and their ends wake the loop.
static void stop_if_device_failed(Server *server) {
    Service *service = &server->service;
    const EngineStats engine = instance_stats(service->instance);
    if (!engine.device_failed || service->failure.code)
        return;
    shutdown_after_failure(); // the runtime may hang as it is closed
    service->failure = engine.device_error;
    log_line(LOG_ERROR, "stopping, as the device has failed: %s", service->failure.message);
    if (!service->stopping)
        evtimer_add(server->drain_timer, &(struct timeval){.tv_sec = DRAIN_SECONDS});
    service->stopping = true;
}

static bool catch_stop_signals(Server *server, Error *err) {
    const int descriptor = catch_signals();
    if (descriptor < 0)
        return FAIL(err, ERROR_IO, "cannot catch signals: %s", strerror(errno));
    server->signals = event_new(server->service.loop, descriptor, EV_READ | EV_PERSIST, on_stop_signal, server);
    server->drain_timer = evtimer_new(server->service.loop, end_drain, server);
    return (server->signals && server->drain_timer && event_add(server->signals, NULL) == 0) || FAIL_MEMORY(err);
}

static void log_engine(const char *model_name, const EngineInfo *engine) {
    Buffer plan = {0};
    plan_describe(&engine->plan, &plan);
    log_line(LOG_INFO, "%s: %d thread%s, on %s", model_name, engine->threads, engine->threads == 1 ? "" : "s",
             *engine->reason ? engine->reason : engine->device);
    for (char *rest = plan.data; rest && *rest;)
        log_line(LOG_INFO, "  %s", strsep(&rest, "\n"));
    buffer_free(&plan);
}

bool server_run(Server *server, Instance *instance, const char *model_name, const RequestDefaults *defaults,
                Error *err) {
    Service *service = &server->service;
    server->model_name = strdup(model_name);
    if (!server->model_name)
        return FAIL_MEMORY(err);
    utf8_make_printable(server->model_name); // it may be a file's name, and goes into JSON
    if (!catch_stop_signals(server, err))
        return false;
    take_over_loop(server);
    service->started = time(NULL);
    service->instance = instance;
    service->model_name = server->model_name;
    service->defaults = defaults;
    service->limits = request_limits(instance_info(instance)->engine.plan.request_bytes);

    log_engine(server->model_name, &instance_info(instance)->engine);
    log_line(LOG_INFO, "listening on %s", server->listening.url);
    router_serve_pending(&server->router);
    while (!service->stopping || service->exchange_count || (service->connections.answering && !server->drained)) {
        if (event_base_loop(service->loop, EVLOOP_ONCE) < 0)
            return FAIL(err, ERROR_IO, "the event loop failed");
        stop_if_device_failed(server);
    }
    send_last_replies(service->loop);
    if (service->failure.code)
        *err = service->failure;
    return !service->failure.code;
}
