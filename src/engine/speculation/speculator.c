#include "engine/speculation/speculator.h"

#include <string.h>

static bool find_journal(const SpeculationSettings *settings, Cursor *cursor, uint64_t *busy_journals) {
    for (int journal = 0; !cursor->replay && journal < settings->sequences; journal++)
        if (!(*busy_journals >> journal & 1)) {
            *busy_journals |= 1ULL << journal;
            cursor->journal = journal;
            return true;
        }
    return cursor->replay;
}

static Offer make_offer(const SpeculationSettings *settings, Sequence *sequence, uint64_t *busy_journals) {
    const BlockTable *table = &sequence->lease.table;
    const int room = sequence->max_tokens - sequence->result.reply_tokens - 1;
    if (settings->lookup_drafts)
        sequence->drafts.lookup = lookup_continuation(table->tokens, table->length);
    return (Offer){.room = room > 0 && find_journal(settings, &sequence->lease.cursor, busy_journals) ? room : 0,
                   .match = sequence->drafts.lookup.match};
}

static Proposal proposal_of(const Sequence *sequence) {
    const Job *job = sequence->job;
    const BlockTable *table = &sequence->lease.table;
    return (Proposal){{table->tokens, table->length, job->prompt_length},
                      table->tokens + table->length,
                      &job->options.sampling,
                      job->token_limit,
                      sequence->lease.cursor,
                      .wanted = sequence->drafts.count};
}

static void run_drafter(Speculator *speculator, Sequence *const *replying, int count) {
    Proposal proposals[MAX_STEP_SPANS];
    Sequence *owners[MAX_STEP_SPANS];
    int proposed = 0;
    for (int wanted = speculator->pacer.settings.model_drafts; wanted > 0; wanted--)
        for (int i = 0; i < count; i++)
            if (replying[i]->drafts.count == wanted && !replying[i]->drafts.looked_up) {
                owners[proposed] = replying[i];
                proposals[proposed++] = proposal_of(replying[i]);
                draft_blocks_swap(&replying[i]->drafts.blocks, &replying[i]->lease.table);
            }
    if (!proposed)
        return;
    speculator->longest = proposals[0].wanted;
    speculator->drafter->draft(speculator->drafter, proposals, proposed);
    for (int i = 0; i < proposed; i++) {
        Drafts *drafts = &owners[i]->drafts;
        draft_blocks_swap(&drafts->blocks, &owners[i]->lease.table);
        drafts->count = proposals[i].count;
        memcpy(drafts->tokens, proposals[i].drafts, sizeof *drafts->tokens * drafts->count);
    }
}

// Drafts take only pages that nobody needs.
static void take_offer(Cache *cache, Sequence *sequence, Offer offer) {
    Drafts *drafts = &sequence->drafts;
    BlockTable *table = &sequence->lease.table;
    const bool anchor_is_new = sequence->first_new_position < table->length;
    const int end = table->length + offer.wanted;
    if (!offer.wanted || cache_extend_window(cache, table, end) < end ||
        !tree_take_draft_blocks(&cache->tree, table, anchor_is_new, end, &drafts->blocks))
        return;
    sequence->first_new_position = table->length - 1;
    drafts->asked = drafts->count = offer.wanted;
    drafts->looked_up = offer.looks_up;
    memcpy(drafts->tokens, drafts->lookup.tokens, sizeof drafts->tokens);
}

void speculator_draft(Speculator *speculator, Cache *cache, const StepOutline *step) {
    const SpeculationSettings *settings = &speculator->pacer.settings;
    if (!settings->rows)
        return;
    Sequence *const *replying = step->replying;
    const int count = step->replying_count, rows = step->rows;
    uint64_t busy_journals = step->busy_journals;
    Offer offers[MAX_STEP_SPANS];
    for (int i = 0; i < count; i++)
        offers[i] = make_offer(settings, replying[i], &busy_journals);
    pacer_choose(&speculator->pacer, offers, count, MIN(settings->rows, step->spare_rows));
    for (int i = 0; i < count; i++)
        take_offer(cache, replying[i], offers[i]);

    const double start = speculator->clock();
    speculator->longest = 0;
    run_drafter(speculator, replying, count);
    speculator->started = speculator->clock();
    speculator->drafting_seconds = speculator->started - start;
    speculator->timed_rows = rows == count ? rows : 0;
    for (int i = 0; rows == count && i < count; i++)
        speculator->timed_rows += replying[i]->drafts.count;
}

void speculator_note_step(Speculator *speculator) {
    if (speculator->pacer.settings.rows)
        pacer_note_step(&speculator->pacer, speculator->timed_rows, speculator->clock() - speculator->started,
                        speculator->longest, speculator->drafting_seconds);
}

// A lookup is judged even when it was not used, so it needs no trials. A drafter that gave nothing was wrong.
void speculator_note_tokens(Speculator *speculator, const Sequence *sequence, int drawn) {
    const Drafts *drafts = &sequence->drafts;
    const int32_t *tokens = sequence->lease.table.tokens + sequence->lease.table.length - drawn;
    bool right = drafts->lookup.match;
    for (int i = 0; right && i < MIN(drawn, MAX_DRAFTS); i++) {
        right = tokens[i] == drafts->lookup.tokens[i];
        pacer_note_lookup(&speculator->pacer, drafts->lookup.match, i, right);
    }
    for (int i = 0; !drafts->looked_up && i < MIN(drawn, drafts->asked); i++)
        pacer_note_draft(&speculator->pacer, i, i < drafts->count && tokens[i] == drafts->tokens[i]);
}
