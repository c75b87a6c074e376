// HTTP requests that follow redirects, retry, resume, and show the token to one origin only.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "hub/observer.h"

typedef struct HttpClient HttpClient;

// Takes the body's bytes from `offset` on. Offsets run on from the request's `start`, or go back to 0.
typedef bool HttpSink(void *context, uint64_t offset, const char *data, size_t length, Error *err);

typedef struct {
    const char *url;
    HttpSink *sink; // NULL makes it a HEAD request
    void *context;
    uint64_t start, end; // unless both are 0, a range of a body that never changes, so a retry asks only for the rest
} HttpRequest;

typedef struct {
    long status;
    uint64_t reached; // the offset after the last byte that the sink was given
    Buffer headers;   // lines; the X- headers of redirects come first, since the hub describes a file there
} HttpResponse;

// `token` may be empty. It goes to the scheme, host and port of `home` alone. Retries go to the observer's `notice`.
HttpClient *http_client_open(const char *home, const char *token, const HubObserver *observer, Error *err);
void http_client_close(HttpClient *client);

// While it is hidden, requests are a stranger's.
void http_client_hide_token(HttpClient *client, bool hidden);

// True when a server answered, with any status. Only the body of a success reaches the sink. Free `headers` either way.
bool http_perform(HttpClient *client, const HttpRequest *request, HttpResponse *response, Error *err);

// The first header of that name; `data` is NULL if there is none. A line break follows the value.
Slice http_header(const HttpResponse *response, const char *name);

// Appends `path`, percent-encoded but for its slashes.
void http_append_path(HttpClient *client, Buffer *url, const char *path);
