// Drafting with no model: what is guessed, how much is drafted on a pretend clock, and what becomes of a wrong draft.
#include "model/drafters/shortlist.h"
#include "world.h"

enum { CONTEXT = 4000, VOCABULARY = 5000, PAGES = CONTEXT / PAGE_TOKENS + 1, PROMPT = 20, DRAFTS = 7 };

// The pretend model counts up, modulo `period`. Times are in plain steps.
typedef struct {
    int period;
    int right_percent; // of the drafter's guesses
    int wrong_at;      // if not 0, only this guess of each round is wrong
    double draft_cost, row_cost;
    double noise; // each step takes up to this much longer
} Setup;

static Setup setup;
static World world;
static Step *step;
static uint64_t seed;
static double now;

static double read_clock(void) {
    return now;
}

static void draft(UNUSED Drafter *drafter, Proposal *proposals, int count) {
    now += setup.draft_cost * proposals->wanted;
    for (Proposal *proposal = proposals; proposal < proposals + count; proposal++)
        for (; proposal->count < proposal->wanted; proposal->count++) {
            const bool right =
                setup.wrong_at ? proposal->count + 1 != setup.wrong_at : random_below(&seed, 100) < setup.right_percent;
            proposal->drafts[proposal->count] = (proposal->past.length + proposal->count + !right) % setup.period;
        }
}

static void copy_nothing(UNUSED Storage *storage, UNUSED BlockKind kind, UNUSED int from, UNUSED int to) {
}

static void start(Setup chosen, SpeculationSettings settings) {
    static Storage storage = {{1, 1}, .copy = copy_nothing};
    static Drafter drafter = {.draft = draft};
    setup = chosen;
    seed = 1;
    now = 0;
    step = step_new(DEFAULT_STEP_ROWS, settings.sequences * PAGES);
    world = (World){&storage,   {.device_blocks = {8 * PAGES, 32}},
                    CONTEXT,    settings.sequences,
                    VOCABULARY, .speculator = {.pacer.settings = settings, .drafter = &drafter, .clock = read_clock}};
    world_start(&world);
}

static SpeculationSettings paced(int model_drafts) {
    return (SpeculationSettings){true, 15, model_drafts, 4, 48};
}

static void stop(void) {
    world_stop(&world);
    world_free_clients(&world);
    free(step);
}

// The first token tells prompts apart.
static Client *ask(int max_tokens) {
    Client *client = client_new(&world, NULL, 0);
    for (; client->length < PROMPT; client->length++)
        client->tokens[client->length] =
            client->length ? client->length % setup.period : VOCABULARY - world.client_count;
    return world_submit(&world, client, max_tokens);
}

// Returns the time for each token.
static double run_all(void) {
    static float logits[64][VOCABULARY];
    const double started = now, before = (double)world.scheduler.stats.reply_tokens;
    while (scheduler_plan(&world.scheduler, DEFAULT_STEP_ROWS, step) > 0) {
        memset(logits, 0, sizeof *logits * step->output_count);
        for (int output_row = 0; output_row < step->output_count; output_row++)
            logits[output_row][(step->rows[step->output_rows[output_row]].token + 1) % setup.period] = 1;
        now += (1 + setup.row_cost * (step->output_count - 1)) * (1 + setup.noise * random_below(&seed, 100) / 100);
        world_commit(&world, step, *logits);
    }
    for (int i = 0; i < world.client_count; i++)
        for (int at = PROMPT; at < world.clients[i]->length; at++)
            assert_int_equal(world.clients[i]->tokens[at], at % setup.period);
    return (now - started) / ((double)world.scheduler.stats.reply_tokens - before);
}

static void a_draft_that_is_wrong_anywhere_changes_no_token(UNUSED void **state) {
    for (int wrong_at = 1; wrong_at <= DRAFTS + 1; wrong_at++) {
        start((Setup){CONTEXT, .wrong_at = wrong_at}, (SpeculationSettings){false, 0, DRAFTS, 2, 2 * DRAFTS});
        const Client *whole = ask(1 + 10 * wrong_at), *cut = ask(4);
        run_all();
        assert_int_equal(whole->length, PROMPT + 1 + 10 * wrong_at);
        assert_int_equal(whole->result.accepted_drafts, 10 * (wrong_at - 1));
        assert_int_equal(world.scheduler.stats.steps, 1 + 10);
        assert_int_equal(cut->length, PROMPT + 4);
        assert_int_equal(cut->result.reply_tokens, 4);
        stop();
    }
}

static void a_snapshot_hint_among_drafts_gets_its_snapshot(UNUSED void **state) {
    start((Setup){CONTEXT, .right_percent = 100}, (SpeculationSettings){false, 0, DRAFTS, 1, DRAFTS});
    Client *first = ask(60);
    first->snapshot_hint = PROMPT + 20;
    run_all();
    Client *next = client_new(&world, first, first->snapshot_hint);
    next->tokens[next->length++] = 0;
    world_submit(&world, next, 0);
    scheduler_plan(&world.scheduler, DEFAULT_STEP_ROWS, step);
    assert_int_equal(step->spans[0].first_position, first->snapshot_hint);
    world_commit(&world, step, (float[VOCABULARY]){0});
    stop();
}

static void repeating_a_reply_takes_no_more_pages(UNUSED void **state) {
    start((Setup){CONTEXT, .right_percent = 70}, (SpeculationSettings){false, 0, DRAFTS, 1, DRAFTS});
    const Client *first = ask(300);
    run_all();
    const int pages = world.cache.tree.idle_count;
    assert_int_equal(pages, DIVIDE_UP(PROMPT + 299, PAGE_TOKENS));
    const Client *again = world_submit(&world, client_new(&world, first, PROMPT), 300);
    run_all();
    assert_true(again->result.accepted_drafts > 100);
    assert_int_equal(world.cache.tree.idle_count, pages);
    stop();
}

static double paced_time(Setup chosen, int model_drafts, int tokens) {
    start(chosen, paced(model_drafts));
    ask(tokens);
    const double time = run_all() / (1 + chosen.noise / 2);
    stop();
    return time;
}

static void drafting_backs_off_when_it_does_not_pay(UNUSED void **state) {
    const Setup setups[] = {
        {CONTEXT, .right_percent = 90, .draft_cost = 1.2, .row_cost = 0.1},
        {CONTEXT, .right_percent = 90, .draft_cost = 0.1, .row_cost = 1},
        {CONTEXT, .right_percent = 0, .draft_cost = 0.1, .row_cost = 0.15},
        {CONTEXT, .right_percent = 0, .draft_cost = 0.1, .row_cost = 0.15, .noise = 0.3},
    };
    for (size_t i = 0; i < COUNT_OF(setups); i++)
        assert_in_range(1000 * paced_time(setups[i], DRAFTS, 200), 970, 1050);
}

static double best_fixed_time(Setup chosen) {
    double best = 1, tokens = 1, all = 1;
    for (int drafts = 1; drafts <= DRAFTS; drafts++) {
        tokens += all *= chosen.right_percent / 100.0;
        best = MIN(best, (1 + drafts * (chosen.draft_cost + chosen.row_cost)) / tokens);
    }
    return best;
}

static void drafting_finds_nearly_the_best_length(UNUSED void **state) {
    const Setup setups[] = {
        {CONTEXT, .right_percent = 95, .draft_cost = 0.05, .row_cost = 0.02},
        {CONTEXT, .right_percent = 75, .draft_cost = 0.1, .row_cost = 0.15, .noise = 0.2},
        {CONTEXT, .right_percent = 50, .draft_cost = 0.1, .row_cost = 0.1},
    };
    for (size_t i = 0; i < COUNT_OF(setups); i++)
        assert_in_range(100 * paced_time(setups[i], DRAFTS, 3000) / best_fixed_time(setups[i]), 90, 107);
}

static void drafting_comes_back_when_the_text_changes(UNUSED void **state) {
    start((Setup){CONTEXT, .draft_cost = 0.05, .row_cost = 0.1}, paced(DRAFTS));
    ask(1000);
    run_all();
    setup.right_percent = 90;
    ask(1000);
    assert_in_range(100 * run_all() / best_fixed_time(setup), 90, 150);
    stop();
}

static void a_text_that_repeats_is_looked_up(UNUSED void **state) {
    assert_in_range(100 * paced_time((Setup){50, .row_cost = 0.05}, 0, 2000), 11, 16);
}

static void assert_lookup(const char *text, int match, const char *guess) {
    int32_t tokens[64];
    for (size_t i = 0; text[i]; i++)
        tokens[i] = (unsigned char)text[i];
    const Lookup lookup = lookup_continuation(tokens, (int)strlen(text));
    assert_int_equal(lookup.match, match);
    for (size_t i = 0; guess[i]; i++)
        assert_int_equal(lookup.tokens[i], guess[i]);
}

static void lookup_takes_the_longest_match_and_then_the_latest(UNUSED void **state) {
    assert_lookup("a", 0, "");
    assert_lookup("abc", 0, "");
    assert_lookup("abc1 bc2 abc", 3, "1 bc2 abc1");
    assert_lookup("ab1.ab2,ab", 2, "2,ab");
    assert_lookup("abab", 2, "ababab");
    assert_lookup("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", MAX_LOOKUP_MATCH, "aaaaaaaa");
}

static bool is_listed(const Shortlist *shortlist, int32_t token) {
    for (int column = token % SHORTLIST_RUN; column < shortlist->length * SHORTLIST_RUN; column += SHORTLIST_RUN)
        if (shortlist_token(shortlist, column) == token)
            return true;
    return false;
}

static void the_shortlist_follows_the_text(UNUSED void **state) {
    enum { QWEN = 248320, LISTED = QWEN / 4 };
    Shortlist shortlist;
    assert_int_equal(shortlist_length(32768), 0);
    assert_int_equal(shortlist_length(QWEN + 1), 0);
    assert_true(shortlist_init(&shortlist, QWEN));
    assert_true(is_listed(&shortlist, LISTED - 1) && !is_listed(&shortlist, LISTED));
    shortlist_note(&shortlist, LISTED - 1);
    shortlist_note(&shortlist, QWEN - 1);
    assert_true(is_listed(&shortlist, QWEN - 1) && is_listed(&shortlist, LISTED - 1) && is_listed(&shortlist, 0));
    assert_false(is_listed(&shortlist, LISTED - 1 - SHORTLIST_RUN));
    for (int32_t token = LISTED; token < 2 * LISTED; token++)
        shortlist_note(&shortlist, token);
    assert_true(is_listed(&shortlist, LISTED) && !is_listed(&shortlist, 0));
    shortlist_reset(&shortlist, true);
    shortlist_note(&shortlist, QWEN - 1);
    assert_true(is_listed(&shortlist, 0) && !is_listed(&shortlist, LISTED) && !is_listed(&shortlist, QWEN - 1));
    shortlist_free(&shortlist);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_that_is_wrong_anywhere_changes_no_token),
        cmocka_unit_test(a_snapshot_hint_among_drafts_gets_its_snapshot),
        cmocka_unit_test(repeating_a_reply_takes_no_more_pages),
        cmocka_unit_test(drafting_backs_off_when_it_does_not_pay),
        cmocka_unit_test(drafting_finds_nearly_the_best_length),
        cmocka_unit_test(drafting_comes_back_when_the_text_changes),
        cmocka_unit_test(a_text_that_repeats_is_looked_up),
        cmocka_unit_test(lookup_takes_the_longest_match_and_then_the_latest),
        cmocka_unit_test(the_shortlist_follows_the_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
