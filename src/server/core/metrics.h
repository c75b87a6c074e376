// What the server has done, in Prometheus's text format.
#pragma once

#include "base/buffer.h"
#include "engine/job.h"
#include "engine/memory/plan.h"
#include "engine/stats.h"

enum { HISTOGRAM_BOUNDS = 19, STATUS_LIMIT = 600 };

typedef struct {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; // not cumulative; the last is for what passes every bound
    double sum;
} Histogram;

// Of the replies that the instance was asked for. Tokens and times are added as each ends, unless it failed.
typedef struct {
    uint64_t begun, completed, cancelled, failed;
    uint64_t prompt_tokens, reply_tokens;
    uint64_t computed_tokens, timed_reply_tokens; // what prompt_seconds and reply_seconds were spent on
    double prompt_seconds, reply_seconds;
    int longest; // prompt and reply together
} ReplyTotals;

// A zeroed Metrics is ready.
typedef struct {
    uint64_t requests[STATUS_LIMIT]; // by HTTP status
    Histogram queue, first_token, per_token, duration;
    ReplyTotals replies;
} Metrics;

// The server's own gauges.
typedef struct {
    int connections, requests;
    size_t body_bytes;
} Load;

// For a reply that did not fail, `seconds` after it was asked for.
void metrics_add_reply(Metrics *metrics, const JobResult *result, double seconds);

// 0 while there is nothing to divide by.
static inline double ratio(double amount, double base) {
    return base > 0 ? amount / base : 0;
}

double histogram_mean(const Histogram *histogram);

void metrics_write(const Metrics *metrics, Load load, EngineStats engine, Buffer *out);
void metrics_write_memory(const MemoryPlan *plan, Buffer *out);

// A series with one value.
typedef struct {
    const char *name, *type;
    double value;
    const char *help;
} Figure;

void metrics_write_figures(const char *prefix, const Figure *figures, size_t count, Buffer *out);
