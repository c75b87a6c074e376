#include "server/core/metrics.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/sizes.h"

static const double BOUNDS[HISTOGRAM_BOUNDS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                                2.5,   5,      10,    25,   50,    100,  250, 500,  1000};

static void observe(Histogram *histogram, double seconds) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && seconds > BOUNDS[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += seconds;
}

double histogram_mean(const Histogram *histogram) {
    uint64_t count = 0;
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++)
        count += histogram->counts[i];
    return ratio(histogram->sum, count);
}

static void add_to_totals(ReplyTotals *totals, const JobResult *result) {
    ++*(result->reason == FINISH_CANCELLED ? &totals->cancelled : &totals->completed);
    totals->prompt_tokens += (uint64_t)result->prompt_tokens;
    totals->reply_tokens += (uint64_t)result->reply_tokens;
    totals->longest = MAX(totals->longest, result->prompt_tokens + result->reply_tokens);
    if (!result->reply_tokens) // the prompt may not have been read to its end
        return;
    totals->computed_tokens += (uint64_t)(result->prompt_tokens - result->cached_tokens);
    totals->timed_reply_tokens += (uint64_t)(result->reply_tokens - 1);
    totals->prompt_seconds += result->prompt_seconds;
    totals->reply_seconds += result->reply_seconds;
}

void metrics_add_reply(Metrics *metrics, const JobResult *result, double seconds) {
    add_to_totals(&metrics->replies, result);
    if (result->reason == FINISH_CANCELLED)
        return;
    observe(&metrics->queue, result->queue_seconds);
    observe(&metrics->duration, seconds);
    if (result->reply_tokens > 0) // counted from the end, so that parsing and tokenising are in it
        observe(&metrics->first_token, seconds - result->reply_seconds);
    if (result->reply_tokens > 1)
        observe(&metrics->per_token, result->reply_seconds / (result->reply_tokens - 1));
}

static void write_heading(const char *prefix, const char *name, const char *type, const char *help, Buffer *out) {
    buffer_printf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, name, help, prefix, name, type);
}

void metrics_write_figures(const char *prefix, const Figure *figures, size_t count, Buffer *out) {
    for (const Figure *figure = figures; figure < figures + count; figure++) {
        write_heading(prefix, figure->name, figure->type, figure->help, out);
        buffer_printf(out, "%s%s %.15g\n", prefix, figure->name, figure->value);
    }
}

static void write_histogram(const char *name, const char *help, const Histogram *histogram, Buffer *out) {
    write_heading("heron_", name, "histogram", help, out);
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += histogram->counts[i];
        buffer_printf(out, "heron_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, BOUNDS[i], count);
    }
    count += histogram->counts[HISTOGRAM_BOUNDS];
    buffer_printf(out, "heron_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(out, "heron_%s_sum %.15g\nheron_%s_count %" PRIu64 "\n", name, histogram->sum, name, count);
}

void metrics_write(const Metrics *metrics, Load load, EngineStats engine, Buffer *out) {
    const Figure figures[] = {
        {"connections", "gauge", load.connections, "Open connections."},
        {"requests_held", "gauge", load.requests, "Requests being prepared, waiting or running."},
        {"request_body_bytes", "gauge", load.body_bytes, "What the held requests count for against the queue's limit."},
        {"requests_running", "gauge", engine.running, "Requests that the engine is working on."},
        {"requests_waiting", "gauge", engine.waiting, "Requests in the engine's queue."},
        {"cache_pool_tokens", "gauge", engine.pool_tokens, "Tokens that the pool of KV pages can hold."},
        {"cache_active_tokens", "gauge", engine.active_tokens, "Tokens in pages that running requests use."},
        {"cache_idle_tokens", "gauge", engine.idle_tokens, "Tokens in pages that are kept for later requests."},
        {"cache_snapshots", "gauge", engine.snapshots, "Snapshots of recurrent state on the device."},
        {"cache_host_bytes", "gauge", engine.host_bytes, "Cache that has moved to host memory."},
        {"cache_disk_bytes", "gauge", engine.disk_bytes, "Cache that has moved to disk."},
        {"computed_tokens_total", "counter", engine.computed_tokens, "Prompt tokens computed, and replies read again."},
        {"cached_tokens_total", "counter", engine.cached_tokens, "Prompt tokens taken from the cache."},
        {"reply_tokens_total", "counter", engine.reply_tokens, "Tokens generated."},
        {"draft_tokens_total", "counter", engine.drafts, "Tokens guessed ahead."},
        {"draft_tokens_accepted_total", "counter", engine.accepted_drafts, "Tokens guessed ahead that were right."},
        {"steps_total", "counter", engine.steps, "Forward passes."},
        {"preemptions_total", "counter", engine.preemptions, "Times that a running request gave up its memory."},
        {"busy_seconds_total", "counter", engine.busy_seconds, "Time that the engine has spent working."},
        {"log_lines_dropped_total", "counter", log_dropped_count(), "Lines that the log's reader had no room for."},
    };
    metrics_write_figures("heron_", figures, COUNT_OF(figures), out);

    write_heading("heron_", "requests_total", "counter",
                  "Requests answered or refused, apart from status pages served.", out);
    for (int status = 0; status < STATUS_LIMIT; status++)
        if (metrics->requests[status] || status == 200)
            buffer_printf(out, "heron_requests_total{status=\"%d\"} %" PRIu64 "\n", status, metrics->requests[status]);

    write_histogram("queue_seconds", "Time in the engine's queue.", &metrics->queue, out);
    write_histogram("time_to_first_token_seconds", "From arrival to the first token.", &metrics->first_token, out);
    write_histogram("time_per_token_seconds", "A reply's mean time between tokens.", &metrics->per_token, out);
    write_histogram("request_duration_seconds", "From arrival to the last token.", &metrics->duration, out);
}

static void write_memories(const char *name, const char *help, const uint64_t bytes[MEMORIES], int cards, Buffer *out) {
    write_heading("heron_", name, "gauge", help, out);
    buffer_printf(out, "heron_%s{memory=\"host\"} %" PRIu64 "\n", name, bytes[MEMORY_HOST]);
    for (int card = 0; card < cards; card++)
        buffer_printf(out, "heron_%s{memory=\"gpu%d\"} %" PRIu64 "\n", name, card, bytes[MEMORY_FIRST_CARD + card]);
}

void metrics_write_memory(const MemoryPlan *plan, Buffer *out) {
    uint64_t planned[MEMORIES] = {0};
    for (int memory = MEMORY_HOST; memory <= plan->cards; memory++)
        planned[memory] = plan_total(plan, memory);
    write_memories("memory_planned_bytes", "The most that heron will use.", planned, plan->cards, out);
    write_memories("memory_budget_bytes", "What heron could plan for at load.", plan->budget.bytes, plan->cards, out);
}
