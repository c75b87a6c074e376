// Who may use the server: the checks of a request's Host, Origin and key.
#pragma once

#include <event2/http.h>

#include "base/buffer.h"
#include "server/keys.h"
#include "server/refusal.h"

// A zeroed Access needs no key, and allows no other origin or host name.
typedef struct {
    Keys keys;
    Buffer origins, hosts; // entries that each end in a NUL
} Access;

// Both take a comma-separated list.
bool access_allow_origins(Access *access, const char *list, Error *err);
bool access_allow_hosts(Access *access, const char *list, Error *err);
void access_free(Access *access);

// Stops a web page that has pointed its own name at this machine. `bound_name` is --host's value, or NULL.
bool access_check_host(const Access *access, const char *bound_name, bool on_loopback, struct evhttp_request *request,
                       Refusal *refusal);

// Also gives the reply the CORS headers that an allowed origin needs.
bool access_check_origin(const Access *access, struct evhttp_request *request, Refusal *refusal);

// Answers a CORS preflight whose origin has passed. False for any other request.
bool access_answer_preflight(struct evhttp_request *request);

bool access_check_key(const Access *access, struct evhttp_request *request, Refusal *refusal);

// Of a request that has passed that check.
Owner access_owner(const Access *access, struct evhttp_request *request);
