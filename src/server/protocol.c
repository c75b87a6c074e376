#include "server/protocol.h"

// A prompt counts once, however many samples it has.
void answer_end_choice(Answer *answer, const Event *end, bool was_ended) {
    const JobResult *result = end->result;
    JobResult *total = &answer->total;
    Choice *choice = &answer->choice;
    choice->is_last = was_ended || choice->index + 1 == query_choice_count(answer->query);
    choice->was_cut = result->reason != FINISH_STOP;
    if (choice->index % answer->query->samples == 0) {
        total->prompt_tokens += result->prompt_tokens;
        total->cached_tokens += result->cached_tokens;
        total->prompt_seconds += result->prompt_seconds;
    }
    total->reply_tokens += result->reply_tokens;
    total->drafts += result->drafts;
    total->accepted_drafts += result->accepted_drafts;
    total->reply_seconds += result->reply_seconds;
    answer->reasoning_tokens += end->reasoning_tokens;
}

void answer_write_failure(Answer *answer, const Refusal *refusal, Buffer *out) {
    buffer_append_string(out, "data: ");
    refusal_write(refusal, answer->query->dialect, out);
    buffer_append_string(out, "\n\n");
}

void answer_write_id(const Answer *answer, const char *prefix, size_t part, Buffer *out) {
    buffer_printf(out, "\"%s_%.20s%03zx%zx\"", prefix, answer->nonce, answer->choice.index, part);
}
