#include "engine/sequence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

// An edit inside a long message costs at most this many tokens before it, while the snapshots last.
enum { SNAPSHOT_INTERVAL = 256 };

Sequence *sequence_new(Job *job, int context, const PrefixHash *root) {
    Sequence *sequence = malloc(sizeof *sequence);
    if (!sequence)
        return NULL;
    const int room = context - job->prompt_length;
    *sequence = (Sequence){.job = job,
                           .max_tokens = job->options.max_tokens < 0 ? room : MIN(job->options.max_tokens, room),
                           .result.prompt_tokens = job->prompt_length,
                           .whole = {0, job->prompt_length},
                           .submitted = clock_seconds()};
    BlockTable *table = &sequence->lease.table;
    if (!block_table_init(table, job->prompt_length + sequence->max_tokens, root, &job->scope)) {
        block_table_free(table);
        free(sequence);
        return NULL;
    }
    memcpy(table->tokens, job->prompt, sizeof *job->prompt * job->prompt_length);
    table->length = job->prompt_length;
    table->indivisible = job->indivisible;
    table->indivisible_count = job->indivisible_count;
    lease_rewind(&sequence->lease);
    return sequence;
}

void sequence_finish(Sequence *sequence, FinishReason reason) {
    const double now = clock_seconds();
    const double started = sequence->started ? sequence->started : now;
    const double replied = sequence->replied ? sequence->replied : now;
    JobResult *result = &sequence->result;
    result->reason = reason;
    result->queue_seconds = started - sequence->submitted;
    result->prompt_seconds = replied - started;
    sequence->job->hook->finish(sequence->job, result);
    block_table_free(&sequence->lease.table);
    free(sequence);
}

// Templates rewrite the assistant's turn once it is history. A raw prompt's last token may merge with what follows.
int sequence_tip(const Sequence *sequence) {
    const Job *job = sequence->job;
    return job->turn_count ? job->turns[job->turn_count - 1] : job->prompt_length - 1;
}

bool sequence_recomputes(const Sequence *sequence) {
    const Job *job = sequence->job;
    return job->options.recomputes || (job->pooling && job->pooling != POOLING_LAST);
}

static int compare_ints(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

Mark sequence_mark(const Sequence *sequence, int length) {
    const Job *job = sequence->job;
    if (block_table_part_at(&sequence->lease.table, length))
        return MARK_NONE;
    if (length == sequence_tip(sequence) || length == sequence->snapshot_hint)
        return MARK_TIP;
    if (length == sequence->fork || length == sequence->awaited)
        return MARK_FORK;
    if (job->turn_count && bsearch(&length, job->turns, (size_t)job->turn_count, sizeof length, compare_ints))
        return MARK_MESSAGE;
    return length < job->prompt_length && length % SNAPSHOT_INTERVAL == 0 ? MARK_INTERVAL : MARK_NONE;
}

static bool add_logprobs(const Job *job, Outputs *outputs, int output_row, Draw *draw, Error *err) {
    const TopLogits *top = &outputs->top_logits[output_row];
    draw->best_count = MIN(job->options.top_logprobs, top->count);
    for (int i = 0; i < draw->best_count; i++)
        draw->best[i] = (Candidate){top->best[i].score - top->log_total, top->best[i].token};
    for (int i = 0; i < top->count; i++)
        if (top->best[i].token == draw->chosen.token) {
            draw->chosen.score = top->best[i].score - top->log_total;
            return true;
        }
    const float *logits = outputs->logits(outputs, output_row, err);
    if (logits)
        draw->chosen.score = logits[draw->chosen.token] - top->log_total;
    return logits;
}

static bool add_logits(Outputs *outputs, int output_row, Draw *draw, Error *err) {
    draw->logits = outputs->logits(outputs, output_row, err);
    return draw->logits;
}

static bool draw_token(const Sequence *sequence, Sampler *sampler, Outputs *outputs, int output_row,
                       const uint64_t *allowed, int32_t *token, Error *err) {
    const Job *job = sequence->job;
    const BlockTable *table = &sequence->lease.table;
    const Past past = {table->tokens, table->length, job->prompt_length};
    *token = sampler_draw_from_best(sampler, &job->options.sampling, &outputs->top_logits[output_row], job->token_limit,
                                    past, allowed);
    if (*token != DRAW_UNSETTLED)
        return true;
    const float *logits = outputs->logits(outputs, output_row, err);
    if (!logits)
        return false;
    *token = sampler_draw(sampler, &job->options.sampling, logits, job->token_limit, past, allowed);
    return *token != DRAW_NONE_ALLOWED || FAIL(err, ERROR_INVALID, "the request bans every token");
}

static bool choose_token(const Sequence *sequence, Sampler *sampler, Outputs *outputs, int output_row, Draw *draw,
                         Error *err) {
    Job *job = sequence->job;
    int32_t *token = &draw->chosen.token;
    const Steering steering = job->hook->steer ? job->hook->steer(job) : (Steering){0};
    if (!steering.forces && !draw_token(sequence, sampler, outputs, output_row, steering.allowed, token, err))
        return false;
    draw->is_forced = steering.forces || (steering.kept && !(steering.kept[*token / 64] >> *token % 64 & 1));
    if (draw->is_forced)
        *token = steering.forced;
    return true;
}

bool sequence_advance(Sequence *sequence, Sampler *sampler, Outputs *outputs, int output_row, FinishReason *reason) {
    Job *job = sequence->job;
    BlockTable *table = &sequence->lease.table;
    JobResult *result = &sequence->result;
    *reason = FINISH_LENGTH;
    if (sequence->max_tokens == 0)
        return false;
    Draw draw = {.fills_reply = result->reply_tokens + 1 == sequence->max_tokens};
    if (!choose_token(sequence, sampler, outputs, output_row, &draw, &result->error) ||
        (job->options.logprobs && !add_logprobs(job, outputs, output_row, &draw, &result->error)) ||
        (job->options.logits && !add_logits(outputs, output_row, &draw, &result->error))) {
        *reason = FINISH_ERROR;
        return false;
    }
    table->tokens[table->length++] = draw.chosen.token;
    if (result->reply_tokens++ == 0)
        sequence->replied = clock_seconds();
    else
        result->reply_seconds = clock_seconds() - sequence->replied;

    const Verdict verdict = job->hook->take(job, &draw);
    if (verdict == VERDICT_SNAPSHOT_HINT)
        sequence->snapshot_hint = table->length;
    if (verdict == VERDICT_STOP)
        *reason = FINISH_STOP;
    return verdict != VERDICT_STOP && result->reply_tokens < sequence->max_tokens;
}

static bool ends_prompt(const Job *job, const Span *span) {
    return span->first_position + span->row_count == job->prompt_length;
}

// The positions of a span whose hidden states go into its job's embedding.
static TokenRange pooled_positions(const Job *job, const Span *span) {
    const int start = job->pooling == POOLING_LAST ? job->prompt_length - 1 : 0;
    const int end = job->pooling == POOLING_FIRST ? 1 : job->pooling ? job->prompt_length : 0;
    return (TokenRange){MAX(start, span->first_position), MIN(end, span->first_position + span->row_count)};
}

bool sequence_pools(const Sequence *sequence, const Span *span) {
    const TokenRange pooled = pooled_positions(sequence->job, span);
    return pooled.start < pooled.end;
}

// A sum has the direction of the mean, so it is never divided by the count.
static bool normalise(float *vector, int dimensions, Error *err) {
    double squares = 0;
    for (int i = 0; i < dimensions; i++)
        squares += (double)vector[i] * vector[i];
    if (!isfinite(squares))
        return FAIL(err, ERROR_COMPUTE, "%s", NOT_FINITE_MESSAGE);
    const double scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (int i = 0; i < dimensions; i++)
        vector[i] = (float)(vector[i] * scale);
    return true;
}

bool sequence_pool(const Sequence *sequence, const Span *span, const Outputs *outputs, Error *err) {
    const Job *job = sequence->job;
    const TokenRange pooled = pooled_positions(job, span);
    float *restrict sum = job->embedding;
    const int dimensions = job->dimensions;
    if (job->pooling == POOLING_LAST || span->first_position == 0)
        memset(sum, 0, sizeof *sum * dimensions);
    for (int position = pooled.start; position < pooled.end; position++) {
        const float *hidden =
            outputs->hidden + (size_t)(span->first_row + position - span->first_position) * outputs->width;
        for (int i = 0; i < dimensions; i++)
            sum[i] += hidden[i];
    }
    return !ends_prompt(job, span) || normalise(sum, dimensions, err);
}
