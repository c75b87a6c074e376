// Who may use the server: the checks of a request's Host, Origin and key.
#pragma once

#include <event2/http.h>

#include "base/buffer.h"
#include "server/http/api_error.h"
#include "server/http/keys.h"

// A zeroed Access needs no key, and allows no other origin or host name.
typedef struct {
    Keys keys;
    Buffer origins, hosts; // entries that each end in a NUL
} Access;

// Each `list` has commas between its entries.
bool access_allow_origins(Access *access, const char *list, Error *err);
bool access_allow_hosts(Access *access, const char *list, Error *err);
void access_free(Access *access);

// Where the server listens.
typedef struct {
    const char *name; // --host's value, or NULL
    bool on_loopback;
} Site;

// Whether a request with these headers passes the checks of its host, origin and key.
bool access_admits(const Access *access, const Site *site, const struct evkeyvalq *headers);

// Stops a web page that has pointed its own name at this machine.
bool access_check_host(const Access *access, const Site *site, struct evhttp_request *request, ApiError *error);

// Also gives the reply the CORS headers that an allowed origin needs.
bool access_check_origin(const Access *access, struct evhttp_request *request, ApiError *error);

// For a GET that has effects, which any page can send with no Origin to check.
bool access_check_sender(struct evhttp_request *request, ApiError *error);

// Answers a CORS preflight whose origin has passed. False for any other request.
bool access_answer_preflight(struct evhttp_request *request);

bool access_check_key(const Access *access, struct evhttp_request *request, ApiError *error);

// The owner of the key in a request that has passed access_check_key.
Owner access_owner(const Access *access, struct evhttp_request *request);
