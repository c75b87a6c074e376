// A request's line in the log, and its part in the metrics.
#pragma once

#include "server/core/protocol.h"
#include "server/core/service.h"

enum { STATUS_HUNG_UP = 499 };

// For a request whose body has been read.
void record_error(Metrics *metrics, const char *path, const ApiError *error);

// Names what heron passed over in a request, unless the last such line was the same, as an agent's next turn's is.
void record_dropped(Service *service, const char *path, const Query *query);

// For a choice that took `seconds`. The request's status is counted with its last.
void record_choice(Metrics *metrics, const char *path, int status, const Answer *answer, const Event *end,
                   double seconds);

void record_task(Metrics *metrics, const char *path, int status);
