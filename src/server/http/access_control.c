#include "server/http/access_control.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { HTTP_UNAUTHORIZED = 401, HTTP_FORBIDDEN = 403 };

static const char LIST_SEPARATORS[] = ", \t";

static const char *header(struct evhttp_request *request, const char *name) {
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

static void add_header(struct evhttp_request *request, const char *name, const char *value) {
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static bool is_named(Slice name, const char *text) {
    return strlen(text) == name.length && strncasecmp(name.data, text, name.length) == 0;
}

static bool is_listed(const Buffer *list, Slice name) {
    for (size_t at = 0; at < list->length; at += strlen(list->data + at) + 1)
        if (is_named(name, list->data + at))
            return true;
    return false;
}

// What follows "://", or NULL.
static const char *authority_of(const char *origin) {
    const char *mark = strstr(origin, "://");
    return mark ? mark + 3 : NULL;
}

// Without the port, the brackets of an IPv6 address or a last dot.
static Slice name_of(const char *authority) {
    if (authority[0] == '[')
        return (Slice){authority + 1, strcspn(authority + 1, "]")};
    const size_t length = strcspn(authority, ":");
    return (Slice){authority, length - (length && authority[length - 1] == '.')};
}

typedef enum { NAME_FOREIGN, NAME_ADDRESS, NAME_LOOPBACK } NameKind;

static NameKind kind_of(Slice name) {
    const char *dot = memrchr(name.data, '.', name.length), *last_label = dot ? dot + 1 : name.data;
    if (is_named((Slice){last_label, (size_t)(name.data + name.length - last_label)}, "localhost"))
        return NAME_LOOPBACK;
    char text[INET6_ADDRSTRLEN + 1];
    snprintf(text, sizeof text, "%.*s", (int)name.length, name.data);
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, text, &four) == 1)
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET ? NAME_LOOPBACK : NAME_ADDRESS;
    if (inet_pton(AF_INET6, text, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six) ? NAME_LOOPBACK : NAME_ADDRESS;
    return NAME_FOREIGN;
}

// Returns the entry as it is compared, or no bytes if it cannot be one.
typedef Slice ReadEntry(const char *entry);

static Slice read_origin(const char *entry) {
    const char *authority = authority_of(entry);
    if (!authority)
        return slice_of(!strcmp(entry, "*") || !strcmp(entry, "localhost") || !strcmp(entry, "null") ? entry : "");
    if (isalpha((unsigned char)*entry) && strchr(entry, '*') == authority &&
        !authority[1]) // a whole scheme, kept as "scheme://"
        return (Slice){entry, (size_t)(authority - entry)};
    const char *end = authority + strcspn(authority, "/*");
    if (end == authority || (*end && strcmp(end, "/") != 0))
        return slice_of("");
    // Browsers leave out the scheme's own port.
    const char *port = strncasecmp(entry, "https:", 6) == 0 ? ":443" : strncasecmp(entry, "http:", 5) == 0 ? ":80" : "";
    if (strncmp(end - strlen(port), port, strlen(port)) == 0)
        end -= strlen(port);
    return (Slice){entry, (size_t)(end - entry)};
}

static Slice read_host(const char *entry) {
    if (strcmp(entry, "*") != 0 && strpbrk(entry, "/*"))
        return slice_of("");
    return kind_of(slice_of(entry)) == NAME_ADDRESS ? slice_of(entry) : name_of(entry);
}

static bool add_entries(Buffer *entries, const char *list, ReadEntry *read_entry, const char *example, Error *err) {
    list += strspn(list, LIST_SEPARATORS);
    do {
        const size_t length = strcspn(list, LIST_SEPARATORS);
        char text[512];
        snprintf(text, sizeof text, "%.*s", (int)length, list);
        const Slice entry = read_entry(text);
        if (!entry.length || length >= sizeof text)
            return FAIL(err, ERROR_INVALID, "expected %s, not '%s'", example, text);
        buffer_printf(entries, "%.*s%c", (int)entry.length, entry.data, 0);
        list += length + strspn(list + length, LIST_SEPARATORS);
    } while (*list);
    return !entries->failed || FAIL_MEMORY(err);
}

bool access_allow_origins(Access *access, const char *list, Error *err) {
    return add_entries(&access->origins, list, read_origin,
                       "an origin such as https://example.com, moz-extension://*, localhost or *", err);
}

bool access_allow_hosts(Access *access, const char *list, Error *err) {
    return add_entries(&access->hosts, list, read_host, "a host name such as example.com, or *", err);
}

void access_free(Access *access) {
    keys_free(&access->keys);
    buffer_free(&access->origins);
    buffer_free(&access->hosts);
}

// A page's own GET has no Origin. Sec-Fetch-Mode would not tell, since Node's fetch sends it too.
static bool is_from_browser(const struct evkeyvalq *headers) {
    const char *agent = evhttp_find_header(headers, "User-Agent") ?: "";
    return evhttp_find_header(headers, "Origin") || evhttp_find_header(headers, "Sec-Fetch-Site") ||
           evhttp_find_header(headers, "Referer") ||
           (slice_starts_with(slice_of(agent), "Mozilla/") && !strstr(agent, "PowerShell"));
}

// Beyond loopback the server has names that it cannot know. Only a page needs stopping, and only if no key stops it.
static bool allows_host(const Access *access, const Site *site, const struct evkeyvalq *headers) {
    const char *host = evhttp_find_header(headers, "Host"); // browsers always send one
    if (!host || (!site->on_loopback && !access->hosts.length && (access->keys.count || !is_from_browser(headers))))
        return true;
    const Slice name = name_of(host);
    const NameKind kind = kind_of(name);
    return kind == NAME_LOOPBACK || (kind == NAME_ADDRESS && !site->on_loopback) ||
           (site->name && is_named(name, site->name)) || is_listed(&access->hosts, name) ||
           is_listed(&access->hosts, slice_of("*"));
}

bool access_check_host(const Access *access, const Site *site, struct evhttp_request *request, ApiError *error) {
    if (allows_host(access, site, evhttp_request_get_input_headers(request)))
        return true;
    error->status = HTTP_FORBIDDEN;
    return FAIL(&error->cause, ERROR_INVALID, "the host '%.100s' is not allowed; name it in --allowed-hosts",
                header(request, "Host"));
}

static bool lists_origin(const Access *access, const char *origin) {
    const Buffer *list = &access->origins;
    const char *authority = authority_of(origin);
    return is_listed(list, slice_of(origin)) || is_listed(list, slice_of("*")) ||
           (authority && is_listed(list, (Slice){origin, (size_t)(authority - origin)})) ||
           (authority && kind_of(name_of(authority)) == NAME_LOOPBACK && is_listed(list, slice_of("localhost")));
}

// The server's own may have either scheme, as a proxy may have added TLS.
static bool allows_origin(const Access *access, const struct evkeyvalq *headers) {
    const char *origin = evhttp_find_header(headers, "Origin"), *host = evhttp_find_header(headers, "Host");
    const char *authority = origin ? authority_of(origin) : NULL;
    return !origin || lists_origin(access, origin) || (authority && host && strcasecmp(authority, host) == 0);
}

bool access_check_origin(const Access *access, struct evhttp_request *request, ApiError *error) {
    add_header(request, "Vary", "Origin");
    const char *origin = header(request, "Origin");
    if (origin && lists_origin(access, origin)) {
        add_header(request, "Access-Control-Allow-Origin", origin);
        add_header(request, "Access-Control-Expose-Headers", "Retry-After, WWW-Authenticate, Heron-Not-Enforced");
    }
    if (allows_origin(access, evhttp_request_get_input_headers(request)))
        return true;
    error->status = HTTP_FORBIDDEN;
    return FAIL(&error->cause, ERROR_INVALID, "the origin '%.100s' is not allowed; name it in --cors-origins", origin);
}

bool access_check_sender(struct evhttp_request *request, ApiError *error) {
    if (header(request, "Origin") || !is_from_browser(evhttp_request_get_input_headers(request)))
        return true;
    error->status = HTTP_FORBIDDEN;
    return FAIL(&error->cause, ERROR_INVALID, "this route has effects, so a browser's request must have an Origin");
}

bool access_answer_preflight(struct evhttp_request *request) {
    if (evhttp_request_get_command(request) != EVHTTP_REQ_OPTIONS || !header(request, "Origin") ||
        !header(request, "Access-Control-Request-Method"))
        return false;
    const char *wanted = header(request, "Access-Control-Request-Headers");
    if (wanted) // "*" would not cover Authorization
        add_header(request, "Access-Control-Allow-Headers", wanted);
    if (header(request, "Access-Control-Request-Private-Network"))
        add_header(request, "Access-Control-Allow-Private-Network", "true");
    add_header(request, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    add_header(request, "Access-Control-Max-Age", "600");
    evhttp_send_reply(request, HTTP_NOCONTENT, NULL, NULL);
    return true;
}

// NULL if the header is absent, or of another scheme.
static const char *bearer_of(const struct evkeyvalq *headers) {
    static const char SCHEME[] = "Bearer ";
    const char *authorization = evhttp_find_header(headers, "Authorization");
    return authorization && strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0 ? authorization + strlen(SCHEME)
                                                                                    : NULL;
}

static bool find_owner(const Access *access, const struct evkeyvalq *headers, Owner *owner) {
    const char *bearer = bearer_of(headers), *plain = evhttp_find_header(headers, "x-api-key");
    *owner = (Owner){0};
    return !access->keys.count || (bearer && keys_find(&access->keys, bearer, owner)) ||
           (plain && keys_find(&access->keys, plain, owner));
}

bool access_check_key(const Access *access, struct evhttp_request *request, ApiError *error) {
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    if (find_owner(access, headers, &(Owner){0}))
        return true;
    add_header(request, "WWW-Authenticate", "Bearer realm=\"heron\"");
    error->status = HTTP_UNAUTHORIZED;
    return FAIL(&error->cause, ERROR_INVALID, "%s",
                bearer_of(headers) || header(request, "x-api-key")
                    ? "the API key is wrong"
                    : "an API key is needed, as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

Owner access_owner(const Access *access, struct evhttp_request *request) {
    Owner owner;
    find_owner(access, evhttp_request_get_input_headers(request), &owner);
    return owner;
}

bool access_admits(const Access *access, const Site *site, const struct evkeyvalq *headers) {
    return allows_host(access, site, headers) && allows_origin(access, headers) &&
           find_owner(access, headers, &(Owner){0});
}
