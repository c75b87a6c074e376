#include <stdlib.h>
#include <string.h>

#include "cli/flags/engine_flags.h"
#include "support/rounds.h"

bool rounds_open(Rounds *rounds, int argc, char **argv, Error *err) {
    EngineOptions options = {ROUNDS_CONTEXT, .parallel = 1, .speculation = {SPECULATE_AUTO, .max_drafts = 7}};
    ConfigOverrides overrides = {0};
    const char *operands[MAX_OPERANDS];
    const Flag flags[] = {ENGINE_FLAGS(options, overrides), {0}};
    *rounds = (Rounds){0};
    engine_options_from_environment(&options);
    if (!args_parse(&(Command){argv[0], "MODEL", "Runs scripted rounds of drafts.", "", flags, .max_operands = 1}, argc,
                    argv, operands, err))
        return false;
    if (!operands[0])
        return FAIL(err, ERROR_INVALID, "MODEL is missing");
    Checkpoint *checkpoint = rounds->checkpoint = checkpoint_open_with(operands[0], &overrides, err);
    Runner *runner = &rounds->runner;
    if (!checkpoint || !speculation_open_drafter(checkpoint, operands[0], &options.speculation, err))
        return false;
    if (!checkpoint->drafter)
        return FAIL(err, ERROR_INVALID, "there is no drafter");
    if (!runner_plan(runner, checkpoint, &options, err) || !runner_load(runner, checkpoint, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(rounds->pages); i++)
        rounds->pages[i] = (int32_t)(COUNT_OF(rounds->pages) - i);
    rounds->drafter = model_drafter(runner->model, checkpoint->drafter, runner->step, sampler_new(runner->vocabulary));
    return rounds->drafter.sampler || FAIL_MEMORY(err);
}

void rounds_close(Rounds *rounds) {
    free(rounds->drafter.sampler);
    runner_close(&rounds->runner);
    checkpoint_close(rounds->checkpoint);
}

bool rounds_prefill(Rounds *rounds, int length, Error *err) {
    enum { ROWS = 100 };
    Cursor *cursor = &rounds->cursor;
    bool ok = true;
    for (*cursor = (Cursor){0, rounds->pages, NO_STATE, .write_state = 1}; ok && cursor->position < length;) {
        step_clear(rounds->runner.step);
        step_add_span(rounds->runner.step, cursor, rounds->tokens + cursor->position,
                      MIN(ROWS, length - cursor->position));
        ok = runner_step(&rounds->runner, err);
    }
    return ok;
}

int rounds_draft(Rounds *rounds, int count, int32_t *drafts) {
    int32_t tokens[ROUNDS_CONTEXT + MAX_DRAFTS];
    const int length = rounds->cursor.position + 1;
    memcpy(tokens, rounds->tokens, sizeof *tokens * length);
    Proposal proposal = {{tokens, length, length},  tokens + length, &(Sampling){0},
                         rounds->runner.vocabulary, rounds->cursor,  .wanted = count};
    if (count)
        rounds->drafter.drafter.draft(&rounds->drafter.drafter, &proposal, 1);
    memcpy(drafts, proposal.drafts, sizeof *drafts * proposal.count);
    return proposal.count;
}

bool rounds_verify(Rounds *rounds, int count, int accepted, Error *err) {
    Step *step = rounds->runner.step;
    int32_t tokens[1 + MAX_DRAFTS];
    for (int i = 0; i <= count; i++)
        tokens[i] = (rounds->tokens[rounds->cursor.position + i] + (i > accepted)) % rounds->runner.vocabulary;
    step_clear(step);
    step_add_span(step, &rounds->cursor, tokens, 1 + count);
    step_mark_drafts(step, &rounds->cursor, count);
    for (int row = 0; row <= count; row++)
        step_add_output(step, row);
    const bool ran = runner_step_top_k(&rounds->runner, rounds->runner.vocabulary, false, false, err);
    cursor_accept(&rounds->cursor, accepted);
    return ran;
}
