// A request's line in the log, and its part in the metrics.
#pragma once

#include "server/metrics.h"
#include "server/protocol.h"

enum { STATUS_HUNG_UP = 499 };

// For a request whose body has been read.
void record_refusal(Metrics *metrics, const char *path, const Refusal *refusal);

// For a choice that took `seconds`. The request's status is counted with its last.
void record_choice(Metrics *metrics, const char *path, int status, const Answer *answer, const Event *end,
                   double seconds);

void record_errand(Metrics *metrics, const char *path, int status);
