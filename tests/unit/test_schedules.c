// Under any schedule, every sequence's logits equal those of its solo, cold run, bit for bit. The pools, the states and
// the offload tiers are made so small that sequences are preempted and evicted all the time. With a drafter, its own
// drafts must equal its solo ones too, since pages and states that lost its part would only lower acceptance.
#include <math.h>

#include "base/clock.h"
#include "engine/runner.h"
#include "engine/speculation/model_drafter.h"
#include "rig.h"
#include "world.h"

enum { CONTEXT = 260, MAX_REPLY = 150, ROUNDS = 250, DRAFTS = 7 };
#ifdef COMPACT_KERNELS // under a sanitizer
enum { SEEDS = 3, DRAFTING_SEEDS = 1, STANDIN_ROUNDS = 80 };
#else
enum { SEEDS = 12, DRAFTING_SEEDS = 3, STANDIN_ROUNDS = ROUNDS };
#endif

typedef struct {
    Drafter drafter; // first, so that its function can cast
    World world;
    ModelDrafter real, solo_drafter;
    Runner runner, solo;
    uint64_t seed;
    float *seen[1024]; // each client's logits, [MAX_REPLY, vocabulary]
    int checked, cached, preemptions, restored_from_host, restored_from_disk, failures, drafts_checked, accepted;
} Trial;

static EngineOptions hardware_options;

static void open_runner(Runner *runner, const Checkpoint *checkpoint, const int *blocks, int output_rows,
                        int step_rows) {
    Error err;
    EngineOptions options = hardware_options;
    options.parallel = output_rows;
    options.step_rows = step_rows;
    assert_ok(runner_plan(runner, checkpoint, &options, &err), err);
    if (output_rows == MAX_REPLY) // the solo run has one sequence
        runner->plan.speculation.sequences = 1;
    memcpy(runner->plan.device_blocks, blocks, sizeof runner->plan.device_blocks);
    assert_ok(runner_load(runner, checkpoint, &err), err);
}

static int below(Trial *trial, int limit) {
    return random_below(&trial->seed, limit);
}

static const int32_t SOLO_PAGES[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};

static void check_drafts(Trial *trial, const Proposal *proposal) {
    int32_t tokens[CONTEXT];
    Proposal solo = *proposal;
    solo.past.tokens = memcpy(tokens, proposal->past.tokens, sizeof *tokens * proposal->past.length);
    solo.drafts = tokens + solo.past.length;
    solo.cursor = (Cursor){0, SOLO_PAGES, NO_STATE, .write_state = 0};
    solo.count = 0;
    Error err;
    step_clear(trial->solo.step);
    step_add_span(trial->solo.step, &solo.cursor, tokens, solo.past.length - 1);
    assert_ok(runner_step(&trial->solo, &err), err);
    trial->solo_drafter.drafter.draft(&trial->solo_drafter.drafter, &solo, 1);
    assert_memory_equal(solo.drafts, proposal->drafts, sizeof *tokens * proposal->wanted);
    trial->drafts_checked++;
}

// The real drafter runs, on a random model's own terms. Its drafts would seldom be right, so likely ones replace them.
static void draft(Drafter *drafter, Proposal *proposals, int count) {
    static const Sampling NOISY = {.temperature = 1, .top_p = 1}; // so that a small change of logits shows
    Trial *trial = (Trial *)drafter;
    for (int i = 0; i < count; i++)
        proposals[i].sampling = &NOISY;
    trial->real.drafter.draft(&trial->real.drafter, proposals, count);
    for (Proposal *proposal = proposals; proposal < proposals + count; proposal++) {
        assert_int_equal(proposal->count, proposal->wanted);
        if (proposal->past.length > 1 && below(trial, 10) == 0)
            check_drafts(trial, proposal);
        proposal->count = below(trial, proposal->wanted + 1);
        for (int i = 0; i < proposal->count; i++)
            proposal->drafts[i] = below(trial, 8) == 0;
    }
}

// It continues, edits or repeats an earlier sequence. With few distinct tokens, unrelated ones overlap by chance too.
static void arrive(Trial *trial) {
    World *world = &trial->world;
    const int count = world->client_count;
    const Client *from = count && below(trial, 8) ? world->clients[count - 1 - below(trial, MIN(count, 12))] : NULL;
    const int choices[] = {from ? from->length : 0, from ? from->job.prompt_length : 0,
                           from ? below(trial, from->length) : 0,
                           from && from->job.turn_count ? from->turns[from->job.turn_count - 1] : 0};
    int length = choices[below(trial, 4)];
    length = length < CONTEXT - 20 ? length : below(trial, CONTEXT / 2);
    Client *client = client_new(world, from, length);
    for (int more = below(trial, 4) ? below(trial, 110) : 0;
         (more > 0 || !client->length) && client->length < CONTEXT - 1; more--) {
        if (below(trial, 25) == 0)
            client_open_turn(client);
        client->tokens[client->length++] = below(trial, 3);
    }
    client->job.options.sampling =
        (Sampling){.temperature = (float)below(trial, 2), .top_k = 2, .top_p = 1, .seed = (uint64_t)below(trial, 2)};
    static const LogitBias MOSTLY_ZEROS[] = {{0, 102}, {1, 100}};
    client->job.options.sampling.biases = MOSTLY_ZEROS;
    client->job.options.sampling.bias_count = world->speculator.clock ? COUNT_OF(MOSTLY_ZEROS) : 0;
    client->job.options.recomputes = count % 7 == 3;
    client->snapshot_hint = client->length + below(trial, 30);
    trial->seen[count] = calloc((size_t)MAX_REPLY * world->vocabulary, sizeof(float));
    world_submit(world, client, 1 + below(trial, below(trial, 2) ? 10 : MAX_REPLY));
}

static int index_of(const World *world, const Job *job) {
    int index = 0;
    while (&world->clients[index]->job != job)
        index++;
    return index;
}

static void step(Trial *trial) {
    World *world = &trial->world;
    const Step *step = trial->runner.step;
    if (scheduler_plan(&world->scheduler, 1 + below(trial, below(trial, 2) ? 12 : 200), trial->runner.step) == 0)
        return;
    Error err;
    float *logits = (float *)runner_step(&trial->runner, &err);
    assert_ok(logits, err);
    for (int output_row = 0; output_row < step->output_count; output_row++) {
        const Sequence *sequence = world->scheduler.spans[step->rows[step->output_rows[output_row]].span];
        const int ahead =
            draft_index(&step->spans[step->rows[step->output_rows[output_row]].span], step->output_rows[output_row]) +
            1;
        float *row = logits + output_row * world->vocabulary;
        memcpy(trial->seen[index_of(world, sequence->job)] +
                   (sequence->result.reply_tokens + ahead) * world->vocabulary,
               row, sizeof *row * world->vocabulary);
        for (int i = 0; i < world->vocabulary; i++)
            assert_true(isfinite(row[i]));
        if (below(trial, 500) == 0)
            row[0] = NAN;
    }
    world_commit(world, step, logits);
}

static void damage_some(int folder, const char *name, void *trial) {
    const int file = below(trial, 12) ? -1 : openat(folder, name, O_WRONLY);
    if (file < 0)
        return;
    const int at = below(trial, 2) ? below(trial, 200) : below(trial, 4000);
    assert_true(below(trial, 2) ? pwrite(file, "\x7f\x7f", 2, at) == 2 : ftruncate(file, at) == 0);
    close(file);
}

// Orderly or not, it leaves nothing of use on the device.
static void restart(Trial *trial) {
    World *world = &trial->world;
    scheduler_cancel_all(&world->scheduler);
    if (below(trial, 4))
        world_persist(world);
    trial->preemptions += (int)world->scheduler.stats.preemptions;
    world_stop(world);
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        void *poison = memset(malloc(world->storage->bytes[kind] + 1), 0xff, world->storage->bytes[kind]);
        for (int block = 0; block < world->options.device_blocks[kind]; block++)
            world->storage->load(world->storage, kind, block, poison);
        free(poison);
    }
    if (world->options.folder)
        assert_true(visit_cache_files(world->options.folder, damage_some, trial) <= world->options.disk_bytes);
    world_start(world);
}

static void check_against_solo_run(Trial *trial, const Client *client, const float *seen) {
    const int replied = client->result.reply_tokens;
    assert_true(client->ended);
    trial->failures += client->result.reason == FINISH_ERROR;
    if (!replied)
        return;
    step_clear(trial->solo.step);
    step_add_span(trial->solo.step, &(Cursor){0, SOLO_PAGES, NO_STATE, .write_state = 0}, client->tokens,
                  client->length - 1);
    for (int i = 0; i < replied; i++)
        step_add_output(trial->solo.step, client->job.prompt_length - 1 + i);
    Error err;
    assert_true(memcmp(runner_step(&trial->solo, &err), seen, sizeof *seen * replied * trial->world.vocabulary) == 0);
    assert_false(client->job.options.recomputes && client->result.cached_tokens);
    trial->checked++;
    trial->accepted += client->result.accepted_drafts;
    trial->cached += client->result.cached_tokens > 0;
}

static Trial *current;
static void (*device_load)(Storage *storage, BlockKind kind, int index, const void *in);

static void count_load(Storage *storage, BlockKind kind, int index, const void *in) {
    const bool only_host = !current->world.options.folder, only_disk = !current->world.options.host_blocks[kind];
    current->restored_from_host += only_host && *(const uint8_t *)in != 0xff;
    current->restored_from_disk += only_disk && *(const uint8_t *)in != 0xff;
    device_load(storage, kind, index, in);
}

static void run_schedule(Trial *trial, const Checkpoint *checkpoint, int seed) {
    char folder[PATH_MAX];
    scratch_create(folder);
    World *world = &trial->world;
    const int window = trial->solo.plan.window;
    const bool recurrent = trial->solo.storage.bytes[BLOCK_STATE], has_host = seed % 3 != 1, has_disk = seed % 3 != 0;
    trial->seed = (uint64_t)seed;
    *world = (World){&trial->runner.storage, .context = CONTEXT, .parallel = 2 + below(trial, 5),
                     .vocabulary = checkpoint->config.vocabulary};
    world->options = (CacheOptions){
        .device_blocks = {DIVIDE_UP(CONTEXT, PAGE_TOKENS) + 1 + below(trial, 8),
                          (recurrent || window) * (world->parallel + 2 + below(trial, 6))},
        .host_blocks = {has_host * (1 + below(trial, 30)), has_host * recurrent * (1 + below(trial, 12))},
        .folder = has_disk ? folder : NULL,
    };
    if (window) {
        world->options.window = window;
        world->options.device_blocks[BLOCK_WINDOW_PAGE] = window_pages(window) + 4 + below(trial, 16);
        world->options.host_blocks[BLOCK_WINDOW_PAGE] = has_host * (1 + below(trial, 30));
    }
    open_runner(&trial->runner, checkpoint, world->options.device_blocks, world->parallel, seed % 2 ? 64 : 0);
    world->step_rows = trial->runner.plan.rows;
    world->options.disk_bytes =
        (5 + below(trial, 40)) * (world->storage->bytes[BLOCK_PAGE] + world->storage->bytes[BLOCK_STATE] +
                                  world->storage->bytes[BLOCK_WINDOW_PAGE]);
    if (checkpoint->drafter)
        trial->real =
            model_drafter(trial->runner.model, checkpoint->drafter, trial->runner.step, trial->solo_drafter.sampler);
    if (hardware_options.speculation.types) {
        world->speculator = (Speculator){
            .pacer.settings = trial->runner.plan.speculation, .drafter = &trial->drafter, .clock = clock_seconds};
        world->speculator.pacer.settings.sequences -= seed % 2; // so that there are too few journals
    }
    device_load = world->storage->load;
    world->storage->load = count_load;
    world_start(world);

    const int rounds = hardware_options.device ? STANDIN_ROUNDS : (hardware_options.speculation.types ? 2 : 4) * ROUNDS;
    for (int round = 0; round < rounds; round++) {
        for (int burst = below(trial, 14) ? 0 : 1 + below(trial, 3); burst && world->scheduler.stats.waiting < 4;
             burst--)
            arrive(trial);
        if (world->client_count && below(trial, 40) == 0)
            world->clients[world->client_count - 1 - below(trial, MIN(world->client_count, 6))]->job.cancelled = true;
        if (below(trial, 10) == 0)
            cache_persist_one(&world->cache);
        if (round % 211 == 100)
            cache_flush(&world->cache, &(Owner){0});
        if (below(trial, ROUNDS) == 0)
            restart(trial);
        step(trial);
    }
    for (int steps = 0; !scheduler_is_idle(&world->scheduler); steps++) {
        assert_true(steps < 10000);
        step(trial);
    }
    restart(trial);
    world_stop(world);
    for (int i = 0; i < world->client_count; i++) {
        check_against_solo_run(trial, world->clients[i], trial->seen[i]);
        free(trial->seen[i]);
    }
    world_free_clients(world);
    runner_close(&trial->runner);
    scratch_remove(folder);
}

typedef struct {
    const char *model;
    SpeculationOptions speculation;
    int window;
} Subject;

static void check_model(const Subject *subject, int first_seed, int end_seed) {
    Error err;
    Checkpoint *checkpoint = checkpoint_open(subject->model, &err);
    assert_ok(checkpoint && speculation_open_drafter(checkpoint, subject->model, &subject->speculation, &err), err);
    hardware_options.speculation = subject->speculation;
    Trial *trial = current = calloc(1, sizeof *trial);
    open_runner(&trial->solo, checkpoint, (int[BLOCK_KINDS]){DIVIDE_UP(CONTEXT, PAGE_TOKENS), 1, COUNT_OF(SOLO_PAGES)},
                MAX_REPLY, 0);
    assert_int_equal(trial->solo.plan.window, subject->window);
    trial->drafter.draft = draft;
    if (checkpoint->drafter)
        trial->solo_drafter = model_drafter(trial->solo.model, checkpoint->drafter, trial->solo.step,
                                            sampler_new(checkpoint->config.vocabulary));
    for (int seed = first_seed; seed < end_seed; seed++)
        run_schedule(trial, checkpoint, seed);
    print_message(
        "%d sequences, %d of them cached; %d preemptions; %d blocks from the host and %d from disk; %d failures\n",
        trial->checked, trial->cached, trial->preemptions, trial->restored_from_host, trial->restored_from_disk,
        trial->failures);
    assert_true(trial->cached);
    if (subject->speculation.types) {
        print_message("%d drafts accepted; %d rounds compared\n", trial->accepted, trial->drafts_checked);
        assert_true(trial->accepted && (trial->drafts_checked || !checkpoint->drafter));
    }
    if (end_seed - first_seed > 2 && !subject->speculation.types)
        assert_true(trial->preemptions && trial->restored_from_host && trial->restored_from_disk && trial->failures);
    runner_close(&trial->solo);
    checkpoint_close(checkpoint);
    free(trial->solo_drafter.sampler);
    free(trial);
}

#define HYBRID TINY("qwen35/model.gguf")
#define PLAIN TINY("qwen3/model.gguf")
#define SLIDING TINY("gemma3/model.gguf")
#define DRAFTERS TEST_DATA "/drafters"

static Subject subjects[] = {
    {.model = HYBRID},
    {.model = PLAIN},
    {HYBRID, .speculation = {SPECULATE_MTP, DRAFTERS "/mtp/mtp-model.gguf", .max_drafts = DRAFTS}},
    {HYBRID, .speculation = {SPECULATE_DFLASH, DRAFTERS "/dflash2/model.gguf", .max_drafts = DRAFTS}},
    {PLAIN, .speculation = {SPECULATE_DFLASH, DRAFTERS "/dflash-qwen3/model.gguf", .max_drafts = DRAFTS}},
    {PLAIN, .speculation = {SPECULATE_SMALL_MODEL, HYBRID, .max_drafts = 2}},
    {HYBRID, .speculation = {SPECULATE_LOOKUP, NULL, .max_drafts = MAX_DRAFTS}},
    {TINY("qwen35moe/model.gguf"),
     .speculation = {SPECULATE_MTP, DRAFTERS "/mtp-moe/mtp-model.gguf", .max_drafts = DRAFTS}},
    {SLIDING, .window = 40},
    {TINY("mistral/model"), .window = 70},
    {SLIDING, {SPECULATE_SMALL_MODEL, SLIDING, .max_drafts = DRAFTS}, .window = 40},
};

static void on_this_machine(void **state) {
    const Subject *subject = *state;
    hardware_options = (EngineOptions){CONTEXT, .threads = 1, .cpu_only = !tests_real_gpu()};
    check_model(subject, 0, subject->speculation.types ? DRAFTING_SEEDS : SEEDS);
}

static void on_standin_cards(const char *cards, SplitMode mode, int gpu_layers, const Subject *subject) {
    Driver *driver;
    const char *name;
    if (tests_real_gpu() || !standin_open(0, &driver, &name))
        skip();
    else
        driver->close(driver);
    hardware_options =
        (EngineOptions){CONTEXT, .threads = 1, .device = cards, .split.mode = mode, .gpu_layers = gpu_layers};
    check_model(subject, 2, 3);
}

// With the first layer left on the CPU, so that there are three stages, and pages and states are moved on each.
static void on_two_cards_by_layer(UNUSED void **state) {
    on_standin_cards("ROCm0,ROCm1", SPLIT_BY_LAYER, 2, &subjects[2]);
}

static void on_two_cards_by_tensor(UNUSED void **state) {
    on_standin_cards("ROCm0,ROCm1", SPLIT_BY_TENSOR, 0, &subjects[3]);
}

static void sliding_layers_on_two_cards(UNUSED void **state) {
    on_standin_cards("ROCm0,ROCm1", SPLIT_BY_LAYER, 0, &subjects[8]);
}

// As bench and perplexity run it, with no cache. The ring is the smallest that is allowed.
static void sliding_layers_in_a_ring(UNUSED void **state) {
    enum { ROWS = 64, RING = 6 };
    Error err;
    Checkpoint *checkpoint = checkpoint_open(SLIDING, &err);
    assert_ok(checkpoint, err);
    hardware_options = (EngineOptions){CONTEXT, .threads = 1, .cpu_only = !tests_real_gpu()};
    Runner runners[2];
    int32_t ring[COUNT_OF(SOLO_PAGES)], tokens[CONTEXT];
    for (int i = 0; i < 2; i++)
        open_runner(&runners[i], checkpoint, (int[]){COUNT_OF(SOLO_PAGES), 1, i ? RING : COUNT_OF(SOLO_PAGES)}, 1,
                    ROWS);
    assert_false(runner_window_ring(&runners[1], 0, 2, ring));
    assert_true(runner_window_ring(&runners[1], 0, 1, ring));
    for (int i = 0; i < CONTEXT; i++)
        tokens[i] = i * i % 101;
    Cursor cursors[2] = {{.pages = SOLO_PAGES}, {.pages = SOLO_PAGES, .window_pages = ring}};
    for (int rows = 4; cursors->position < CONTEXT; rows = ROWS) {
        const float *logits[2];
        for (int i = 0; i < 2; i++) {
            step_clear(runners[i].step);
            step_add_span(runners[i].step, &cursors[i], tokens + cursors[i].position, rows);
            step_add_output(runners[i].step, rows - 1);
            logits[i] = runner_step(&runners[i], &err);
            assert_ok(logits[i], err);
        }
        assert_memory_equal(logits[0], logits[1], sizeof(float) * checkpoint->config.vocabulary);
    }
    for (int i = 0; i < 2; i++)
        runner_close(&runners[i]);
    checkpoint_close(checkpoint);
}

// An argument names the tests to run, with wildcards.
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        {.name = "hybrid", .test_func = on_this_machine, .initial_state = &subjects[0]},
        {.name = "plain", .test_func = on_this_machine, .initial_state = &subjects[1]},
        {.name = "MTP", .test_func = on_this_machine, .initial_state = &subjects[2]},
        {.name = "DFlash2", .test_func = on_this_machine, .initial_state = &subjects[3]},
        {.name = "DFlash", .test_func = on_this_machine, .initial_state = &subjects[4]},
        {.name = "a smaller model", .test_func = on_this_machine, .initial_state = &subjects[5]},
        {.name = "lookup", .test_func = on_this_machine, .initial_state = &subjects[6]},
        {.name = "experts, with MTP", .test_func = on_this_machine, .initial_state = &subjects[7]},
        {.name = "sliding layers", .test_func = on_this_machine, .initial_state = &subjects[8]},
        {.name = "sliding layers only", .test_func = on_this_machine, .initial_state = &subjects[9]},
        {.name = "sliding layers, with a smaller model", .test_func = on_this_machine, .initial_state = &subjects[10]},
        cmocka_unit_test(on_two_cards_by_layer),
        cmocka_unit_test(on_two_cards_by_tensor),
        cmocka_unit_test(sliding_layers_on_two_cards),
        cmocka_unit_test(sliding_layers_in_a_ring),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
