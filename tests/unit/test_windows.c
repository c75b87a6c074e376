// Sliding layers and indivisible parts, on a pretend model. Its K, V and state are a hash of the prefix that they
// stand for, so every row can check that all which it reads is its own.
#include "base/clock.h"
#include "world.h"

enum { CONTEXT = 12000, VOCABULARY = 64, PAGES = CONTEXT / PAGE_TOKENS + 1, STATES = 32, DRAFTS = 7 };
enum { HAS_PAGES = 1 << BLOCK_PAGE, HAS_STATE = 1 << BLOCK_STATE, HAS_WINDOW = 1 << BLOCK_WINDOW_PAGE };

typedef struct {
    uint64_t hashes[PAGE_TOKENS]; // a state uses only the first
} Block;

static Block blocks[BLOCK_KINDS][4 * PAGES];
static uint64_t journals[MAX_STEP_SPANS][MAX_DRAFTS];
static Storage storage;
static World world;
static Step *step;
static uint64_t seed;
static int most_window_pages, window_pages_loaded;

static void copy_block(UNUSED Storage *self, BlockKind kind, int from, int to) {
    blocks[kind][to] = blocks[kind][from];
}

static bool save_block(UNUSED Storage *self, BlockKind kind, int index, void *out) {
    memcpy(out, &blocks[kind][index], sizeof(Block));
    return true;
}

static void load_block(UNUSED Storage *self, BlockKind kind, int index, const void *in) {
    memcpy(&blocks[kind][index], in, sizeof(Block));
    window_pages_loaded += kind == BLOCK_WINDOW_PAGE;
}

static void start(unsigned kinds, int parallel, CacheOptions options) {
    storage = (Storage){.copy = copy_block, .save = save_block, .load = load_block};
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++)
        storage.bytes[kind] = kinds >> kind & 1 ? sizeof(Block) : 0;
    world = (World){&storage, options, CONTEXT, parallel, .vocabulary = VOCABULARY};
    step = step_new(DEFAULT_STEP_ROWS, 2 * parallel * PAGES);
    most_window_pages = window_pages_loaded = 0;
    world_start(&world);
}

static void restart(void) {
    scheduler_cancel_all(&world.scheduler);
    world_persist(&world);
    world_stop(&world);
    memset(blocks, 0, sizeof blocks);
    world_start(&world);
}

static void stop(void) {
    world_stop(&world);
    world_free_clients(&world);
    free(step);
}

static uint64_t *entry(BlockKind kind, int table, int position) {
    return &blocks[kind][step->pages[table + position / PAGE_TOKENS]].hashes[position % PAGE_TOKENS];
}

// The hash after each of the tokens of a span's sequence, drafts and all. Valid until the next call.
static const uint64_t *prefix_hashes(int span) {
    static uint64_t hashes[CONTEXT];
    const int32_t *tokens = world.scheduler.spans[span]->lease.table.tokens;
    for (int at = 0; at < step->spans[span].first_position + step->spans[span].row_count; at++)
        hashes[at] = ((at ? hashes[at - 1] : 1) + (uint64_t)tokens[at]) * 0x9e3779b97f4a7c15;
    return hashes;
}

static void store_span(int index) {
    const Span *span = &step->spans[index];
    const uint64_t *hashes = prefix_hashes(index);
    for (int at = span->first_position; at < span->first_position + span->row_count; at++) {
        if (storage.bytes[BLOCK_PAGE] && at >= span->first_new_position)
            *entry(BLOCK_PAGE, span->first_page, at) = hashes[at];
        if (storage.bytes[BLOCK_WINDOW_PAGE])
            *entry(BLOCK_WINDOW_PAGE, span->first_window_page, at) = hashes[at];
    }
}

static void run_recurrence(const Span *span, const uint64_t *hashes) {
    const uint64_t *own = hashes + span->first_position;
    if (span->first_position)
        assert_int_equal(blocks[BLOCK_STATE][span->read_state].hashes[0], own[-1 - span->replay]);
    for (int i = 0; i < span->replay; i++)
        assert_int_equal(journals[span->journal][i], own[i - span->replay]);
    for (int i = 0; i < span->row_count; i++) {
        const int row = span->first_row + i;
        if (draft_index(span, row) >= 0)
            journals[span->journal][draft_index(span, row)] = own[i];
        else
            blocks[BLOCK_STATE][span->write_state].hashes[0] = own[i];
        if (step->rows[row].save_state != NO_STATE)
            blocks[BLOCK_STATE][step->rows[row].save_state].hashes[0] = own[i];
    }
}

static void check_span(int index) {
    const Span *span = &step->spans[index];
    const Job *job = world.scheduler.spans[index]->job;
    const uint64_t *hashes = prefix_hashes(index);
    const int start = span->first_position, end = start + span->row_count;
    for (int at = 0; storage.bytes[BLOCK_PAGE] && at < end; at++)
        assert_int_equal(*entry(BLOCK_PAGE, span->first_page, at), hashes[at]);
    for (int at = MAX(0, start + 1 - world.options.window); world.options.window && at < end; at++)
        assert_int_equal(*entry(BLOCK_WINDOW_PAGE, span->first_window_page, at), hashes[at]);
    if (storage.bytes[BLOCK_STATE])
        run_recurrence(span, hashes);
    for (const TokenRange *part = job->indivisible; part < job->indivisible + job->indivisible_count; part++)
        assert_true(end <= part->start || start >= part->end || (start <= part->start && end >= part->end));
}

// Every token of a reply is 0, unless its client forces another.
static void run_step(int budget) {
    static const float LOGITS[DEFAULT_STEP_ROWS][VOCABULARY];
    if (scheduler_plan(&world.scheduler, budget, step) == 0)
        return;
    assert_true(step->row_count <= DEFAULT_STEP_ROWS);
    most_window_pages = MAX(most_window_pages, world.cache.windows.held_count);
    for (int span = 0; span < step->span_count; span++)
        store_span(span);
    for (int span = 0; span < step->span_count; span++)
        check_span(span);
    world_commit(&world, step, *LOGITS);
}

static void run_all(void) {
    for (int steps = 0; !scheduler_is_idle(&world.scheduler); steps++) {
        assert_true(steps < 20000);
        run_step(DEFAULT_STEP_ROWS);
    }
}

static Client *say(Client *client, int tokens) {
    client_open_turn(client);
    for (int i = 0; i < tokens; i++)
        client->tokens[client->length++] = 4 + random_below(&seed, VOCABULARY - 4);
    return client;
}

static Client *fresh(int tokens) {
    return say(client_new(&world, NULL, 0), tokens);
}

// Opens the assistant's turn, with three tokens that are always the same.
static Client *ask(Client *client, int max_tokens) {
    client_open_turn(client);
    for (int i = 1; i <= 3; i++)
        client->tokens[client->length++] = i;
    return world_submit(&world, client, max_tokens);
}

static int cached(Client *client) {
    ask(client, 20);
    run_all();
    return client->result.cached_tokens;
}

static int tip_of(const Client *client) {
    return client->turns[client->job.turn_count - 1];
}

// The reply comes back without its reasoning, followed by a new message.
static Client *next_turn(const Client *before, int tokens) {
    return say(say(client_new(&world, before, tip_of(before)), 30), tokens);
}

static const unsigned SLIDING_MODELS[] = {HAS_WINDOW | HAS_PAGES, HAS_WINDOW, HAS_WINDOW | HAS_PAGES | HAS_STATE};

enum { WINDOW = 500, WINDOW_PAGES = 17, STEP_PAGES = DEFAULT_STEP_ROWS / PAGE_TOKENS };
enum { LEAST_WINDOW_PAGES = WINDOW_PAGES + STEP_PAGES + 2 };

static void window_memory_does_not_grow_with_the_context(UNUSED void **state) {
    for (size_t i = 0; i < COUNT_OF(SLIDING_MODELS); i++) {
        start(SLIDING_MODELS[i], 1, (CacheOptions){{PAGES, STATES, 4 * PAGES}, .window = WINDOW});
        const Client *client = ask(fresh(CONTEXT - 1000), 900);
        while (!client->result.reply_tokens && client->length == client->job.prompt_length)
            run_step(DEFAULT_STEP_ROWS);
        assert_in_range(most_window_pages, WINDOW_PAGES + STEP_PAGES - 1, WINDOW_PAGES + STEP_PAGES);
        most_window_pages = 0;
        run_all();
        assert_int_equal(client->result.reply_tokens, 900);
        assert_int_equal(most_window_pages, WINDOW_PAGES);
        stop();
    }
}

static void a_turn_a_retry_and_a_system_prompt_resume(UNUSED void **state) {
    for (size_t i = 0; i < COUNT_OF(SLIDING_MODELS); i++) {
        start(SLIDING_MODELS[i], 1,
              (CacheOptions){{2 * PAGES, STATES, LEAST_WINDOW_PAGES + 7 * WINDOW_PAGES}, .window = WINDOW});
        Client *first = say(fresh(6000), 800);
        assert_int_equal(cached(first), 0);
        assert_int_equal(cached(client_new(&world, first, tip_of(first))), tip_of(first));
        Client *turn = next_turn(first, 700);
        assert_int_equal(cached(turn), tip_of(first));
        assert_in_range(cached(say(client_new(&world, first, 6000), 50)), 5000, 6000);
        for (int turns = 0; turns < 5; turns++) {
            const int tip = tip_of(turn);
            turn = next_turn(turn, 600);
            assert_int_equal(cached(turn), tip);
        }
        assert_int_equal(cached(say(client_new(&world, turn, turn->length), 100)), turn->length - 1);
        assert_int_equal(cached(say(client_new(&world, first, 6000), 50)), 6000);
        stop();
    }
}

static void the_least_pool_still_serves_the_next_turn(UNUSED void **state) {
    start(HAS_WINDOW | HAS_PAGES, 1, (CacheOptions){{PAGES, STATES, LEAST_WINDOW_PAGES}, .window = WINDOW});
    Client *first = fresh(5000);
    cached(first);
    assert_int_equal(cached(next_turn(first, 2000)), tip_of(first));
    // Its ordinary pages are all there, but no window of them is.
    Client *edited = client_new(&world, first, 3000);
    assert_int_equal(cached(edited), 0);
    assert_int_equal(edited->result.diverged_at, 3000);
    stop();
}

static void a_window_comes_back_from_the_host_and_from_disk(UNUSED void **state) {
    for (size_t i = 0; i < 2 * COUNT_OF(SLIDING_MODELS); i++) {
        char folder[PATH_MAX];
        scratch_create(folder);
        CacheOptions options = {{PAGES, STATES, LEAST_WINDOW_PAGES}, .window = WINDOW};
        if (i % 2) {
            options.folder = folder;
            options.disk_bytes = 3 * PAGES * 4096;
        } else {
            memcpy(options.host_blocks, (int[]){PAGES, STATES, 6 * WINDOW_PAGES}, sizeof options.host_blocks);
        }
        start(SLIDING_MODELS[i / 2], 1, options);
        Client *first = fresh(4000);
        cached(first);
        if (options.folder)
            restart();
        else
            cached(fresh(CONTEXT - 100));
        assert_int_equal(cached(next_turn(first, 100)), tip_of(first));
        assert_in_range(window_pages_loaded, WINDOW_PAGES - 1, WINDOW_PAGES);
        stop();
        scratch_remove(folder);
    }
}

static void a_window_is_not_fetched_to_save_a_few_tokens(UNUSED void **state) {
    char folder[PATH_MAX];
    scratch_create(folder);
    start(HAS_WINDOW, 1,
          (CacheOptions){{PAGES, STATES, PAGES}, .window = WINDOW, .folder = folder, .disk_bytes = 1 << 24});
    Client *first = fresh(2000);
    cached(first);
    world_persist(&world);
    assert_int_equal(cached(client_new(&world, first, 2000)), 2000);
    assert_int_equal(window_pages_loaded, 0);
    stop();
    scratch_remove(folder);
}

static void short_requests_share_a_pool_that_holds_one_window(UNUSED void **state) {
    start(HAS_WINDOW, 4, (CacheOptions){{4 * PAGES, STATES, LEAST_WINDOW_PAGES}, {0, 0, PAGES}, .window = WINDOW});
    for (int i = 0; i < 4; i++)
        ask(fresh(50), 1000);
    run_step(DEFAULT_STEP_ROWS);
    assert_int_equal(step->span_count, 4);
    run_all();
    assert_true(world.scheduler.stats.preemptions > 0);
    assert_int_equal(world.scheduler.stats.reply_tokens, 4000);
    assert_in_range(world.scheduler.stats.computed_tokens, 4 * 53, 4 * 53 + 3 * WINDOW / 8);
    stop();
}

static void a_failure_leaves_no_window_behind(UNUSED void **state) {
    static const Error FAULT = {ERROR_COMPUTE, "a fault"};
    start(HAS_WINDOW, 1, (CacheOptions){{PAGES, STATES, LEAST_WINDOW_PAGES}, {0, 0, PAGES}, .window = WINDOW});
    const Client *doomed = ask(fresh(4000), 1);
    for (int i = 0; i < 6; i++)
        run_step(DEFAULT_STEP_ROWS);
    assert_true(scheduler_stats(&world.scheduler).host_bytes > 0);
    scheduler_plan(&world.scheduler, DEFAULT_STEP_ROWS, step);
    scheduler_commit(&world.scheduler, step, NULL, &FAULT);
    assert_int_equal(scheduler_stats(&world.scheduler).host_bytes, 0);
    assert_int_equal(cached(client_new(&world, doomed, 4000)), 0);
    stop();
}

static void an_indivisible_part_is_neither_cut_nor_resumed_inside(UNUSED void **state) {
    static const TokenRange PARTS[] = {{10, 10 + DEFAULT_STEP_ROWS}, {600, 900}};
    start(HAS_PAGES, 2, (CacheOptions){.device_blocks = {PAGES}});
    Client *first = fresh(1000);
    const Client *stream = ask(fresh(5), 3);
    first->job.indivisible = PARTS;
    first->job.indivisible_count = COUNT_OF(PARTS);
    ask(first, 1);
    while (!first->ended)
        run_step(16);
    assert_true(stream->ended);
    Client *second = client_new(&world, first, 1000);
    second->tokens[800] = 0;
    second->job.indivisible = PARTS;
    second->job.indivisible_count = COUNT_OF(PARTS);
    assert_int_equal(cached(second), 600);
    stop();
}

static void draft_mostly_zeros(UNUSED Drafter *drafter, Proposal *proposals, int count) {
    for (Proposal *proposal = proposals; proposal < proposals + count; proposal++)
        for (; proposal->count < proposal->wanted; proposal->count++)
            proposal->drafts[proposal->count] = random_below(&seed, 5) == 0;
}

// A request that continues, edits or repeats an earlier one.
static void arrive(int longest) {
    static const TokenRange PART = {70, 130};
    const int count = world.client_count;
    const Client *from =
        count && random_below(&seed, 6) ? world.clients[count - 1 - random_below(&seed, MIN(count, 8))] : NULL;
    const int choices[] = {from ? from->length : 0, from ? tip_of(from) : 0,
                           from ? random_below(&seed, from->length) : 0};
    const int length = choices[random_below(&seed, COUNT_OF(choices))];
    Client *client = client_new(&world, from, length < longest - 450 ? length : random_below(&seed, longest / 4));
    say(client, random_below(&seed, 2) * random_below(&seed, 150));
    client->job.indivisible = &PART;
    client->job.indivisible_count = client->length >= PART.end && count % 3 == 0;
    client->job.options.recomputes = count % 11 == 5;
    client->snapshot_hint = client->length + random_below(&seed, 30);
    ask(client, 1 + random_below(&seed, 290));
}

// The pools and tiers are so small that sequences are preempted and evicted all the time.
static void every_row_reads_its_own_window_under_any_schedule(UNUSED void **state) {
    enum { LONGEST = 700, LONGEST_PAGES = LONGEST / PAGE_TOKENS + 2, PARALLEL = 4 };
    static const int WINDOWS[] = {1, 20, 32, 33, 100, LONGEST};
    static Drafter drafter = {.draft = draft_mostly_zeros};
    int preemptions = 0, cached_tokens = 0, accepted = 0, loaded = 0;
    for (int trial = 0; trial < 54; trial++) {
        char folder[PATH_MAX];
        scratch_create(folder);
        seed = (uint64_t)trial + 1;
        const int window = WINDOWS[trial / 3 % COUNT_OF(WINDOWS)], tiers = trial / 18;
        CacheOptions options = {{LONGEST_PAGES + random_below(&seed, 40), PARALLEL + 2 + random_below(&seed, 12),
                                 window_pages(window) + 4 + random_below(&seed, 20)},
                                .window = window,
                                .folder = tiers ? folder : NULL,
                                .disk_bytes = 4096 * (uint64_t)(10 + random_below(&seed, 300))};
        for (BlockKind kind = 0; tiers != 1 && kind < BLOCK_KINDS; kind++)
            options.host_blocks[kind] = random_below(&seed, 60);
        start(SLIDING_MODELS[trial % 3], PARALLEL, options);
        world.scheduler.speculator = world.speculator =
            (Speculator){.pacer.settings = {false, 0, DRAFTS, PARALLEL, PARALLEL * DRAFTS},
                         .drafter = &drafter,
                         .clock = clock_seconds};
        for (int round = 1; round <= 500; round++) {
            if (world.scheduler.stats.waiting < 3 && random_below(&seed, 6) == 0)
                arrive(LONGEST);
            if (world.client_count && random_below(&seed, 50) == 0)
                world.clients[world.client_count - 1]->job.cancelled = true;
            if (random_below(&seed, 5) == 0)
                cache_persist_one(&world.cache);
            if (round == 170)
                cache_flush(&world.cache, &(Owner){0});
            if (round == 330) {
                preemptions += (int)world.scheduler.stats.preemptions;
                restart();
            }
            run_step(1 + random_below(&seed, round % 2 ? 12 : 200));
        }
        run_all();
        preemptions += (int)world.scheduler.stats.preemptions;
        cached_tokens += (int)world.scheduler.stats.cached_tokens;
        accepted += (int)world.scheduler.stats.accepted_drafts;
        loaded += window_pages_loaded;
        stop();
        scratch_remove(folder);
    }
    print_message("%d preemptions; %d tokens cached; %d drafts accepted; %d window pages loaded\n", preemptions,
                  cached_tokens, accepted, loaded);
    assert_true(preemptions > 50 && cached_tokens > 10000 && accepted > 10000 && loaded > 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(window_memory_does_not_grow_with_the_context),
        cmocka_unit_test(a_turn_a_retry_and_a_system_prompt_resume),
        cmocka_unit_test(the_least_pool_still_serves_the_next_turn),
        cmocka_unit_test(a_window_comes_back_from_the_host_and_from_disk),
        cmocka_unit_test(a_window_is_not_fetched_to_save_a_few_tokens),
        cmocka_unit_test(short_requests_share_a_pool_that_holds_one_window),
        cmocka_unit_test(a_failure_leaves_no_window_behind),
        cmocka_unit_test(an_indivisible_part_is_neither_cut_nor_resumed_inside),
        cmocka_unit_test(every_row_reads_its_own_window_under_any_schedule),
    };
    seed = 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
