// On the trained miniature, a drafter that is wrong at each position in turn changes no token and no log-probability.
#include "base/clock.h"
#include "engine/runner.h"
#include "world.h"

enum { CONTEXT = 128, DRAFTS = 5, REPLY = 24, STOP_AT = 20 };

// A question about a capital, with thinking.
static const int32_t PROMPT[] = {1001, 265,  198, 335,  294, 303, 402,  365, 876,
                                 30,   1002, 198, 1001, 270, 198, 1007, 198};

typedef struct {
    Job job;
    int count;
    Draw draws[REPLY];
    JobResult result;
} Reply;

static const Reply *truth;
static int wrong_at;

static void draft(UNUSED Drafter *drafter, Proposal *proposal, UNUSED int count) {
    const int first = proposal->past.length - proposal->past.prompt_length;
    for (int i = 0; i < proposal->wanted; i++)
        proposal->drafts[proposal->count++] = truth->draws[first + i].chosen.token ^ (i == wrong_at);
}

// Every third token must be odd.
static Steering steer(Job *job) {
    static uint64_t odd[1024 / 64];
    memset(odd, 0xaa, sizeof odd);
    return (Steering){.allowed = ((Reply *)job)->count % 3 == 2 ? odd : NULL};
}

static Verdict take(Job *job, const Draw *draw) {
    Reply *reply = (Reply *)job;
    reply->draws[reply->count++] = *draw;
    return reply->count == STOP_AT ? VERDICT_STOP : VERDICT_GO_ON;
}

static void finish(Job *job, const JobResult *result) {
    ((Reply *)job)->result = *result;
}

static void answer(Runner *runner, const Sampling *sampling, bool drafts, Reply *reply) {
    static const JobHook HOOK = {steer, take, finish};
    static Drafter drafter = {.draft = draft};
    const int *blocks = runner->plan.device_blocks;
    World world = {&runner->storage,
                   {.device_blocks = {blocks[BLOCK_PAGE], blocks[BLOCK_STATE]}},
                   CONTEXT,
                   1,
                   .vocabulary = runner->vocabulary};
    if (drafts)
        world.speculator =
            (Speculator){.pacer.settings = {false, 0, DRAFTS, 1, DRAFTS}, .drafter = &drafter, .clock = clock_seconds};
    world_start(&world);
    *reply = (Reply){.job = {PROMPT, COUNT_OF(PROMPT), .token_limit = runner->vocabulary,
                             .options = {*sampling, REPLY, .logprobs = true, .top_logprobs = 3}, .hook = &HOOK}};
    scheduler_add(&world.scheduler, sequence_new(&reply->job, CONTEXT, &world.cache.root));
    Error err;
    while (scheduler_plan(&world.scheduler, DEFAULT_STEP_ROWS, runner->step) > 0)
        scheduler_commit(&world.scheduler, runner->step,
                         runner_step_top_k(runner, runner->vocabulary, true, false, &err), &err);
    world_stop(&world);
}

static void every_position(void **sampling) {
    static Reply plain, drafted;
    Error err;
    Runner runner;
    Checkpoint *checkpoint = checkpoint_open(MINI, &err);
    const EngineOptions options = {CONTEXT, .parallel = 1, .threads = 2, .cpu_only = !getenv("HERON_TEST_GPU"),
                                   .speculation = {SPECULATE_LOOKUP, .max_drafts = DRAFTS}};
    assert_ok(checkpoint && runner_plan(&runner, checkpoint, &options, &err) && runner_load(&runner, checkpoint, &err),
              err);
    answer(&runner, *sampling, false, &plain);
    truth = &plain;
    for (wrong_at = 0; wrong_at <= DRAFTS; wrong_at++) {
        answer(&runner, *sampling, true, &drafted);
        assert_memory_equal(drafted.draws, plain.draws, sizeof plain.draws);
        assert_int_equal(drafted.result.reason, FINISH_STOP);
        assert_int_equal(drafted.result.reply_tokens, STOP_AT);
        assert_int_equal(drafted.result.accepted_drafts, STOP_AT - 1 - (STOP_AT - 1) / (wrong_at + 1));
    }
    runner_close(&runner);
    checkpoint_close(checkpoint);
}

int main(void) {
    static Sampling greedy, sampled = {.repetition_penalty = 1.3f,
                                       .repetition_window = -1,
                                       .presence_penalty = 1,
                                       .frequency_penalty = 0.5f,
                                       .temperature = 3,
                                       .top_p = 0.95f,
                                       .seed = 5};
    const struct CMUnitTest tests[] = {
        {.name = "greedy", .test_func = every_position, .initial_state = &greedy},
        {.name = "sampled, with penalties", .test_func = every_position, .initial_state = &sampled},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
