// After the header come the tokens, and a record for each prediction: two floats, and an even number of 16-bit codes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "cli/commands/perplexity/perplexity.h"

#define MAGIC "_logits_"

static const float KEPT_NATS = 16;

typedef struct {
    char magic[8];
    int32_t chunk_tokens, vocabulary, chunks;
} Header;

typedef struct {
    float step, least;
    uint16_t codes[];
} Record;

static size_t record_bytes(const Corpus *corpus) {
    return sizeof(Record) + ROUND_UP((size_t)corpus->vocabulary, 2) * sizeof(uint16_t);
}

static uint64_t record_offset(const Corpus *corpus, int64_t index) {
    return sizeof(Header) + corpus->tokens.count * sizeof(int32_t) + (uint64_t)index * record_bytes(corpus);
}

static uint64_t file_bytes(const Corpus *corpus) {
    return record_offset(corpus, (int64_t)corpus->chunks * corpus_scored(corpus));
}

bool saved_create(NewFile *file, const char *path, const Corpus *corpus, Error *err) {
    Header header = {.chunk_tokens = corpus->chunk_tokens, corpus->vocabulary, corpus->chunks};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    if (!new_file_create(file, path, file_bytes(corpus), err))
        return false;
    if (new_file_write_at(file, 0, &header, sizeof header, err) &&
        new_file_write_at(file, sizeof header, corpus->tokens.ids, corpus->tokens.count * sizeof(int32_t), err))
        return true;
    new_file_close(file);
    return false;
}

bool saved_write(const NewFile *file, const Corpus *corpus, int64_t index, const float *logits, double log_total,
                 Error *err) {
    Record *record = calloc(1, record_bytes(corpus));
    if (!record)
        return FAIL_MEMORY(err);
    float least = logits[0], most = logits[0];
    for (int i = 1; i < corpus->vocabulary; i++) {
        least = MIN(least, logits[i]);
        most = MAX(most, logits[i]);
    }
    least = MAX(least, most - KEPT_NATS);
    record->step = (most - least) / UINT16_MAX;
    record->least = (float)(least - log_total);
    for (int i = 0; record->step > 0 && i < corpus->vocabulary; i++)
        record->codes[i] = (uint16_t)MIN(MAX(logits[i] - least, 0) / record->step + 0.5f, UINT16_MAX);
    const bool ok = new_file_write_at(file, record_offset(corpus, index), record, record_bytes(corpus), err);
    free(record);
    return ok;
}

bool saved_open(File *file, const char *path, Corpus *corpus, Error *err) {
    Header header = {0};
    if (!file_open(file, path, err) || !file_read_at(file, 0, &header, MIN(sizeof header, file->size), err))
        return false;
    const uint64_t count = (uint64_t)header.chunks * (uint64_t)header.chunk_tokens;
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0 || header.chunks < 1 || header.chunk_tokens < 3 ||
        header.chunk_tokens > MAX_CONTEXT || header.vocabulary < 1 || header.vocabulary > MAX_VOCABULARY ||
        count > INT32_MAX)
        return FAIL(err, ERROR_BAD_FILE, "%s does not hold saved logits", path);
    *corpus = (Corpus){{.count = count}, header.chunks, header.chunk_tokens, header.vocabulary};
    if (file->size < file_bytes(corpus))
        return FAIL(err, ERROR_BAD_FILE, "%s is truncated", path);
    int32_t *ids = corpus->tokens.ids = calloc(count, sizeof *ids);
    if (!(ids ? file_read_at(file, sizeof header, ids, count * sizeof *ids, err) : FAIL_MEMORY(err)))
        return false;
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= header.vocabulary)
            return FAIL(err, ERROR_BAD_FILE, "%s holds the token %d, which is outside its vocabulary", path, ids[i]);
    return true;
}

bool saved_read(const File *file, const Corpus *corpus, int64_t index, float *log_probabilities, Error *err) {
    Record *record = malloc(record_bytes(corpus));
    if (!record)
        return FAIL_MEMORY(err);
    const bool ok = file_read_at(file, record_offset(corpus, index), record, record_bytes(corpus), err) &&
                    (isfinite(record->least + record->step) ||
                     FAIL(err, ERROR_BAD_FILE, "%s holds logits that are not finite", file->path));
    for (int i = 0; ok && i < corpus->vocabulary; i++)
        log_probabilities[i] = record->least + record->step * (float)record->codes[i];
    free(record);
    return ok;
}
