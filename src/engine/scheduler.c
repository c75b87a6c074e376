#include "engine/scheduler.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

enum {
    RESTORE_BYTES = 128
        << 20, // brought back from the offload tiers before each step, so that other streams go on meanwhile
    MIN_AWAITED_TOKENS = 64, // for fewer, it is quicker to read them too than to wait for another sequence to
    QUEUE_LOOKAHEAD = 64,    // waiting sequences that are looked at in each step
    STEPS_RESERVED_AHEAD = 16,
};

void scheduler_init(Scheduler *scheduler) {
    TAILQ_INIT(&scheduler->waiting);
    TAILQ_INIT(&scheduler->running);
}

static int *count_of(Scheduler *scheduler, const Sequences *list) {
    return list == &scheduler->running ? &scheduler->stats.running : &scheduler->stats.waiting;
}

static void join(Scheduler *scheduler, Sequences *list, Sequence *sequence) {
    Sequence *older = TAILQ_LAST(list, Sequences);
    while (older && older->arrival > sequence->arrival)
        older = TAILQ_PREV(older, Sequences, link);
    if (older)
        TAILQ_INSERT_AFTER(list, older, sequence, link);
    else
        TAILQ_INSERT_HEAD(list, sequence, link);
    ++*count_of(scheduler, list);
    if (list == &scheduler->running) {
        JobProgress *progress = &sequence->job->progress;
        progress->slot = __builtin_ctzll(~scheduler->slots);
        progress->running = true;
        scheduler->slots |= 1ull << progress->slot;
    }
}

static void leave(Scheduler *scheduler, Sequences *list, Sequence *sequence) {
    TAILQ_REMOVE(list, sequence, link);
    --*count_of(scheduler, list);
    if (atomic_exchange(&sequence->job->progress.running, false))
        scheduler->slots &= ~(1ull << sequence->job->progress.slot);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
    sequence->arrival = scheduler->arrivals++;
    if (scheduler->encodes) {
        sequence->lease.table.indivisible = &sequence->whole;
        sequence->lease.table.indivisible_count = 1;
    }
    join(scheduler, &scheduler->waiting, sequence);
}

static void finish(Scheduler *scheduler, Sequences *list, Sequence *sequence, FinishReason reason) {
    leave(scheduler, list, sequence);
    cache_release(scheduler->cache, &sequence->lease);
    sequence_finish(sequence, reason);
}

static void end_cancelled(Scheduler *scheduler, Sequences *list, bool all) {
    for (Sequence *sequence = TAILQ_FIRST(list), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        if (all || sequence->job->cancelled)
            finish(scheduler, list, sequence, FINISH_CANCELLED);
    }
}

void scheduler_cancel_all(Scheduler *scheduler) {
    end_cancelled(scheduler, &scheduler->running, true);
    end_cancelled(scheduler, &scheduler->waiting, true);
}

// Whether a running sequence is about to compute a good part of this one's prompt. If so it is asked to stop, and to
// keep its state, where the two part.
static bool awaits_another(Scheduler *scheduler, Sequence *sequence) {
    BlockTable *table = &sequence->lease.table;
    Sequence *leader = NULL, *other;
    int fork = 0;
    TAILQ_FOREACH (other, &scheduler->running, link) {
        const BlockTable *theirs = &other->lease.table;
        if (other->result.reply_tokens || !hash_equals(block_table_scope(table), block_table_scope(theirs)))
            continue;
        const int shared = block_table_boundary(
            table, tokens_shared(table->tokens, theirs->tokens, MIN(table->length - 1, theirs->length)));
        if (shared > MAX(fork, other->lease.cursor.position)) {
            fork = shared;
            leader = other;
        }
    }
    if (fork < MIN_AWAITED_TOKENS)
        return false;
    const int cached = cache_match(scheduler->cache, table).length;
    cache_release(scheduler->cache, &sequence->lease);
    if (fork - cached < MIN_AWAITED_TOKENS && sequence->fork != fork) // once it has waited, it waits to the end
        return false;
    sequence->fork = fork;
    leader->awaited = leader->awaited ? MIN(leader->awaited, fork) : fork;
    return true;
}

// The pages that a table lacks for its tokens so far and the next, with a copy of a page that it holds only part of.
static int pages_wanted(const BlockTable *table) {
    return DIVIDE_UP(table->length + 1, PAGE_TOKENS) - table->held / PAGE_TOKENS;
}

// The window pages that a table lacks for its widest window, and for the page that it is about to move into.
static int window_pages_wanted(const WindowPool *pool, const BlockTable *table) {
    const int most = MIN(DIVIDE_UP(table->length + 1, PAGE_TOKENS), window_pages(pool->window) + 1);
    return MAX(0, most - (table->window_end - table->window_first));
}

static bool has_room(Scheduler *scheduler, Sequence *sequence) {
    Tree *tree = &scheduler->cache->tree;
    const WindowPool *windows = &scheduler->cache->windows;
    BlockTable *table = &sequence->lease.table;
    tree_follow(tree, table, table->length);
    int wanted = pages_wanted(table), window_wanted = window_pages_wanted(windows, table);
    int longest = table->length;
    const Sequence *other;
    TAILQ_FOREACH (other, &scheduler->running, link) {
        wanted += pages_wanted(&other->lease.table);
        window_wanted += window_pages_wanted(windows, &other->lease.table);
        longest = MAX(longest, sequence_remaining(other));
    }
    if (longest > windows->window) // a step's rows then come on top of a whole window
        window_wanted += MIN(longest - windows->window, scheduler->step_rows) / PAGE_TOKENS;
    const bool fits =
        wanted <= tree_available(tree) && (!windows->window || window_wanted <= window_pool_available(windows));
    if (fits || !scheduler->stats.running)
        return true;
    cache_release(scheduler->cache, &sequence->lease);
    return false;
}

// Only a sequence that waits for another's prefix is overtaken, so a long prompt is never starved by short ones.
static void admit(Scheduler *scheduler) {
    Sequence *sequence, *next;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        sequence->awaited = 0;
    bool blocked = false;
    sequence = TAILQ_FIRST(&scheduler->waiting);
    for (int passed = 0; sequence && passed < QUEUE_LOOKAHEAD; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        const bool awaits =
            !scheduler->encodes && !sequence_recomputes(sequence) && awaits_another(scheduler, sequence);
        if (!awaits && !blocked)
            blocked = scheduler->stats.running == scheduler->parallel || !has_room(scheduler, sequence);
        if (awaits || blocked) {
            passed++;
        } else {
            leave(scheduler, &scheduler->waiting, sequence);
            join(scheduler, &scheduler->running, sequence);
        }
    }
}

static void resume(Scheduler *scheduler, Sequence *sequence, int64_t *budget) {
    if (!sequence->started)
        sequence->started = clock_seconds();
    Match match;
    // While a sequence was preempted, another may have computed rows that its pooling has not seen.
    sequence->lease.starts_afresh = sequence_recomputes(sequence) && (!sequence->preempted || sequence->job->pooling);
    sequence->resumed = cache_resume(scheduler->cache, &sequence->lease, sequence_tip(sequence), budget, &match);
    if (!sequence->resumed)
        return;
    sequence->resumed_at = match.length;
    const int diverged_at = match.diverged ? match.matched : 0;
    sequence->fork = block_table_boundary(&sequence->lease.table, diverged_at);
    if (!sequence->preempted) {
        sequence->job->progress.cached_tokens = sequence->result.cached_tokens = match.length;
        sequence->result.diverged_at = diverged_at;
        scheduler->stats.cached_tokens += (uint64_t)match.length;
    }
}

static void preempt(Scheduler *scheduler, Sequence *sequence) {
    cache_release(scheduler->cache, &sequence->lease);
    sequence->preempted |= sequence->resumed;
    sequence->resumed = false;
    leave(scheduler, &scheduler->running, sequence);
    join(scheduler, &scheduler->waiting, sequence);
    scheduler->stats.preemptions++;
}

static bool is_reading(const Sequence *sequence) {
    return sequence->resumed && sequence_remaining(sequence) > 1;
}

bool scheduler_is_streaming(const Scheduler *scheduler) {
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (sequence->result.reply_tokens && !is_reading(sequence))
            return true;
    return false;
}

static double row_cost(const Scheduler *scheduler, int position) {
    return 1 + position * scheduler->depth_cost;
}

// The most cost that any one prompt gets, such that what short ones leave is shared among the others.
static double fair_share(const Scheduler *scheduler, double budget) {
    double share = 0;
    for (int round = 0; round <= scheduler->stats.running; round++) {
        double left = budget;
        int unsated = 0;
        const Sequence *sequence;
        TAILQ_FOREACH (sequence, &scheduler->running, link) {
            const double cost = sequence_remaining(sequence) * row_cost(scheduler, sequence->lease.cursor.position);
            if (is_reading(sequence) && cost <= share)
                left -= cost;
            else
                unsated += is_reading(sequence);
        }
        if (!unsated)
            break;
        share = left / unsated;
    }
    return share;
}

// Kernels take rows in blocks of up to 256, and compute all of the last one. This changes a count by a quarter at most.
static int to_whole_blocks(int rows) {
    const int block = rows >= 512 ? 256 : rows >= 256 ? 128 : rows >= 128 ? 64 : 1;
    return (rows + block / 2) / block * block;
}

// Where a sequence's span would end with `rows` rows. It stops before an indivisible part that it cannot finish, unless
// it starts with that part, which it then takes whole if that needs no more than `most_rows`.
static int span_end(const Sequence *sequence, int rows, int most_rows) {
    const BlockTable *table = &sequence->lease.table;
    const int start = sequence->lease.cursor.position;
    int end = MIN(table->length, start + rows);
    if (sequence->awaited > start)
        end = MIN(end, sequence->awaited);
    const TokenRange *part = block_table_part_at(table, end);
    if (!part)
        return end;
    return part->start == start && part->end - start <= most_rows ? part->end : part->start;
}

// How far towards `end` both pools have pages for the table.
static int reach_pages(Cache *cache, BlockTable *table, int end) {
    return cache_extend_window(cache, table, MIN(end, tree_reach(&cache->tree, table)));
}

// Finds pages for the sequence's rows up to `end`, taking them from younger sequences if need be. Returns how many rows
// have them.
static int plan_span(Scheduler *scheduler, Sequence *sequence, int end) {
    Tree *tree = &scheduler->cache->tree;
    BlockTable *table = &sequence->lease.table;
    tree_follow(tree, table, end);
    sequence->first_new_position = table->held;
    // Evicting waits for every card, so a long prompt that keeps several busy does it seldom.
    if (end > table->held && table->length - end > scheduler->step_rows && !scheduler_is_streaming(scheduler))
        tree_reserve_ahead(tree, DIVIDE_UP(end - table->held, PAGE_TOKENS),
                           MIN(table->length - table->held, STEPS_RESERVED_AHEAD * scheduler->step_rows) / PAGE_TOKENS);
    int reach;
    while ((reach = reach_pages(scheduler->cache, table, end)) < end && TAILQ_NEXT(sequence, link))
        preempt(scheduler, TAILQ_LAST(&scheduler->running, Sequences));
    end = block_table_boundary(table, reach);
    tree_extend(tree, table, end);
    sequence->span_end = block_table_boundary(table, MIN(end, table->held));
    sequence->drafts = (Drafts){0};
    return sequence->span_end - sequence->lease.cursor.position;
}

// Lists the step's sequences in `spans`, and returns how many there are. Each gets at least a row, and the step has
// room for that, and for drafts, on top of the budget. Only an indivisible part takes more than its sequence's share:
// the oldest go first, for as long as the budget lasts, and younger sequences may then miss the step.
static int plan_spans(Scheduler *scheduler, double budget) {
    const int for_drafts = scheduler_is_streaming(scheduler) ? scheduler->speculator.pacer.settings.rows : 0;
    const double share =
        fair_share(scheduler, fmin(budget, scheduler->step_rows - scheduler->stats.running + 1 - for_drafts));
    Sequence *replying[MAX_STEP_SPANS], *sequence;
    int count = 0, replying_count = 0, all_rows = 0;
    uint64_t busy_journals = 0;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        const Cursor *cursor = &sequence->lease.cursor;
        const int spare_rows = scheduler->step_rows - all_rows;
        const int fair_rows = MAX(1, (int)(share / row_cost(scheduler, cursor->position) + 1e-6));
        const int shared_rows = scheduler->stats.running == 1 ? to_whole_blocks(fair_rows) : fair_rows;
        const int end =
            span_end(sequence, MIN(shared_rows, spare_rows), all_rows - replying_count < budget ? spare_rows : 0);
        const int rows = sequence->resumed && end > cursor->position ? plan_span(scheduler, sequence, end) : 0;
        if (rows)
            scheduler->spans[count++] = sequence;
        if (rows && sequence_remaining(sequence) == 1 && !sequence->job->pooling)
            replying[replying_count++] = sequence;
        all_rows += rows;
        busy_journals |= (uint64_t)(cursor->replay > 0) << cursor->journal;
    }
    const StepOutline outline = {replying, replying_count, all_rows, scheduler->step_rows - all_rows, busy_journals};
    speculator_draft(&scheduler->speculator, scheduler->cache, &outline);
    return count;
}

static void add_span(Scheduler *scheduler, Sequence *sequence, Step *step) {
    BlockTable *table = &sequence->lease.table;
    Cursor *cursor = &sequence->lease.cursor;
    Drafts *drafts = &sequence->drafts;
    const int start = cursor->position, end = sequence->span_end;
    memcpy(table->tokens + table->length, drafts->tokens, sizeof *drafts->tokens * drafts->count);
    draft_blocks_swap(&drafts->blocks, table);
    const int first_row = step_add_span(step, cursor, table->tokens + start, end - start + drafts->count);
    draft_blocks_swap(&drafts->blocks, table);
    step_mark_drafts(step, cursor, drafts->count);
    step->spans[step->span_count - 1].first_new_position = sequence->first_new_position;
    for (int length = start + 1; length <= end; length++) {
        const Mark mark = sequence_mark(sequence, length);
        if (mark && scheduler->cache->snapshots.count)
            step->rows[first_row + length - start - 1].save_state =
                snapshots_offer(&scheduler->cache->snapshots, table, length, mark);
    }
    const bool draws = end == table->length && !sequence->job->pooling;
    for (int row = first_row + end - start - 1; draws && row < step->row_count; row++)
        step_add_output(step, row);
    if (end < table->length || end - start > 1 || !sequence->result.reply_tokens) {
        scheduler->stats.computed_tokens += (uint64_t)(end - start);
        sequence->job->progress.computed_tokens += end - start;
    }
}

// A client sees how many of its drafts were right, and so could tell which words a drafter has learnt from another's
// text. It therefore learns from one scope at a time, while that runs alone.
static void keep_drafter_to_scope(Scheduler *scheduler) {
    static const PrefixHash SEVERAL_SCOPES = {{1}};
    const Sequence *sequence = TAILQ_FIRST(&scheduler->running);
    Drafter *drafter = scheduler->speculator.drafter;
    if (!sequence || !drafter || !drafter->reset)
        return;
    const PrefixHash *scope = block_table_scope(&sequence->lease.table);
    while (sequence && hash_equals(scope, block_table_scope(&sequence->lease.table)))
        sequence = TAILQ_NEXT(sequence, link);
    const PrefixHash wanted = sequence ? SEVERAL_SCOPES : *scope;
    if (!hash_equals(&wanted, &scheduler->drafted_scope))
        drafter->reset(drafter, !sequence);
    scheduler->drafted_scope = wanted;
}

double scheduler_plan(Scheduler *scheduler, double budget, Step *step) {
    end_cancelled(scheduler, &scheduler->running, false);
    end_cancelled(scheduler, &scheduler->waiting, false);
    admit(scheduler);
    keep_drafter_to_scope(scheduler);
    Sequence *sequence;
    int64_t restore_bytes = RESTORE_BYTES;
    TAILQ_FOREACH (sequence, &scheduler->running, link)
        if (!sequence->resumed)
            resume(scheduler, sequence, &restore_bytes);

    const int spans = plan_spans(scheduler, budget);
    step_clear(step);
    for (int span = 0; span < spans; span++)
        add_span(scheduler, scheduler->spans[span], step);

    double cost = 0;
    for (int row = 0; row < step->row_count; row++)
        cost += row_cost(scheduler, step->rows[row].position);
    return cost;
}

static void keep_drafts(Scheduler *scheduler, Sequence *sequence, int count) {
    Lease *lease = &sequence->lease;
    cursor_accept(&lease->cursor, count);
    tree_settle(&scheduler->cache->tree, &lease->table, &sequence->drafts.blocks, lease->cursor.position);
}

// Ends a sequence with an error, and discards what it computed. The snapshot that it started from goes too, as the
// fault may lie there.
static void fail(Scheduler *scheduler, Sequence *sequence, const Error *err) {
    keep_drafts(scheduler, sequence, 0);
    cache_discard(scheduler->cache, &sequence->lease, sequence->resumed_at);
    sequence->result.error = *err;
    finish(scheduler, &scheduler->running, sequence, FINISH_ERROR);
}

static void count_tokens(Scheduler *scheduler, Sequence *sequence, int drawn, int accepted) {
    speculator_note_tokens(&scheduler->speculator, sequence, drawn);
    sequence->result.drafts += sequence->drafts.count;
    sequence->result.accepted_drafts += accepted;
    sequence->job->progress.reply_tokens += drawn;
    scheduler->stats.reply_tokens += (uint64_t)drawn;
    scheduler->stats.draft_rounds += sequence->drafts.count > 0;
    scheduler->stats.drafts += (uint64_t)sequence->drafts.count;
    scheduler->stats.accepted_drafts += (uint64_t)accepted;
}

// Draws from each row just as plain decoding would, for as long as the next row is for the token that was drawn. A
// snapshot hint ends that early, since a draft's row cannot save a snapshot.
static void take_outputs(Scheduler *scheduler, Sequence *sequence, Outputs *outputs, int first_output) {
    static const Error NOT_FINITE = {ERROR_COMPUTE, NOT_FINITE_MESSAGE};
    const Drafts *drafts = &sequence->drafts;
    BlockTable *table = &sequence->lease.table;
    const int before = table->length;
    FinishReason reason = FINISH_ERROR;
    int row = 0;
    bool finite, goes_on, guessed;
    do {
        finite = outputs->top_logits[first_output + row].count;
        goes_on = finite && sequence_advance(sequence, scheduler->sampler, outputs, first_output + row, &reason);
        guessed =
            row < drafts->count && table->length > before + row && table->tokens[before + row] == drafts->tokens[row];
        row++;
    } while (goes_on && guessed && sequence->snapshot_hint != table->length);
    count_tokens(scheduler, sequence, table->length - before, row - 1 + guessed);
    if (!finite) {
        fail(scheduler, sequence, &NOT_FINITE);
        return;
    }
    keep_drafts(scheduler, sequence, row - 1);
    tree_prove(&scheduler->cache->tree, table);
    if (!goes_on)
        finish(scheduler, &scheduler->running, sequence, reason);
}

static void take_states(Scheduler *scheduler, Sequence *sequence, const Span *span, Outputs *outputs) {
    Error err;
    if (!sequence_pool(sequence, span, outputs, &err)) {
        fail(scheduler, sequence, &err);
    } else if (!sequence_remaining(sequence)) {
        tree_prove(&scheduler->cache->tree, &sequence->lease.table);
        finish(scheduler, &scheduler->running, sequence, FINISH_STOP);
    }
}

void scheduler_commit(Scheduler *scheduler, const Step *step, Outputs *outputs, const Error *err) {
    speculator_note_step(&scheduler->speculator);
    scheduler->stats.steps++;
    scheduler->stats.spans += (uint64_t)step->span_count;
    scheduler->stats.device_failed = !outputs;
    if (!outputs)
        scheduler->stats.device_error = *err;
    snapshots_commit(&scheduler->cache->snapshots);
    for (int span = 0; span < step->span_count; span++)
        cache_commit(scheduler->cache, &scheduler->spans[span]->lease, step->spans[span].read_state);
    for (int span = 0; !outputs && span < step->span_count; span++)
        fail(scheduler, scheduler->spans[span], err);
    for (int span = 0; outputs && span < step->span_count; span++)
        if (scheduler->spans[span]->job->pooling)
            take_states(scheduler, scheduler->spans[span], &step->spans[span], outputs);
    for (int output_row = 0; outputs && output_row < step->output_count;) {
        const int span = step->rows[step->output_rows[output_row]].span;
        take_outputs(scheduler, scheduler->spans[span], outputs, output_row);
        output_row += 1 + step->spans[span].drafts;
    }
}

EngineStats scheduler_stats(const Scheduler *scheduler) {
    const Cache *cache = scheduler->cache;
    EngineStats stats = scheduler->stats;
    stats.pool_tokens = cache->tree.capacity * PAGE_TOKENS;
    stats.active_tokens = cache->tree.held_count * PAGE_TOKENS;
    stats.idle_tokens = cache->tree.idle_count * PAGE_TOKENS;
    stats.snapshots = snapshots_kept(&cache->snapshots);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        stats.host_bytes += offload_host_bytes(cache->offloads[kind]);
        stats.disk_bytes += offload_disk_bytes(cache->offloads[kind]);
    }
    return stats;
}
