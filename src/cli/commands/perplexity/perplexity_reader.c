// Runs a model over the chunks of a text.
#include <stdlib.h>

#include "base/sizes.h"
#include "cli/commands/perplexity/perplexity.h"
#include "cli/locate.h"

bool reader_open(Reader *reader, const char *model, const ConfigOverrides *overrides, Error *err) {
    Buffer path = {0};
    reader->checkpoint = locate_model(model, true, &path, err) ? checkpoint_open_with(path.data, overrides, err) : NULL;
    reader->tokenizer = reader->checkpoint ? checkpoint_tokenizer(reader->checkpoint, err) : NULL;
    buffer_free(&path);
    return reader->tokenizer;
}

bool reader_load(Reader *reader, const EngineOptions *options, int chunk_tokens, Error *err) {
    const int pages = DIVIDE_UP(chunk_tokens, PAGE_TOKENS);
    EngineOptions alone = *options;
    alone.context = chunk_tokens;
    alone.parallel = 1;
    reader->planned = true;
    if (!checkpoint_check_head(reader->checkpoint, err) ||
        !runner_plan(&reader->runner, reader->checkpoint, &alone, err))
        return false;
    // That bounds a step's output rows. Planning for so many sequences would also reserve pages and state for each.
    reader->runner.plan.parallel = PREDICTIONS_AT_ONCE;
    reader->pages = calloc(2 * (size_t)pages, sizeof *reader->pages);
    if (!reader->pages)
        return FAIL_MEMORY(err);
    for (int i = 0; i < pages; i++)
        reader->pages[i] = i;
    if (reader->runner.plan.window) {
        reader->window_pages = reader->pages + pages;
        runner_window_ring(&reader->runner, 0, 1, reader->window_pages);
    }
    return runner_load(&reader->runner, reader->checkpoint, err);
}

void reader_close(Reader *reader) {
    if (reader->planned)
        runner_close(&reader->runner);
    free(reader->pages);
    tokenizer_free(reader->tokenizer);
    checkpoint_close(reader->checkpoint);
}

// For a model that expects BOS, it takes the place of each chunk's first token.
static const float *run_rows(Reader *reader, const int32_t *chunk, int count, int output_rows, Error *err) {
    Step *step = reader->runner.step;
    const bool starts = reader->cursor.position == 0;
    step_clear(step);
    step_add_span(step, &reader->cursor, chunk + reader->cursor.position, count);
    if (starts && tokenizer_adds_bos(reader->tokenizer))
        step->rows[0].token = tokenizer_bos(reader->tokenizer);
    for (int row = count - output_rows; row < count; row++)
        step_add_output(step, row);
    return runner_step(&reader->runner, err);
}

const float *reader_predict(Reader *reader, const Corpus *corpus, int chunk, int first, int count, Error *err) {
    const int32_t *tokens = corpus->tokens.ids + (size_t)chunk * corpus->chunk_tokens;
    if (first == corpus_first_scored(corpus))
        reader->cursor = (Cursor){0, reader->pages, NO_STATE, .write_state = 0, .window_pages = reader->window_pages};
    while (reader->cursor.position < first)
        if (!run_rows(reader, tokens, MIN(DEFAULT_STEP_ROWS, first - reader->cursor.position), 0, err))
            return NULL;
    return run_rows(reader, tokens, count, count, err);
}
