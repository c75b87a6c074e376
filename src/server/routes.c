#include "server/routes.h"

#include <string.h>

#include "base/sizes.h"
#include "server/apis/anthropic/anthropic.h"
#include "server/apis/crane/crane.h"
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/apis/responses/responses.h"
#include "server/core/tokenize.h"

#define VERSION_PREFIX "/v1"

enum { GET = EVHTTP_REQ_GET | EVHTTP_REQ_HEAD, POST = EVHTTP_REQ_POST };
enum { LLAMA = 1 << DIALECT_LLAMA_SERVER, CRANE = 1 << DIALECT_CRANE_SERVE, ALL = (1 << DIALECTS) - 1 };

// The first that fits is taken.
static const ApiRoute ROUTES[] = {
    {"/health", GET, .write_page = page_health, .open_in = ALL, .reports_health = true},
    {"/metrics", GET, .write_page = page_metrics, "text/plain; version=0.0.4; charset=utf-8"},
    {"/v1/models", GET, .write_page = page_models},
    {"/v1/models/", GET, .write_page = page_model},
    {"/v1/chat/completions", POST, .protocol = &OPENAI_CHAT},
    {"/v1/completions", POST, .protocol = &OPENAI_COMPLETION},
    {"/v1/responses", POST, .protocol = &RESPONSES},
    {"/v1/responses/input_tokens", POST, .protocol = &RESPONSES_COUNT},
    {"/v1/messages", POST, .protocol = &ANTHROPIC_MESSAGES},
    {"/v1/messages/count_tokens", POST, .protocol = &ANTHROPIC_COUNT},

    {"/v1/stats", GET, .write_page = crane_page_stats, .open_in = CRANE},
    {"/model_info", GET, .write_page = crane_page_model_info},
    {"/server_info", GET, .write_page = crane_page_server_info},
    {"/abort_request", POST, .write_page = crane_page_abort},
    {"/generate", POST, .protocol = &CRANE_GENERATE},
    {"/health_generate", GET, .protocol = &CRANE_PROBE, .reports_health = true},
    {"/flush_cache", GET | POST, .protocol = &CRANE_FLUSH, .only_in = CRANE},
    {"/flush_cache", POST, .protocol = &CRANE_FLUSH}, // any web page can send a GET, and with no Origin
    {"/v1/tokenize", POST, .protocol = &CRANE_TOKENIZE},
    {"/v1/detokenize", POST, .protocol = &CRANE_DETOKENIZE},
    {"/tokenize", POST, .protocol = &CRANE_TOKENIZE, .only_in = CRANE},
    {"/detokenize", POST, .protocol = &CRANE_DETOKENIZE, .only_in = CRANE},

    {"/v1/health", GET, .write_page = page_health, .open_in = ALL, .reports_health = true},
    {"/props", GET, .write_page = llama_page_props},
    {"/slots", GET, .write_page = llama_page_slots},
    {"/slots/", POST, .write_page = llama_page_slot_action},
    {"/completion", POST, .protocol = &LLAMA_COMPLETION},
    {"/completions", POST, .protocol = &LLAMA_COMPLETION, .only_in = LLAMA},
    {"/tokenize", POST, .protocol = &LLAMA_TOKENIZE},
    {"/detokenize", POST, .protocol = &LLAMA_DETOKENIZE},
    {"/apply-template", POST, .protocol = &LLAMA_APPLY_TEMPLATE},

    {"/v1/embeddings", POST, .protocol = &OPENAI_EMBEDDINGS},
    {"/embeddings", POST, .protocol = &LLAMA_EMBEDDINGS, .only_in = LLAMA},
    {"/embedding", POST, .protocol = &LLAMA_EMBEDDINGS},
};

// What is left of a path that leads to the route, or NULL. Slashes that are doubled or come last do not count, as
// clients join a base address and a path in many ways.
static const char *follow(const char *path, const char *route) {
    for (; *route; route++) {
        if (*path != *route)
            return NULL;
        path += *route == '/' && route[1] ? strspn(path, "/") : 1;
    }
    return route[-1] == '/' || !path[strspn(path, "/")] ? path : NULL;
}

// Among the routes that start with `prefix`, without it.
static const ApiRoute *find(Dialect dialect, const char *path, const char *prefix) {
    const size_t skipped = strlen(prefix);
    for (const ApiRoute *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++)
        if (strncmp(route->path, prefix, skipped) == 0 && follow(path, route->path + skipped) &&
            (route->only_in ?: ALL) >> dialect & 1)
            return route;
    return NULL;
}

const ApiRoute *route_find(Dialect dialect, const char *path) {
    return find(dialect, path, "") ?: find(dialect, path, VERSION_PREFIX);
}

const char *route_rest(const ApiRoute *route, const char *path) {
    return follow(path, route->path) ?: follow(path, route->path + strlen(VERSION_PREFIX));
}

bool route_needs_key(const ApiRoute *route, Dialect dialect) {
    return !route || !(route->open_in >> dialect & 1);
}

const char *route_methods(const ApiRoute *route) {
    return route->methods == GET ? "GET, HEAD" : route->methods == POST ? "POST" : "GET, HEAD, POST";
}
