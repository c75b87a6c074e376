// The HTTP server: one thread and one event loop in front of an instance.
#pragma once

#include "runtime/instance.h"
#include "server/core/dialect.h"
#include "server/http/access_control.h"

typedef struct Server Server;

typedef struct {
    const char *host; // an address or a name; NULL for the loopback addresses
    int port;         // 0 for any free one
    int timeout;      // seconds that a client may keep the server waiting
    Access access;
    const Dialect *dialect;
    const char *model_path;   // as the user gave it, for status pages; or NULL
    const char *memory_limit; // the limit on GPU memory as the user typed it, for status pages; or NULL
    bool continues_messages;  // an assistant's, when it ends a chat request
    bool hides_slots;         // GET /slots is refused
    bool hides_web_page;      // GET / is no route
} ServerOptions;

// Takes the port, and borrows `options`. Until server_run, a thread of its own tells clients that the model is loading,
// or lets them wait.
Server *server_open(const ServerOptions *options, Error *err);
void server_close(Server *server);

// Answers requests until SIGINT or SIGTERM, or until the device fails, which is an error. It then ends those in
// progress, and the process exits within 5 s, whether or not this has returned. The caller ignores SIGPIPE.
bool server_run(Server *server, Instance *instance, const char *model_name, const RequestDefaults *defaults,
                Error *err);
