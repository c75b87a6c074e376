// What the scheduler and the cache choose to do, with no model: who runs when, and what has to be read again.
#include <math.h>

#include "world.h"

enum { CONTEXT = 20000, VOCABULARY = 1000, PAGES = CONTEXT / PAGE_TOKENS + 1, BLOCK_BYTES = 1000 };

static void copy_nothing(UNUSED Storage *storage, UNUSED BlockKind kind, UNUSED int from, UNUSED int to) {
}

static bool save_zeros(UNUSED Storage *storage, UNUSED BlockKind kind, UNUSED int index, void *out) {
    memset(out, 0, BLOCK_BYTES);
    return true;
}

static void load_nothing(UNUSED Storage *storage, UNUSED BlockKind kind, UNUSED int index, UNUSED const void *in) {
}

static Storage storage = {{BLOCK_BYTES, BLOCK_BYTES}, copy_nothing, save_zeros, load_nothing};
static World world;
static Step *step;
static uint64_t seed;
static float logits[MAX_STEP_SPANS][VOCABULARY];

static void start(int parallel, CacheOptions options) {
    world = (World){&storage, options, CONTEXT, parallel, .vocabulary = VOCABULARY};
    step = step_new(DEFAULT_STEP_ROWS, parallel * PAGES);
    seed = 1;
    world_start(&world);
}

static int stop(UNUSED void **state) {
    world_stop(&world);
    world_free_clients(&world);
    free(step);
    return 0;
}

static void run_step(int budget) {
    if (scheduler_plan(&world.scheduler, budget, step) > 0)
        world_commit(&world, step, *logits);
}

static void run_all(void) {
    while (!scheduler_is_idle(&world.scheduler))
        run_step(DEFAULT_STEP_ROWS);
}

static Client *say(Client *client, int tokens) {
    client_open_turn(client);
    for (int i = 0; i < tokens; i++)
        client->tokens[client->length++] = 10 + random_below(&seed, VOCABULARY - 10);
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
    client->forced = 7;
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

static Client *edited(const Client *original, int length, int at) {
    Client *client = client_new(&world, original, length);
    client->tokens[at] = 5;
    return client;
}

static void a_turn_resumes_where_the_last_reply_opened_or_ended(UNUSED void **state) {
    start(1, (CacheOptions){.device_blocks = {PAGES, 8}});
    Client *first = say(fresh(2000), 50);
    assert_int_equal(cached(first), 0);
    Client *second = next_turn(first, 100);
    assert_int_equal(cached(second), tip_of(first));
    assert_int_equal(second->result.diverged_at, tip_of(first));
    Client *verbatim = say(client_new(&world, second, second->length), 100);
    assert_int_equal(cached(verbatim), second->length - 1);
    assert_int_equal(verbatim->result.diverged_at, 0);
    assert_int_equal(cached(client_new(&world, verbatim, tip_of(verbatim))), tip_of(verbatim));
}

static void a_rewritten_call_resumes_where_it_opens(UNUSED void **state) {
    start(1, (CacheOptions){.device_blocks = {PAGES, 8}});
    Client *first = fresh(100);
    first->snapshot_hint = 300;
    ask(first, 400);
    run_all();
    assert_int_equal(cached(say(edited(first, first->length, 303), 10)), 300);
}

static void a_change_inside_a_message_costs_an_interval_once(UNUSED void **state) {
    start(4, (CacheOptions){.device_blocks = {2 * PAGES, 32}});
    Client *first = say(fresh(3000), 800);
    cached(first);
    assert_int_equal(cached(say(client_new(&world, first, 3000), 800)), 3000);
    assert_int_equal(cached(edited(first, 3000, 2000)), 1792);
    Client *third = edited(first, 3000, 2000);
    third->tokens[2000] = 6;
    assert_int_equal(cached(third), 2000);
}

static void a_prefix_that_arrives_together_is_read_once(UNUSED void **state) {
    start(8, (CacheOptions){.device_blocks = {PAGES, 32}});
    const Client *first = ask(fresh(5000), 5);
    for (int i = 0; i < 12; i++)
        ask(edited(first, 5000, i % 2 ? 4900 : 4321), 5);
    const Client *other = ask(fresh(20), 1);
    run_step(100);
    assert_true(other->ended);
    run_all();
    assert_int_equal(world.scheduler.stats.computed_tokens, 5003 + (5003 - 4900) + (5003 - 4321) + 10 * 3 + 23);
}

static void a_long_prompt_holds_up_neither_streams_nor_short_prompts(UNUSED void **state) {
    start(4, (CacheOptions){.device_blocks = {PAGES, 16}});
    const Client *stream = ask(fresh(10), 1000);
    run_step(64);
    const Client *slow = ask(fresh(10000), 1);
    for (int i = 0; i < 10; i++) {
        run_step(64);
        assert_int_equal(step->row_count, 65);
    }
    assert_int_equal(stream->length, 13 + 11);
    const Client *quick = ask(fresh(37), 1);
    run_step(64);
    run_step(64);
    assert_int_equal(step->row_count, 65);
    assert_true(quick->ended && !slow->ended);
}

static void a_prompt_that_waits_for_room_is_not_overtaken(UNUSED void **state) {
    start(4, (CacheOptions){.device_blocks = {PAGES, 16}});
    const Client *running = ask(fresh(12000), 50), *large = ask(fresh(12000), 1), *small = ask(fresh(10), 1);
    while (!running->ended) {
        run_step(DEFAULT_STEP_ROWS);
        assert_false(large->ended || small->ended);
    }
    run_all();
    assert_true(large->result.reason == FINISH_LENGTH && small->result.reason == FINISH_LENGTH);
    assert_int_equal(world.scheduler.stats.preemptions, 0);
}

static void the_youngest_is_preempted_and_resumes_from_the_host(UNUSED void **state) {
    start(2, (CacheOptions){.device_blocks = {PAGES, 4}, .host_blocks = {PAGES, 8}});
    const Client *older = ask(fresh(9000), 3000), *younger = ask(fresh(9000), 3000);
    while (!older->ended)
        run_step(DEFAULT_STEP_ROWS);
    assert_false(younger->ended);
    run_all();
    assert_int_equal(younger->result.reply_tokens, 3000);
    assert_int_equal(younger->result.cached_tokens, 0);
    assert_int_equal(world.scheduler.stats.preemptions, 1);
    assert_int_equal(world.scheduler.stats.computed_tokens, 2 * 9003);
}

static int early_rows;

// A row's hidden state is (1, whether it is early), so a mean tells how often rows of each kind were counted.
static void run_embedding_step(int budget) {
    static float hidden[DEFAULT_STEP_ROWS][2];
    if (scheduler_plan(&world.scheduler, budget, step) == 0)
        return;
    for (int row = 0; row < step->row_count; row++) {
        hidden[row][0] = 1;
        hidden[row][1] = step->rows[row].position < early_rows;
    }
    TopLogits top;
    top_logits_make(*logits, VOCABULARY, 2, false, &top);
    scheduler_commit(&world.scheduler, step, &(Outputs){&top, .hidden = *hidden, .width = 2}, NULL);
}

static Client *embed(Client *client, Pooling pooling, float vector[2]) {
    client->job.pooling = pooling;
    client->job.embedding = vector;
    client->job.dimensions = 2;
    return world_submit(&world, client, 0);
}

static void a_mean_that_is_preempted_counts_every_row_once(UNUSED void **state) {
    start(2, (CacheOptions){.device_blocks = {PAGES, 4}});
    ask(fresh(10), 3000);
    float vector[2];
    early_rows = 1000;
    const Client *embedded = embed(fresh(19000), POOLING_MEAN, vector);
    while (!embedded->ended)
        run_embedding_step(10);
    assert_int_equal(embedded->result.reason, FINISH_STOP);
    assert_int_equal(world.scheduler.stats.preemptions, 1);
    assert_int_equal(lroundf((float)early_rows * vector[0] / vector[1]), 19000);
}

static void pooling_takes_the_first_or_the_last_row_whatever_is_cached(UNUSED void **state) {
    start(1, (CacheOptions){.device_blocks = {PAGES, 8}});
    const Client *text = fresh(100);
    early_rows = 1;
    for (int i = 0; i < 4; i++) {
        float vector[2] = {5, 7};
        const Client *client = embed(client_new(&world, text, 100), i % 2 ? POOLING_FIRST : POOLING_LAST, vector);
        while (!client->ended)
            run_embedding_step(30);
        assert_int_equal(lroundf(1000 * vector[0]), i % 2 ? 707 : 1000);
        assert_int_equal(lroundf(1000 * vector[1]), i % 2 ? 707 : 0);
    }
}

static void an_encoder_fills_its_steps_with_whole_inputs_and_keeps_nothing(UNUSED void **state) {
    enum { INPUTS = 300, POOL = DEFAULT_STEP_ROWS / PAGE_TOKENS + MAX_STEP_SPANS };
    start(MAX_STEP_SPANS, (CacheOptions){.device_blocks = {POOL}, .keeps_nothing = true});
    static float vectors[INPUTS][2];
    const Client *text = fresh(DEFAULT_STEP_ROWS);
    int tokens = 0;
    early_rows = 1;
    for (int i = 0; i < INPUTS; i++) {
        const int length = i % 100 == 50 ? DEFAULT_STEP_ROWS : 1 + random_below(&seed, i % 10 ? 30 : 200);
        tokens += embed(client_new(&world, text, length), POOLING_MEAN, vectors[i])->length;
    }
    while (!scheduler_is_idle(&world.scheduler)) {
        run_embedding_step(10000);
        assert_true(step->row_count <= DEFAULT_STEP_ROWS && step->output_count == 0);
        for (int span = 0; span < step->span_count; span++)
            assert_true(step->spans[span].first_position == 0 && step->spans[span].first_new_position == 0);
    }
    for (int i = 0; i < INPUTS; i++)
        assert_int_equal(lroundf(vectors[i][0] / vectors[i][1]), world.clients[1 + i]->length);
    assert_int_equal(world.scheduler.stats.spans, INPUTS);
    assert_in_range(world.scheduler.stats.steps, tokens / DEFAULT_STEP_ROWS, tokens / DEFAULT_STEP_ROWS + 2);
    assert_int_equal(scheduler_stats(&world.scheduler).idle_tokens, 0);
}

static void an_abort_stops_at_once_and_keeps_its_work(UNUSED void **state) {
    start(1, (CacheOptions){.device_blocks = {PAGES, 3}});
    Client *first = ask(fresh(5000), 1);
    run_step(111);
    first->job.cancelled = true;
    run_step(111);
    assert_true(first->result.reason == FINISH_CANCELLED && step->row_count == 0);
    assert_int_equal(cached(client_new(&world, first, 5000)), 111);
}

static void a_lone_prompt_is_cut_into_whole_blocks(UNUSED void **state) {
    start(2, (CacheOptions){.device_blocks = {PAGES, 4}});
    ask(fresh(5000), 1);
    static const int BUDGETS[] = {100, 150, 185, 300, 333, 9999}, ROWS[] = {100, 128, 192, 256, 384, DEFAULT_STEP_ROWS};
    for (size_t i = 0; i < COUNT_OF(BUDGETS); i++) {
        run_step(BUDGETS[i]);
        assert_int_equal(step->row_count, ROWS[i]);
    }
}

static void a_value_that_is_not_finite_fails_one_request_and_is_not_cached(UNUSED void **state) {
    start(2, (CacheOptions){.device_blocks = {PAGES, 4}, .host_blocks = {PAGES, 64}});
    Client *system = fresh(1024);
    cached(system);
    Client *doomed = ask(say(client_new(&world, system, 1024), 3000), 5);
    const Client *beside = ask(fresh(10), 1000);
    while (!doomed->ended) {
        scheduler_plan(&world.scheduler, 100, step);
        logits[0][3] = step->output_count == 2 ? NAN : 0;
        world_commit(&world, step, *logits);
    }
    logits[0][3] = 0;
    assert_true(doomed->result.reason == FINISH_ERROR && doomed->result.error.code == ERROR_COMPUTE);
    assert_in_range(cached(client_new(&world, doomed, 4024)), 768, 1024);
    assert_int_equal(beside->result.reply_tokens, 1000);
}

static void an_old_conversation_is_thinned_before_it_is_dropped(UNUSED void **state) {
    start(1, (CacheOptions){.device_blocks = {4 * PAGES, 6}});
    Client *turn = say(fresh(3000), 100);
    for (int i = 0; i < 12; i++, turn = next_turn(turn, 300))
        cached(turn);
    for (int i = 0; i < 40; i++)
        cached(say(fresh(60), 40));
    assert_in_range(cached(turn), turn->length - 3 * 330 - 23, turn->length);
}

static void an_agent_reads_little_more_than_what_is_new(UNUSED void **state) {
    start(2, (CacheOptions){.device_blocks = {PAGES, 8}, .host_blocks = {PAGES, 16}});
    Client *turn = say(fresh(8000), 100);
    const Client *const opening = turn;
    int new_tokens = 8103;
    for (int i = 0; i < 20; i++) {
        cached(turn);
        if (i == 5 || i == 9) { // a side request; then a second agent, whose system prompt differs near its end
            cached(i == 5 ? fresh(300) : say(edited(opening, 8000, 7800), 100));
            new_tokens += 303;
        }
        const int edit = turn->turns[MAX(0, turn->job.turn_count - 6)] + 10;
        turn = next_turn(turn, 200);
        if (i == 14)
            turn->tokens[edit] = 5;
        new_tokens += i == 19 ? 0 : i == 14 ? turn->length + 3 - edit : 233;
    }
    assert_in_range(world.scheduler.stats.computed_tokens, new_tokens, new_tokens * 11 / 10);
}

static void the_disk_is_bounded_and_keeps_the_starts_of_recent_prompts(UNUSED void **state) {
    char folder[PATH_MAX];
    scratch_create(folder);
    start(1, (CacheOptions){.device_blocks = {PAGES, 8}, .folder = folder, .disk_bytes = 200 * 4096});
    Client *old = fresh(2000), *recent = fresh(2000);
    cached(old);
    world_persist(&world);
    cached(recent);
    world_persist(&world);
    assert_true(scheduler_stats(&world.scheduler).disk_bytes <= 200 * 4096);
    world_stop(&world);

    world_start(&world);
    assert_int_equal(cached(client_new(&world, recent, 2000)), 2000);
    assert_in_range(cached(client_new(&world, old, 2000)), 512, 36 * PAGE_TOKENS);
    world_stop(&world);

    world.options.root.bytes[0] = 1; // another model, with a lower limit
    world.options.disk_bytes = 20 * 4096;
    world_start(&world);
    assert_true(visit_cache_files(folder, NULL, NULL) <= 20 * (BLOCK_BYTES + 200));
    assert_int_equal(cached(client_new(&world, recent, 2000)), 0);
    scratch_remove(folder);
}

static void saving_ends_when_equals_compete_for_the_disk(UNUSED void **state) {
    char folder[PATH_MAX];
    scratch_create(folder);
    start(1, (CacheOptions){{PAGES, 8}, .host_blocks = {8, 0}, .folder = folder, .disk_bytes = 2 * 4096});
    for (int32_t token = 1; token <= 3; token++)
        offload_put(world.cache.offloads[BLOCK_PAGE], &(BlockKey){.count = 1, .tokens = {token}}, (Rank){1, 0}, 0,
                    TIER_HOST);
    for (int offers = 1; cache_persist_one(&world.cache); offers++)
        assert_true(offers <= 3);
    assert_int_equal(scheduler_stats(&world.scheduler).disk_bytes, 4096);
    scratch_remove(folder);
}

static void a_long_prompt_evicts_in_few_of_its_steps(UNUSED void **state) {
    enum { LENGTH = 30 * DEFAULT_STEP_ROWS };
    start(1, (CacheOptions){{PAGES, 8}, .host_blocks = {2 * PAGES, 0}});
    cached(fresh(CONTEXT - 100));
    const Client *client = ask(fresh(LENGTH), 1);
    int evicting = 0;
    while (!client->ended) {
        const uint64_t before = scheduler_stats(&world.scheduler).host_bytes;
        run_step(DEFAULT_STEP_ROWS);
        evicting += scheduler_stats(&world.scheduler).host_bytes > before;
    }
    assert_in_range(evicting, 2, 3);
    assert_in_range(scheduler_stats(&world.scheduler).host_bytes / BLOCK_BYTES, 0, LENGTH / PAGE_TOKENS + 1);
}

#define TEST(name) cmocka_unit_test_teardown(name, stop)

static int drafter_resets;
static bool drafter_learns;

static void note_reset(UNUSED Drafter *drafter, bool learns) {
    drafter_resets++;
    drafter_learns = learns;
}

static Client *salted(const Client *original, const char *salt, int max_tokens) {
    Client *client = client_new(&world, original, original->length);
    client->job.scope.salt = slice_of(salt);
    return ask(client, max_tokens);
}

static void scopes_share_neither_a_prefix_nor_what_the_drafter_learns(UNUSED void **state) {
    static Drafter drafter = {.reset = note_reset};
    start(3, (CacheOptions){.device_blocks = {PAGES, 16}});
    world.scheduler.speculator.drafter = &drafter;
    const Client *prompt = fresh(200);
    const Client *first = salted(prompt, "a", 50), *second = salted(prompt, "b", 5);
    run_step(DEFAULT_STEP_ROWS);
    assert_int_equal(step->span_count, 2); // neither waits for the other
    assert_int_equal(drafter_resets, 1);
    assert_false(drafter_learns);
    run_all();
    assert_int_equal(first->result.cached_tokens + second->result.cached_tokens, 0);
    const Client *again = salted(prompt, "a", 5);
    run_all();
    assert_true(again->result.cached_tokens >= 200 && drafter_resets == 2 && drafter_learns);
    salted(prompt, "b", 5);
    run_all();
    assert_int_equal(drafter_resets, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_turn_resumes_where_the_last_reply_opened_or_ended),
        TEST(a_rewritten_call_resumes_where_it_opens),
        TEST(a_change_inside_a_message_costs_an_interval_once),
        TEST(a_prefix_that_arrives_together_is_read_once),
        TEST(scopes_share_neither_a_prefix_nor_what_the_drafter_learns),
        TEST(a_long_prompt_holds_up_neither_streams_nor_short_prompts),
        TEST(a_long_prompt_evicts_in_few_of_its_steps),
        TEST(a_prompt_that_waits_for_room_is_not_overtaken),
        TEST(the_youngest_is_preempted_and_resumes_from_the_host),
        TEST(a_mean_that_is_preempted_counts_every_row_once),
        TEST(pooling_takes_the_first_or_the_last_row_whatever_is_cached),
        TEST(an_encoder_fills_its_steps_with_whole_inputs_and_keeps_nothing),
        TEST(an_abort_stops_at_once_and_keeps_its_work),
        TEST(a_lone_prompt_is_cut_into_whole_blocks),
        TEST(a_value_that_is_not_finite_fails_one_request_and_is_not_cached),
        TEST(an_old_conversation_is_thinned_before_it_is_dropped),
        TEST(an_agent_reads_little_more_than_what_is_new),
        TEST(the_disk_is_bounded_and_keeps_the_starts_of_recent_prompts),
        TEST(saving_ends_when_equals_compete_for_the_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
