// What the server has done, in Prometheus's text format.
#pragma once

#include "base/buffer.h"
#include "engine/job.h"
#include "engine/stats.h"

enum { HISTOGRAM_BOUNDS = 19, STATUS_LIMIT = 600 };

typedef struct {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; // not cumulative; the last is for what passes every bound
    double sum;
} Histogram;

// A zeroed Metrics is ready.
typedef struct {
    uint64_t requests[STATUS_LIMIT]; // by HTTP status
    Histogram queue, first_token, per_token, duration;
} Metrics;

// The server's own gauges.
typedef struct {
    int connections, requests;
    size_t body_bytes;
} Load;

// For a request that ran to its end, `seconds` after it arrived.
void metrics_time_reply(Metrics *metrics, const JobResult *result, double seconds);

void metrics_write(const Metrics *metrics, Load load, EngineStats engine, Buffer *out);
