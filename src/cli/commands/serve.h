// The server's command line, under any of its names.
#pragma once

#include "cli/flags/model_options.h"
#include "server/server.h"

typedef struct {
    ModelOptions model;
    ServerOptions server;
    const char *alias; // or NULL for the model's own name
    bool expects_embeddings;
} ServeOptions;

#define SERVE_DEFAULTS \
    ((ServeOptions){.model = MODEL_OPTIONS_UNSET, .server = {.port = 8080, .timeout = 120, .dialect = &HERON_DIALECT}})

// Rows for a command's table of flags.
// clang-format off
#define SERVE_FLAGS(options)                                                                                           \
    {"--host", "HOST", "the address or name to listen on; :: is all of IPv4 and IPv6 (default: 127.0.0.1 and ::1)",    \
     FLAG_CUSTOM, &(options).server.host, .parse = serve_parse_host},                                                  \
    {"--port", "N", "the port to listen on; 0 takes any free one (default: 8080)",                                     \
     FLAG_INT, &(options).server.port, 0, 65535, NULL},                                                                \
    {"--api-key", "KEYS", "keys, with commas between, that guard all but /health (default: $HERON_API_KEY, else "     \
     "$LLAMA_API_KEY or $CRANE_API_KEY); each has its own cache",                                                      \
     FLAG_CUSTOM, &(options).server.access.keys, .parse = serve_parse_keys},                                           \
    {"--api-key-file", "FILE", "a file of such keys, one on each line",                                                \
     FLAG_CUSTOM, &(options).server.access.keys, .parse = serve_parse_key_file},                                       \
    {"--cors-origins", "ORIGINS", "web pages that may call: https://example.com, localhost or * (default: none)",      \
     FLAG_CUSTOM, &(options).server.access, .parse = serve_parse_origins},                                             \
    {"--allowed-hosts", "NAMES", "other names that clients may use for the server, as through a proxy, or *",          \
     FLAG_CUSTOM, &(options).server.access, .parse = serve_parse_hosts},                                               \
    {"-to, --timeout", "N", "seconds that a client may idle or stall; waiting for the model is free (default: 120)",   \
     FLAG_INT, &(options).server.timeout, 1, INT_MAX, NULL},                                                           \
    {"-a, --alias", "NAME", "the model's name in replies (default: its own)", FLAG_TEXT, .value = &(options).alias},   \
    {"--prefill-assistant", NULL, "go on with an assistant's message that ends a chat request (default: only as "      \
     "llama-server)", FLAG_SWITCH, .value = &(options).server.continues_messages},                                     \
    {"--no-prefill-assistant", NULL, "start another instead",                                                          \
     FLAG_SWITCH_OFF, .value = &(options).server.continues_messages},                                                  \
    {"--embedding, --embeddings", NULL, "warn if the model gives no embeddings; one that does needs no flag",          \
     FLAG_SWITCH, .value = &(options).expects_embeddings},                                                             \
    {"--metrics", NULL, "answer GET /metrics, as it always does", .kind = FLAG_GRANTED},                               \
    {"--slots", NULL, "answer GET /slots (the default)", FLAG_SWITCH_OFF, .value = &(options).server.hides_slots},     \
    {"--no-slots", NULL, "refuse it", FLAG_SWITCH, .value = &(options).server.hides_slots},                            \
    {"--ui, --webui", NULL, "serve a chat page at / (the default)",                                                    \
     FLAG_SWITCH_OFF, .value = &(options).server.hides_web_page},                                                      \
    {"--no-ui, --no-webui", NULL, "serve none", FLAG_SWITCH, .value = &(options).server.hides_web_page},               \
    SERVER_ENGINE_FLAGS((options).model.engine),                                                                       \
    MODEL_FLAGS((options).model)
// clang-format on

bool serve_parse_host(const char *text, void *host, Error *err);
bool serve_parse_keys(const char *text, void *keys, Error *err);
bool serve_parse_key_file(const char *text, void *keys, Error *err);
bool serve_parse_origins(const char *text, void *access, Error *err);
bool serve_parse_hosts(const char *text, void *access, Error *err);

// Free the options whatever the result.
bool serve_parse(ServeOptions *options, const Command *command, int argc, char **argv, Error *err);
void serve_options_free(ServeOptions *options);

// Until SIGINT or SIGTERM, or the loss of the GPU.
bool serve(const ServeOptions *options, Error *err);
