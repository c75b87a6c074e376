#include "server/core/answer.h"

#include <stdlib.h>
#include <string.h>

#include "server/core/dialect.h"

static bool logprobs_add(Logprobs *logprobs, const Event *event) {
    logprobs->width = event->token_count;
    if (!ARRAY_RESERVE(logprobs->tokens, logprobs->capacity, (logprobs->count + 1) * logprobs->width))
        return false;
    memcpy(logprobs->tokens + logprobs->count++ * logprobs->width, event->tokens,
           logprobs->width * sizeof *event->tokens);
    return true;
}

static void logprobs_drop_all(Logprobs *logprobs) {
    for (size_t i = 0; i < logprobs->count; i++)
        logprobs->characters_before += count_characters(logprobs_row(logprobs, i)->bytes);
    logprobs->count = 0;
}

size_t count_characters(Slice bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes.length; i++)
        count += (bytes.data[i] & 0xc0) != 0x80;
    return count;
}

static bool add_draw(Choice *choice, int32_t id) {
    TokenList *tokens = &choice->tokens;
    if (!ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + 1))
        return false;
    tokens->ids[tokens->count++] = id;
    choice->drawn_tokens++;
    return true;
}

static bool add_text(Choice *choice, Slice text, Buffer *gathered) {
    choice->has_newline |= memchr(text.data, '\n', text.length) != NULL;
    buffer_append(gathered, text.data, text.length);
    return !gathered->failed;
}

bool choice_add(Choice *choice, const Event *event, const Toolset *tools) {
    switch (event->kind) {
    case EVENT_REASONING:
        return add_text(choice, event->text, &choice->reasoning) && parts_add(&choice->parts, event, tools);
    case EVENT_TEXT:
        return add_text(choice, event->text, &choice->text) && parts_add(&choice->parts, event, tools);
    case EVENT_CALL:
    case EVENT_ARGUMENTS:
        return parts_add(&choice->parts, event, tools);
    case EVENT_TOKEN:
        return logprobs_add(&choice->logprobs, event);
    case EVENT_DRAW:
        return add_draw(choice, event->drawn->id);
    default:
        choice->prompt_tokens = event->prompt_tokens;
        return true;
    }
}

void choice_drop_sent(Choice *choice) {
    buffer_truncate(&choice->reasoning, 0);
    buffer_truncate(&choice->text, 0);
    choice->tokens.count = 0;
    logprobs_drop_all(&choice->logprobs);
}

void choice_free(Choice *choice) {
    buffer_free(&choice->reasoning);
    buffer_free(&choice->text);
    free(choice->tokens.ids);
    parts_free(&choice->parts);
    free(choice->logprobs.tokens);
}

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

void answer_write_failure(Answer *answer, const ApiError *error, Buffer *out) {
    buffer_append_string(out, "data: ");
    answer->query->dialect->write_error(error, out);
    buffer_append_string(out, "\n\n");
}

void answer_write_id(const Answer *answer, const char *prefix, size_t part, Buffer *out) {
    buffer_printf(out, "\"%s_%.20s%03zx%zx\"", prefix, answer->nonce, answer->choice.index, part);
}
