// Scores a model's predictions against the text, and against a reference's.
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "cli/commands/perplexity/perplexity.h"

// Less likely tokens add nothing to a divergence, since saved logits do not tell them apart.
static const double LEAST_LOG_PROBABILITY = -16;

typedef struct {
    const float *logits;
    double log_total; // of their exponentials
    int best;
} Prediction;

typedef struct {
    double surprise, reference_surprise, divergence;
    bool same_best;
} Score;

typedef struct {
    const Scoring *scoring;
    const float *logits, *reference_logits; // [predictions, vocabulary]
    const int32_t *answers;
    int64_t first_index;
    Score scores[PREDICTIONS_AT_ONCE];
    atomic_bool failed;
    Error *err; // the first failure's
} Batch;

static int best_of(const float *logits, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        if (logits[i] > logits[best])
            best = i;
    return best;
}

static bool predict(const Reader *reader, const float *logits, int count, Prediction *out, Error *err) {
    const int best = best_of(logits, count);
    double total = 0;
    for (int i = 0; i < count; i++)
        total += expf(logits[i] - logits[best]);
    *out = (Prediction){logits, logits[best] + log(total), best};
    return isfinite(out->log_total) ||
           FAIL(err, ERROR_COMPUTE, "%s gives logits that are not finite", reader->checkpoint->name);
}

static void compare(const Prediction *own, const Prediction *reference, int count, int answer, Score *score) {
    score->reference_surprise = reference->log_total - reference->logits[answer];
    score->same_best = own->best == reference->best;
    for (int i = 0; i < count; i++) {
        const double expected = reference->logits[i] - reference->log_total;
        if (expected > LEAST_LOG_PROBABILITY)
            score->divergence += exp(expected) * (expected - (own->logits[i] - own->log_total));
    }
}

static bool score_row(Batch *batch, int row, Error *err) {
    const Scoring *scoring = batch->scoring;
    const int count = scoring->corpus->vocabulary, answer = batch->answers[row];
    const int64_t index = batch->first_index + row;
    Prediction own, reference;
    if (!predict(scoring->model, batch->logits + (size_t)row * count, count, &own, err))
        return false;
    batch->scores[row].surprise = own.log_total - own.logits[answer];
    if (scoring->reference) {
        if (!predict(scoring->reference, batch->reference_logits + (size_t)row * count, count, &reference, err))
            return false;
        compare(&own, &reference, count, answer, &batch->scores[row]);
    } else if (scoring->saved) {
        float *saved = calloc((size_t)count, sizeof *saved);
        const bool ok = saved ? saved_read(scoring->saved, scoring->corpus, index, saved, err) : FAIL_MEMORY(err);
        if (ok)
            compare(&own, &(Prediction){saved, 0, best_of(saved, count)}, count, answer, &batch->scores[row]);
        free(saved);
        return ok;
    }
    return !scoring->saving || saved_write(scoring->saving, scoring->corpus, index, own.logits, own.log_total, err);
}

static void score_task(void *context, int row, int thread) {
    (void)thread;
    Batch *batch = context;
    Error err;
    if (!score_row(batch, row, &err) && !atomic_exchange(&batch->failed, true))
        *batch->err = err;
}

static void tally(Tally *tally, double value) {
    tally->sum += value;
    tally->squares += value * value;
}

bool score_chunk(const Scoring *scoring, int chunk, PerplexityScores *scores, Error *err) {
    const Corpus *corpus = scoring->corpus;
    const int scored = corpus_scored(corpus);
    for (int done = 0; done < scored; done += PREDICTIONS_AT_ONCE) {
        const int first = corpus_first_scored(corpus) + done, count = MIN(PREDICTIONS_AT_ONCE, scored - done);
        Batch batch = {scoring, reader_predict(scoring->model, corpus, chunk, first, count, err),
                       .answers = corpus->tokens.ids + (size_t)chunk * corpus->chunk_tokens + first + 1,
                       .first_index = (int64_t)chunk * scored + done, .err = err};
        if (batch.logits && scoring->reference)
            batch.reference_logits = reader_predict(scoring->reference, corpus, chunk, first, count, err);
        if (!batch.logits || (scoring->reference && !batch.reference_logits))
            return false;
        pool_run(scoring->pool, count, score_task, &batch);
        if (batch.failed)
            return false;
        for (const Score *score = batch.scores; score < batch.scores + count; score++) {
            scores->count++;
            scores->same_best += score->same_best;
            tally(&scores->surprise, score->surprise);
            tally(&scores->reference_surprise, score->reference_surprise);
            tally(&scores->divergence, score->divergence);
        }
    }
    return true;
}
