// The parts of heron perplexity.
#pragma once

#include "base/file.h"
#include "base/new_file.h"
#include "base/pool.h"
#include "engine/runner.h"
#include "text/tokenizer.h"

// A text in chunks, each read from a fresh start. The predictions within a chunk's second half are scored.
typedef struct {
    TokenList tokens;
    int chunks, chunk_tokens;
    int vocabulary;
} Corpus;

static inline int corpus_first_scored(const Corpus *corpus) {
    return corpus->chunk_tokens / 2;
}

// The last token has nothing to predict.
static inline int corpus_scored(const Corpus *corpus) {
    return corpus->chunk_tokens - 1 - corpus_first_scored(corpus);
}

enum { PREDICTIONS_AT_ONCE = 64 };

// A model that reads chunks.
typedef struct {
    Checkpoint *checkpoint;
    Tokenizer *tokenizer;
    Runner runner;
    bool planned;
    int32_t *pages, *window_pages; // in one allocation
    Cursor cursor;
} Reader;

// Reads no weights yet. Close the reader, which starts zeroed, whatever the result.
bool reader_open(Reader *reader, const char *model, const ConfigOverrides *overrides, Error *err);
bool reader_load(Reader *reader, const EngineOptions *options, int chunk_tokens, Error *err);
void reader_close(Reader *reader);

// The logits at `count` positions of a chunk, valid until the next call. Calls go through a chunk in order.
const float *reader_predict(Reader *reader, const Corpus *corpus, int chunk, int first, int count, Error *err);

// The file of llama-perplexity's --kl-divergence-base: a corpus, and a model's log-probabilities for every prediction.
// They take 16 bits each, down to 16 nats below the best. `index` counts predictions over all chunks.
bool saved_create(NewFile *file, const char *path, const Corpus *corpus, Error *err);
bool saved_write(const NewFile *file, const Corpus *corpus, int64_t index, const float *logits, double log_total,
                 Error *err);
bool saved_open(File *file, const char *path, Corpus *corpus, Error *err);
bool saved_read(const File *file, const Corpus *corpus, int64_t index, float *log_probabilities, Error *err);

// Of a quantity with one value for each prediction.
typedef struct {
    double sum, squares;
} Tally;

typedef struct {
    int64_t count, same_best;
    Tally surprise, reference_surprise, divergence; // in nats
} PerplexityScores;

// At most one of `reference` and `saved` is set.
typedef struct {
    const Corpus *corpus;
    Reader *model, *reference;
    const File *saved;
    const NewFile *saving;
    Pool *pool;
} Scoring;

bool score_chunk(const Scoring *scoring, int chunk, PerplexityScores *scores, Error *err);
