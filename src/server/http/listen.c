#include "server/http/listen.h"

#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"

enum { FREE_PORT_TRIES = 16, MAX_ADDRESSES = 16 };

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} Address;

typedef struct {
    Address items[MAX_ADDRESSES];
    int count;
} Addresses;

static bool is_six(const Address *address) {
    return address->any.sa_family == AF_INET6;
}

static in_port_t *port_of(Address *address) {
    return is_six(address) ? &address->six.sin6_port : &address->four.sin_port;
}

static bool is_loopback(const Address *address) {
    return is_six(address) ? IN6_IS_ADDR_LOOPBACK(&address->six.sin6_addr)
                           : ntohl(address->four.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool add_addresses(Addresses *addresses, const char *name, Error *err) {
    struct addrinfo *found;
    const int failure = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return FAIL(err, ERROR_INVALID, "--host: cannot resolve '%s': %s", name, gai_strerror(failure));
    for (const struct addrinfo *entry = found; entry && addresses->count < MAX_ADDRESSES; entry = entry->ai_next) {
        bool repeated = false; // a hosts file may list one twice
        for (int i = 0; i < addresses->count; i++)
            repeated |= memcmp(&addresses->items[i].any, entry->ai_addr, entry->ai_addrlen) == 0;
        if (!repeated)
            memcpy(&addresses->items[addresses->count++], entry->ai_addr, entry->ai_addrlen);
    }
    freeaddrinfo(found);
    return true;
}

static bool resolve(const char *host, Addresses *addresses, Error *err) {
    if (!host || strcasecmp(host, "localhost") == 0)
        return add_addresses(addresses, "127.0.0.1", err) && add_addresses(addresses, "::1", err);
    const int length = (int)strlen(host), bracket = host[0] == '[' && host[length - 1] == ']';
    char name[NI_MAXHOST];
    snprintf(name, sizeof name, "%.*s", length - 2 * bracket, host + bracket);
    if (!add_addresses(addresses, name, err))
        return false;
    // A socket for each family works whatever the system's default is, and on one without IPv6.
    const Address *first = addresses->items;
    return !is_six(first) || !IN6_IS_ADDR_UNSPECIFIED(&first->six.sin6_addr) ||
           add_addresses(addresses, "0.0.0.0", err);
}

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
static struct evhttp_bound_socket *bind_address(struct event_base *loop, struct evhttp *http, const Address *address) {
    const unsigned flags = LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC |
                           (is_six(address) ? LEV_OPT_BIND_IPV6ONLY : 0);
    struct evconnlistener *listener =
        evconnlistener_new_bind(loop, NULL, NULL, flags, SOMAXCONN, &address->any, sizeof *address);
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

static void describe(Address *address, Listening *out) {
    char name[INET6_ADDRSTRLEN + 32] = "";
    getnameinfo(&address->any, sizeof *address, name, sizeof name, NULL, 0, NI_NUMERICHOST);
    snprintf(out->url, sizeof out->url, is_six(address) ? "http://[%s]:%d" : "http://%s:%d", name,
             ntohs(*port_of(address)));
}

// Returns 0 or an errno. A port taken on one address fails them all, or the name would reach another program.
static int bind_all(struct event_base *loop, struct evhttp *http, const Addresses *addresses, int port,
                    Listening *out) {
    struct evhttp_bound_socket *bound[MAX_ADDRESSES];
    int count = 0, cause = 0;
    out->on_loopback = true;
    for (int i = 0; i < addresses->count; i++) {
        Address address = addresses->items[i];
        *port_of(&address) = htons((uint16_t)port);
        bound[count] = bind_address(loop, http, &address);
        if (!bound[count]) {
            cause = errno;
            if (cause == EAFNOSUPPORT || cause == EADDRNOTAVAIL)
                continue;
            while (count)
                evhttp_del_accept_socket(http, bound[--count]);
            break;
        }
        out->on_loopback &= is_loopback(&address);
        if (count++ == 0) {
            getsockname(evhttp_bound_socket_get_fd(bound[0]), &address.any, &(socklen_t){sizeof address});
            out->port = port = ntohs(*port_of(&address));
            describe(&address, out);
        }
    }
    return count ? 0 : cause;
}

bool listen_on(struct event_base *loop, struct evhttp *http, const char *host, int port, Listening *out, Error *err) {
    Addresses addresses = {0};
    if (!resolve(host, &addresses, err))
        return false;
    int cause = bind_all(loop, http, &addresses, port, out);
    for (int tries = 1; cause == EADDRINUSE && port == 0 && tries < FREE_PORT_TRIES; tries++)
        cause = bind_all(loop, http, &addresses, port, out);
    if (cause == EADDRINUSE)
        return FAIL(err, ERROR_IO, "port %d is already in use; choose another with --port", port);
    return !cause ||
           FAIL(err, ERROR_IO, "cannot listen on %s, port %d: %s", host ? host : "localhost", port, strerror(cause));
}
