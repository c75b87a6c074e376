#include "server/listen.h"

#include <errno.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/log.h"

enum { FREE_PORT_TRIES = 16 };

static void resume_accepting(evutil_socket_t descriptor, short what, void *listener) {
    (void)descriptor, (void)what;
    evconnlistener_enable(listener);
}

// Out of descriptors, the socket stays readable and the loop would spin.
static void pause_accepting(struct evconnlistener *listener, void *user) {
    (void)user;
    log_line(LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    const struct timeval pause = {.tv_sec = 1};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener, &pause) == 0)
        evconnlistener_disable(listener);
}

// NULL with errno set.
static struct evhttp_bound_socket *bind_address(struct event_base *loop, struct evhttp *http, const void *address,
                                                int size) {
    const unsigned flags = LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC;
    struct evconnlistener *listener = evconnlistener_new_bind(loop, NULL, NULL, flags, SOMAXCONN, address, size);
    if (!listener)
        return NULL;
    // Connections inherit it. Without it, a token's event waits for the acknowledgement of the one before.
    setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    evconnlistener_set_error_cb(listener, pause_accepting);
    struct evhttp_bound_socket *bound = evhttp_bind_listener(http, listener);
    if (!bound)
        evconnlistener_free(listener);
    return bound;
}

// Returns 0 or an errno. A port taken on ::1 alone fails too, or "localhost" would reach another program.
static int bind_both(struct event_base *loop, struct evhttp *http, int *port) {
    struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)*port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct evhttp_bound_socket *bound = bind_address(loop, http, &four, sizeof four);
    if (!bound || getsockname(evhttp_bound_socket_get_fd(bound), (void *)&four, &(socklen_t){sizeof four}) != 0)
        return errno;
    const struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = four.sin_port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    if (!bind_address(loop, http, &six, sizeof six) && errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL) {
        const int cause = errno;
        evhttp_del_accept_socket(http, bound);
        return cause;
    }
    *port = ntohs(four.sin_port);
    return 0;
}

bool listen_on_loopback(struct event_base *loop, struct evhttp *http, int *port, Error *err) {
    int cause = bind_both(loop, http, port);
    for (int tries = 1; cause == EADDRINUSE && *port == 0 && tries < FREE_PORT_TRIES; tries++)
        cause = bind_both(loop, http, port);
    if (cause == EADDRINUSE)
        return FAIL(err, ERROR_IO, "port %d is already in use; choose another with --port", *port);
    return !cause || FAIL(err, ERROR_IO, "cannot listen on port %d: %s", *port, strerror(cause));
}
