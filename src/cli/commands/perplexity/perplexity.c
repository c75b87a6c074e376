// heron perplexity: how well a model predicts a text, and how far its predictions are from another model's.
#include "cli/commands/perplexity/perplexity.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/system_cores.h"
#include "chat/raw_text.h"
#include "cli/commands/commands.h"
#include "cli/flags/engine_flags.h"

enum { DEFAULT_CHUNK_TOKENS = 512, MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const char *model, *text, *reference, *logits;
    bool reads_logits;
    int chunk_tokens, chunks; // 0 or less if not given
    EngineOptions engine;
    ConfigOverrides overrides;
} Request;

typedef struct {
    Reader model, reference;
    Corpus corpus;
    File saved;
} Inputs;

// As in llama-perplexity, the newline that ends the file is dropped, and a control token's text stays text.
static bool tokenize(const Tokenizer *tokenizer, Slice text, TokenList *tokens, Error *err) {
    text.length -= text.length && text.data[text.length - 1] == '\n';
    const RawText plain = {&(PromptPart){text, NO_TOKEN}, .count = 1, .control_is_plain = true};
    return raw_text_encode(tokenizer, plain, tokens, err);
}

static bool read_text(const Request *request, const Reader *model, Corpus *corpus, Error *err) {
    Buffer text = {0};
    const bool ok =
        file_read_text(request->text, MAX_TEXT_BYTES, &text, err) &&
        (tokenize(model->tokenizer, slice_of_buffer(&text), &corpus->tokens, err) || FAIL_IN(err, "%s", request->text));
    buffer_free(&text);
    if (!ok)
        return false;
    const ModelConfig *config = &model->checkpoint->config;
    corpus->vocabulary = config->vocabulary;
    corpus->chunk_tokens = request->chunk_tokens ? request->chunk_tokens : DEFAULT_CHUNK_TOKENS;
    corpus->chunks = (int)(corpus->tokens.count / (size_t)corpus->chunk_tokens);
    if (!corpus->chunks)
        return FAIL(err, ERROR_INVALID,
                    "%s has %zu tokens, and a chunk takes %d; give more text or a smaller --ctx-size", request->text,
                    corpus->tokens.count, corpus->chunk_tokens);
    if (request->chunks > 0)
        corpus->chunks = MIN(corpus->chunks, request->chunks);
    corpus->tokens.count = (size_t)corpus->chunks * (size_t)corpus->chunk_tokens;
    return true;
}

static bool read_saved(const Request *request, Inputs *inputs, Error *err) {
    const Corpus *corpus = &inputs->corpus;
    const Checkpoint *model = inputs->model.checkpoint;
    if (!saved_open(&inputs->saved, request->logits, &inputs->corpus, err))
        return false;
    if (corpus->vocabulary != model->config.vocabulary)
        return FAIL(err, ERROR_INVALID, "%s has a vocabulary of %d, but %s has %d", request->logits, corpus->vocabulary,
                    model->name, model->config.vocabulary);
    return !request->chunk_tokens || request->chunk_tokens == corpus->chunk_tokens ||
           FAIL(err, ERROR_INVALID, "%s has chunks of %d tokens, not %d", request->logits, corpus->chunk_tokens,
                request->chunk_tokens);
}

static bool check_same_tokens(const Reader *model, const Reader *reference, Error *err) {
    const int vocabulary = model->checkpoint->config.vocabulary;
    bool same = vocabulary == reference->checkpoint->config.vocabulary;
    for (int id = 0; same && id < vocabulary; id++) {
        const Slice own = tokenizer_bytes(model->tokenizer, id), other = tokenizer_bytes(reference->tokenizer, id);
        same = !own.length || !other.length ||
               (own.length == other.length && memcmp(own.data, other.data, own.length) == 0);
    }
    return same || FAIL(err, ERROR_INVALID, "%s and %s have different vocabularies", model->checkpoint->name,
                        reference->checkpoint->name);
}

// The reference runs as it is stored, so that --quant and the cache's types can be measured too.
static bool open_inputs(const Request *request, Inputs *inputs, Error *err) {
    ConfigOverrides stored = request->overrides;
    stored.mix = NULL;
    stored.key_type = stored.value_type = KV_F16;
    return reader_open(&inputs->model, request->model, &request->overrides, err) &&
           (request->reads_logits ? read_saved(request, inputs, err)
                                  : read_text(request, &inputs->model, &inputs->corpus, err)) &&
           (!request->reference || (reader_open(&inputs->reference, request->reference, &stored, err) &&
                                    check_same_tokens(&inputs->model, &inputs->reference, err)));
}

static double mean_of(Tally tally, int64_t count) {
    return tally.sum / (double)count;
}

static double standard_error(Tally tally, int64_t count) {
    const double mean = mean_of(tally, count), variance = tally.squares / (double)count - mean * mean;
    return count > 1 && variance > 0 ? sqrt(variance / (double)(count - 1)) : 0;
}

static void print_perplexity(const char *label, Tally surprise, int64_t count) {
    const double perplexity = exp(mean_of(surprise, count));
    printf("%-22s%.4f +/- %.4f\n", label, perplexity, perplexity * standard_error(surprise, count));
}

static void print_scores(const Scoring *scoring, const PerplexityScores *scores) {
    printf("%-22s%" PRId64 "\n", "tokens scored", scores->count);
    print_perplexity("perplexity", scores->surprise, scores->count);
    if (scoring->reference)
        print_perplexity("reference perplexity", scores->reference_surprise, scores->count);
    if (!scoring->reference && !scoring->saved)
        return;
    printf("%-22s%.6f +/- %.6f\n", "KL divergence", mean_of(scores->divergence, scores->count),
           standard_error(scores->divergence, scores->count));
    printf("%-22s%.2f%%\n", "same best token", 100 * (double)scores->same_best / (double)scores->count);
}

static bool score_corpus(const Request *request, Scoring scoring, Error *err) {
    const Corpus *corpus = scoring.corpus;
    const int chunks = request->chunks > 0 ? MIN(request->chunks, corpus->chunks) : corpus->chunks;
    const int threads = request->engine.threads > 0 ? request->engine.threads : usable_core_count();
    if (!reader_load(scoring.model, &request->engine, corpus->chunk_tokens, err) ||
        (scoring.reference && !reader_load(scoring.reference, &request->engine, corpus->chunk_tokens, err)))
        return false;
    PerplexityScores scores = {0};
    scoring.pool = pool_new(MIN(threads, PREDICTIONS_AT_ONCE), err);
    bool ok = scoring.pool;
    for (int chunk = 0; ok && chunk < chunks; chunk++) {
        ok = score_chunk(&scoring, chunk, &scores, err);
        if (ok)
            fprintf(stderr, "chunk %d of %d: perplexity %.4f\n", chunk + 1, chunks,
                    exp(mean_of(scores.surprise, scores.count)));
    }
    pool_free(scoring.pool);
    if (ok)
        print_scores(&scoring, &scores);
    return ok;
}

static bool measure(const Request *request, Inputs *inputs, Error *err) {
    Scoring scoring = {&inputs->corpus, &inputs->model, request->reference ? &inputs->reference : NULL,
                       .saved = request->reads_logits ? &inputs->saved : NULL};
    if (!request->logits || request->reads_logits)
        return score_corpus(request, scoring, err);
    NewFile saving;
    prepare_for_writing();
    if (!saved_create(&saving, request->logits, &inputs->corpus, err))
        return false;
    scoring.saving = &saving;
    const bool ok = score_corpus(request, scoring, err) && new_file_publish(&saving, err);
    new_file_close(&saving);
    return ok;
}

static bool check_request(const Request *request, Error *err) {
    if (!request->model)
        return FAIL(err, ERROR_INVALID, "no MODEL given; see 'heron perplexity --help'");
    if (!request->reads_logits)
        return request->text || FAIL(err, ERROR_INVALID, "give the text with -f FILE; see 'heron perplexity --help'");
    if (request->reference)
        return FAIL(err, ERROR_INVALID, "--reference and --kl-divergence each give a reference; choose one");
    return request->logits || FAIL(err, ERROR_INVALID, "--kl-divergence needs --kl-divergence-base FILE");
}

bool command_perplexity(int argc, char **argv, Error *err) {
    Request request = {0};
    const Flag flags[] = {
        {"-m, --model", "MODEL", "another way to give MODEL", FLAG_TEXT, .value = &request.model},
        {"-f, --file", "FILE", "the text, in UTF-8", FLAG_TEXT, .value = &request.text},
        {"-c, --ctx-size", "N", "tokens in a chunk (default: 512)", FLAG_INT, &request.chunk_tokens, 3, MAX_CONTEXT,
         NULL},
        {"--chunks", "N", "score no more than this many (default: all)", FLAG_INT, &request.chunks, -1, INT_MAX, NULL},
        {"--reference", "MODEL", "also run this model, and give the KL divergence from it", FLAG_TEXT,
         .value = &request.reference},
        {"--kl-divergence-base", "FILE", "save MODEL's logits there, as a reference for later runs", FLAG_TEXT,
         .value = &request.logits},
        {"--kl-divergence", NULL, "read that file instead, for the text and the reference", FLAG_SWITCH,
         .value = &request.reads_logits},
        DEVICE_FLAGS(request.engine),
        OVERRIDE_FLAGS(request.overrides),
        {0},
    };
    const Command command = {
        .name = "perplexity",
        .operands = "MODEL -f TEXT",
        .description =
            "Measures how well a model predicts a text, as llama-perplexity does: the text is cut into chunks, and\n"
            "the second half of each is scored. With a reference, such as the unquantised model, it also measures\n"
            "how far the predictions are from that model's.",
        .examples = "  heron perplexity model-Q4_K_M.gguf -f wiki.test.raw\n"
                    "  heron perplexity model-Q4_K_M.gguf -f wiki.test.raw --chunks 20 --reference model-BF16.gguf",
        .flags = flags,
        .max_operands = 1,
    };
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&command, argc, argv, operands, err))
        return false;
    if (request.model && operands[0])
        return FAIL(err, ERROR_INVALID, "MODEL is given twice, as '%s' and '%s'", request.model, operands[0]);
    request.model = request.model ? request.model : operands[0];
    engine_options_from_environment(&request.engine);
    Inputs inputs = {0};
    const bool ok =
        check_request(&request, err) && open_inputs(&request, &inputs, err) && measure(&request, &inputs, err);
    reader_close(&inputs.model);
    reader_close(&inputs.reference);
    free(inputs.corpus.tokens.ids);
    file_close(&inputs.saved);
    return ok;
}
