#include "server/core/request_log.h"

#include <xxhash.h>

#include "base/log.h"

// A 4xx's message may quote the prompt, so the log gets only the field.
void record_error(Metrics *metrics, const char *path, const ApiError *error) {
    const int status = api_error_status(error);
    const char *cause = status >= 500 || status == 413       ? error->cause.message
                        : error->cause.code == ERROR_CONTEXT ? "the prompt does not fit the context"
                        : error->field[0]                    ? error->field
                                                             : "refused";
    log_line(LOG_INFO, "%s %d: %s", path, status, cause);
    metrics->requests[status]++;
}

void record_dropped(Service *service, const char *path, const Query *query) {
    const uint64_t hash = XXH3_64bits(query->dropped.data, query->dropped.length);
    if (!query->dropped.length || hash == service->last_dropped)
        return;
    service->last_dropped = hash;
    log_line(LOG_INFO, "%s: passed over %s", path, query->dropped.data);
}

static void describe_divergence(const Query *query, const Event *end, Buffer *out) {
    if (end->result->diverged_at <= 0)
        return;
    buffer_printf(out, "; diverged at token %d", end->result->diverged_at);
    if (end->diverged_message < 0)
        return;
    const Message *message = &query->conversation.messages[end->diverged_message];
    if (message->place >= 0)
        buffer_printf(out, ", in %s[%d] (%s)", json_member(query->body, "messages") ? "messages" : "input",
                      message->place, role_name(message->role));
    else
        buffer_printf(out, ", in the %s text", role_name(message->role));
}

void record_choice(Metrics *metrics, const char *path, int status, const Answer *answer, const Event *end,
                   double seconds) {
    const JobResult *result = end->result;
    const char *ending = status == STATUS_HUNG_UP             ? "hung up"
                         : result->reason == FINISH_CANCELLED ? "aborted"
                         : result->reason == FINISH_LENGTH    ? "length"
                         : answer->choice.parts.call_count    ? "tool calls"
                                                              : "stop";
    const double speed = ratio(result->reply_tokens - 1, result->reply_seconds);
    Buffer divergence = {0};
    describe_divergence(answer->query, end, &divergence);
    log_line(LOG_INFO, "%s %d: %d prompt tokens (%d cached) in %.2f s, %d reply tokens at %.1f tokens/s, %s%s", path,
             status, result->prompt_tokens, result->cached_tokens, result->prompt_seconds, result->reply_tokens, speed,
             ending, buffer_string(&divergence));
    buffer_free(&divergence);
    metrics->requests[status] += answer->choice.is_last;
    metrics_add_reply(metrics, result, seconds);
}

void record_task(Metrics *metrics, const char *path, int status) {
    log_line(LOG_INFO, "%s %d", path, status);
    metrics->requests[status]++;
}
