#include "server/record.h"

#include "base/log.h"

// A 4xx's message may quote the prompt, so the log gets only the field.
void record_refusal(Metrics *metrics, const char *path, const Refusal *refusal) {
    const int status = refusal_status(refusal);
    const char *cause = status >= 500 || status == 413         ? refusal->error.message
                        : refusal->error.code == ERROR_CONTEXT ? "the prompt does not fit the context"
                        : refusal->field[0]                    ? refusal->field
                                                               : "refused";
    log_line(LOG_INFO, "%s %d: %s", path, status, cause);
    metrics->requests[status]++;
}

static void describe_divergence(const Conversation *conversation, const Event *end, Buffer *out) {
    if (end->result->diverged_at <= 0)
        return;
    buffer_printf(out, "; diverged at token %d", end->result->diverged_at);
    const int index = end->diverged_message;
    if (index >= 0 && (size_t)index < conversation->count)
        buffer_printf(out, ", in messages[%d] (%s)", index, role_name(conversation->messages[index].role));
}

void record_choice(Metrics *metrics, const char *path, int status, const Answer *answer, const Event *end,
                   double seconds) {
    const JobResult *result = end->result;
    const char *ending = status == STATUS_HUNG_UP             ? "hung up"
                         : result->reason == FINISH_CANCELLED ? "aborted"
                         : result->reason == FINISH_LENGTH    ? "length"
                                                              : "stop";
    const double speed = result->reply_seconds > 0 ? (result->reply_tokens - 1) / result->reply_seconds : 0;
    Buffer divergence = {0};
    describe_divergence(&answer->query->conversation, end, &divergence);
    log_line(LOG_INFO, "%s %d: %d prompt tokens (%d cached) in %.2f s, %d reply tokens at %.1f tokens/s, %s%s", path,
             status, result->prompt_tokens, result->cached_tokens, result->prompt_seconds, result->reply_tokens, speed,
             ending, buffer_string(&divergence));
    buffer_free(&divergence);
    metrics->requests[status] += answer->choice.is_last;
    metrics_add_reply(metrics, result, seconds);
}

void record_errand(Metrics *metrics, const char *path, int status) {
    log_line(LOG_INFO, "%s %d", path, status);
    metrics->requests[status]++;
}
