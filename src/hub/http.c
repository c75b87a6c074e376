#include "hub/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "hub/libcurl.h"
#include "hub/settings.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_ATTEMPTS = 6, // in a row that gain no byte
    MAX_RETRY_SECONDS = 300,
    MAX_HEADER_BYTES = 1 << 20,
    RECEIVE_BYTES = 512 << 10,
};

struct HttpClient {
    Libcurl curl;
    CURL *handle; // keeps connections open between requests
    Buffer origin, authorization;
    const HubObserver *observer;
    bool hides_token;
    bool was_answered; // until then a failure to connect means no network, which is not worth waiting for
    char detail[CURL_ERROR_SIZE];
};

// One request, through its redirects and retries.
typedef struct {
    HttpClient *client;
    const HttpRequest *request;
    HttpResponse *response;
    Buffer url;        // of the current hop
    uint64_t position; // of the body's next byte
    bool in_body, sink_failed;
    Error *err;
} Transfer;

HttpClient *http_client_open(const char *home, const char *token, const HubObserver *observer, Error *err) {
    HttpClient *client = calloc(1, sizeof *client);
    if (!client) {
        error_out_of_memory(err);
        return NULL;
    }
    if (!libcurl_open(&client->curl, err)) {
        free(client);
        return NULL;
    }
    client->observer = observer;
    client->handle = client->curl.easy_init();
    const char *scheme_end = strstr(home, "://"), *host = scheme_end ? scheme_end + 3 : home;
    buffer_printf(&client->origin, "%.*s/", (int)(strchrnul(host, '/') - home), home);
    if (*token)
        buffer_printf(&client->authorization, "Authorization: Bearer %s", token);
    if (!client->handle || client->origin.failed || client->authorization.failed) {
        http_client_close(client);
        error_out_of_memory(err);
        return NULL;
    }
    return client;
}

void http_client_close(HttpClient *client) {
    if (!client)
        return;
    client->curl.easy_cleanup(client->handle);
    client->curl.global_cleanup();
    buffer_free(&client->origin);
    buffer_free(&client->authorization);
    free(client);
}

void http_client_hide_token(HttpClient *client, bool hidden) {
    client->hides_token = hidden;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static const char *next_line(const char *line) {
    line = strchrnul(line, '\n');
    return *line ? line + 1 : line;
}

Slice http_header(const HttpResponse *response, const char *name) {
    for (const char *line = buffer_string(&response->headers); *line; line = next_line(line))
        if (starts_with(line, name) && line[strlen(name)] == ':') {
            const char *value = line + strlen(name) + 1;
            value += strspn(value, " \t");
            return (Slice){value, strcspn(value, "\r\n")};
        }
    return (Slice){0};
}

void http_append_path(HttpClient *client, Buffer *url, const char *path) {
    while (*path) {
        const size_t slashes = strspn(path, "/"), length = strcspn(path + slashes, "/");
        char *escaped = client->curl.easy_escape(client->handle, path + slashes, (int)length);
        buffer_append(url, path, slashes);
        if (escaped)
            buffer_append_string(url, escaped);
        else
            url->failed = true;
        client->curl.free(escaped);
        path += slashes + length;
    }
}

static long current_status(const HttpClient *client) {
    long status = 0;
    client->curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t receive_header(const char *line, size_t size, size_t count, void *context) {
    const Transfer *transfer = context;
    Buffer *headers = &transfer->response->headers;
    const size_t length = size * count;
    if (current_status(transfer->client) / 100 != 3 || (length > 2 && starts_with(line, "x-")))
        buffer_append(headers, line, length);
    return headers->failed || headers->length > MAX_HEADER_BYTES ? 0 : length;
}

// A server may ignore the range that was asked for, and send the whole body.
static bool begin_body(Transfer *transfer, long status) {
    transfer->in_body = true;
    if (status != 206) {
        transfer->position = 0;
        return true;
    }
    char expected[32];
    snprintf(expected, sizeof expected, "bytes %" PRIu64 "-", transfer->position);
    const Slice range = http_header(transfer->response, "Content-Range");
    return (range.data && starts_with(range.data, expected)) ||
           FAIL(transfer->err, ERROR_IO, "the server sent another range of bytes than was asked for");
}

static size_t receive_body(const char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    const HttpRequest *request = transfer->request;
    const size_t length = size * count;
    const long status = current_status(transfer->client);
    if (status / 100 != 2)
        return length;
    transfer->sink_failed = !(transfer->in_body || begin_body(transfer, status)) ||
                            !request->sink(request->context, transfer->position, data, length, transfer->err);
    transfer->position += length;
    return transfer->sink_failed ? 0 : length;
}

// libcurl reads the other proxy variables itself, and leaves the certificate variables to its callers.
static void apply_environment(const HttpClient *client, const char *url) {
    static const char *const BUNDLES[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}; // the last wins
    const Libcurl *curl = &client->curl;
    for (size_t i = 0; i < COUNT_OF(BUNDLES); i++)
        if (hub_variable(BUNDLES[i]))
            curl->easy_setopt(client->handle, CURLOPT_CAINFO, hub_variable(BUNDLES[i]));
    if (hub_variable("SSL_CERT_DIR"))
        curl->easy_setopt(client->handle, CURLOPT_CAPATH, hub_variable("SSL_CERT_DIR"));
    if (starts_with(url, "http://") && !hub_variable("http_proxy"))
        curl->easy_setopt(client->handle, CURLOPT_PROXY, hub_variable("HTTP_PROXY"));
    curl->easy_setopt(client->handle, CURLOPT_CONNECTTIMEOUT, hub_stall_seconds());
    curl->easy_setopt(client->handle, CURLOPT_LOW_SPEED_TIME, hub_stall_seconds());
    curl->easy_setopt(client->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
}

static CURLcode perform_hop(Transfer *transfer) {
    HttpClient *client = transfer->client;
    const Libcurl *curl = &client->curl;
    CURL *handle = client->handle;
    const char *url = transfer->url.data;
    client->detail[0] = '\0';
    if (transfer->url.failed)
        return CURLE_OUT_OF_MEMORY;
    if (!starts_with(url, "https://") && !starts_with(url, "http://"))
        return CURLE_UNSUPPORTED_PROTOCOL;

    char identity[] = "Accept-Encoding: identity", range[48]; // sizes and offsets are those of the plain bytes
    struct curl_slist authorization = {.data = client->authorization.data};
    const bool trusted = authorization.data && !client->hides_token && starts_with(url, client->origin.data);
    struct curl_slist headers = {.data = identity, .next = trusted ? &authorization : NULL};
    const uint64_t end = transfer->request->end;
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, transfer->position, MAX(end, transfer->position + 1) - 1);

    curl->easy_reset(handle);
    apply_environment(client, url);
    curl->easy_setopt(handle, CURLOPT_URL, url);
    curl->easy_setopt(handle, CURLOPT_NOBODY, (long)!transfer->request->sink);
    curl->easy_setopt(handle, CURLOPT_RANGE, end ? range : NULL);
    curl->easy_setopt(handle, CURLOPT_HTTPHEADER, &headers);
    curl->easy_setopt(handle, CURLOPT_USERAGENT, "heron/" HERON_VERSION);
    curl->easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl->easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl->easy_setopt(handle, CURLOPT_ERRORBUFFER, client->detail);
    curl->easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
    curl->easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
    curl->easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
    curl->easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    const CURLcode code = curl->easy_perform(handle);
    transfer->response->status = current_status(client);
    client->was_answered |= transfer->response->status != 0;
    return code;
}

// Redirects are followed here so that every hop passes perform_hop's test of who may see the token. Each attempt
// starts from the hub again, because the signed addresses that it redirects to expire.
static CURLcode perform_attempt(Transfer *transfer) {
    const HttpClient *client = transfer->client;
    const char *next = transfer->request->url;
    buffer_truncate(&transfer->response->headers, 0);
    transfer->in_body = false;
    if (!transfer->request->end)
        transfer->position = 0;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        buffer_truncate(&transfer->url, 0);
        buffer_append_string(&transfer->url, next);
        const CURLcode code = perform_hop(transfer);
        const bool described = !transfer->request->sink && http_header(transfer->response, "X-Linked-Size").data;
        if (code != CURLE_OK || described)
            return code;
        if (client->curl.easy_getinfo(client->handle, CURLINFO_REDIRECT_URL, &next) != CURLE_OK || !next)
            return CURLE_OK;
    }
    return CURLE_TOO_MANY_REDIRECTS;
}

static bool is_transient(const Transfer *transfer, CURLcode code) {
    const long status = transfer->response->status;
    switch (code) {
    case CURLE_OK:
        return status == 408 || status == 429 || status / 100 == 5;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
        return transfer->client->was_answered;
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: {
        long tunnel_status = 0; // a proxy's refusal is final
        transfer->client->curl.easy_getinfo(transfer->client->handle, CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
        return tunnel_status / 100 != 4;
    }
    default:
        return false;
    }
}

// Names the host alone: the rest of an address may hold a password or a signature.
static void describe_failure(const Transfer *transfer, CURLcode code, Error *out) {
    const HttpClient *client = transfer->client;
    const char *url = buffer_string(&transfer->url), *scheme_end = strstr(url, "://");
    const char *host = scheme_end ? scheme_end + 3 : url, *end = host + strcspn(host, "/?#");
    const char *at = memrchr(host, '@', (size_t)(end - host));
    host = at ? at + 1 : host;
    if (code == CURLE_OK)
        error_set(out, ERROR_IO, "%.*s answered with HTTP %ld", (int)(end - host), host, transfer->response->status);
    else
        error_set(out, ERROR_IO, "%s %.*s: %s", client->was_answered ? "cannot download from" : "cannot reach",
                  (int)(end - host), host, client->detail[0] ? client->detail : client->curl.easy_strerror(code));
}

// The digits of the wait that the server asks for, or NULL. The hub tells of its own limit only as
// `RateLimit: "api";r=0;t=55`, where r is the requests that remain, and t the seconds until there are more.
static const char *asked_wait(const HttpResponse *response) {
    const Slice limit = http_header(response, "RateLimit");
    const bool is_spent = response->status == 429 && limit.data && memmem(limit.data, limit.length, "r=0", 3);
    const char *reset = is_spent ? memmem(limit.data, limit.length, "t=", 2) : NULL;
    const char *digits = reset ? reset + 2 : http_header(response, "Retry-After").data;
    return digits && *digits >= '0' && *digits <= '9' ? digits : NULL;
}

static void wait_to_retry(const Transfer *transfer, CURLcode code, int failures) {
    const char *asked = asked_wait(transfer->response);
    const unsigned long wanted = asked ? strtoul(asked, NULL, 10) : (1UL << failures) / 2;
    const unsigned seconds = (unsigned)MIN(wanted, MAX_RETRY_SECONDS);
    Error cause;
    describe_failure(transfer, code, &cause);
    hub_notify(transfer->client->observer, "%s; trying again in %u s", cause.message, seconds);
    sleep(seconds);
}

bool http_perform(HttpClient *client, const HttpRequest *request, HttpResponse *response, Error *err) {
    Transfer transfer = {client, request, response, .position = request->start, .err = err};
    uint64_t furthest = request->start;
    CURLcode code = perform_attempt(&transfer);
    for (int failures = 0; is_transient(&transfer, code); failures++) {
        if (request->end && transfer.position > furthest) {
            furthest = transfer.position;
            failures = 0;
        }
        if (failures + 1 == MAX_ATTEMPTS)
            break;
        wait_to_retry(&transfer, code, failures);
        code = perform_attempt(&transfer);
    }
    if (code != CURLE_OK && !transfer.sink_failed)
        describe_failure(&transfer, code, err);
    response->reached = transfer.position;
    buffer_free(&transfer.url);
    return code == CURLE_OK;
}
