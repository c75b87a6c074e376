// The HTTP server: one thread and one event loop in front of a session.
#pragma once

#include "chat/session.h"
#include "server/defaults.h"

typedef struct Server Server;

// Takes `port` (0 for any free one) on the loopback addresses. Clients that connect wait until server_run.
Server *server_open(int port, Error *err);
void server_close(Server *server);

// Answers requests until SIGINT or SIGTERM, then ends those in progress. The caller ignores SIGPIPE.
bool server_run(Server *server, Session *session, const char *model_name, const RequestDefaults *defaults, Error *err);
