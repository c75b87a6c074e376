// The engine's thread: it runs the steps that the scheduler plans, and saves the cache while there are none.
#include "engine/engine.h"

#include <math.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "engine/identity.h"
#include "engine/scheduler.h"
#include "engine/speculation/model_drafter.h"

// How long a step that reads prompts should take. It is the longest that a new request or a hang-up waits, and the gap
// between the tokens of other streams, those of other models too.
static const double SLICE_SECONDS = 1, STREAMING_SLICE_SECONDS = 0.25;
static const double MIN_PROMPT_BUDGET = 16; // rows; a step takes little less with fewer

static const double CLOSING_SAVE_SECONDS = 1.5;
enum { IDLE_SECONDS_BEFORE_SAVING = 2, MIN_COUNTED_TOKENS = 65536 };

// A caller that waits for the cache to be flushed.
typedef struct Flush {
    const Owner *owner;
    sem_t done;
    SLIST_ENTRY(Flush) link;
} Flush;

struct Engine {
    EngineInfo info;
    Runner runner;
    Cache cache;
    Scheduler scheduler;
    ModelDrafter drafter;
    double seconds_per_cost; // measured on the last step that had a prompt in it

    pthread_t thread;
    bool started;
    pthread_mutex_t lock; // guards the fields below
    pthread_cond_t wake;
    Sequences arrivals;
    EngineStats stats;
    SLIST_HEAD(, Flush) flushes;
    bool closing;
};

// A failure is published before any request hears of it, so that a health check which follows agrees.
static void publish_failure(Engine *engine, const Error *err) {
    pthread_mutex_lock(&engine->lock);
    engine->stats.device_failed = true;
    engine->stats.device_error = *err;
    pthread_mutex_unlock(&engine->lock);
}

static void run_step(Engine *engine) {
    Scheduler *scheduler = &engine->scheduler;
    Step *step = engine->runner.step;
    const bool is_watched = scheduler_is_streaming(scheduler) || turns_contended(engine->runner.turns);
    const double slice = is_watched ? STREAMING_SLICE_SECONDS : SLICE_SECONDS;
    const double start = clock_seconds();
    const double cost = scheduler_plan(scheduler, fmax(MIN_PROMPT_BUDGET, slice / engine->seconds_per_cost), step);
    if (cost > 0) {
        Error err;
        const double planned = clock_seconds();
        bool logprobs = false, hidden = false;
        for (int span = 0; span < step->span_count; span++) {
            logprobs |= scheduler->spans[span]->job->options.logprobs;
            hidden |= sequence_pools(scheduler->spans[span], &step->spans[span]);
        }
        Outputs *outputs =
            runner_step_top_k(&engine->runner, scheduler->spans[0]->job->token_limit, logprobs, hidden, &err);
        if (step->row_count - step->output_count >= MIN_PROMPT_BUDGET / 4)
            engine->seconds_per_cost = (clock_seconds() - planned) / cost;
        if (!outputs)
            publish_failure(engine, &err);
        scheduler_commit(scheduler, step, outputs, &err);
    }
    scheduler->stats.busy_seconds += clock_seconds() - start;
}

static bool is_called(const Engine *engine) {
    return !TAILQ_EMPTY(&engine->arrivals) || !SLIST_EMPTY(&engine->flushes) || engine->closing;
}

// Serves one flush. It is called with the lock held, and lets go of it meanwhile: removing files takes time, and
// engine_stats must not wait.
static void flush_cache(Engine *engine) {
    Flush *flush = SLIST_FIRST(&engine->flushes);
    SLIST_REMOVE_HEAD(&engine->flushes, link);
    pthread_mutex_unlock(&engine->lock);
    cache_flush(&engine->cache, flush->owner);
    pthread_mutex_lock(&engine->lock);
    sem_post(&flush->done);
}

typedef enum { PATIENCE_NONE, PATIENCE_BRIEF, PATIENCE_ENDLESS } Patience;

// Publishes the figures, and takes the jobs that have arrived, first waiting for one as long as `patience` allows.
// False once the engine is closing.
static bool meet_callers(Engine *engine, Patience patience) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS_BEFORE_SAVING;
    pthread_mutex_lock(&engine->lock);
    engine->stats = scheduler_stats(&engine->scheduler);
    for (int late = 0; patience != PATIENCE_NONE && !late && !is_called(engine);)
        late = patience == PATIENCE_BRIEF
                   ? pthread_cond_clockwait(&engine->wake, &engine->lock, CLOCK_MONOTONIC, &deadline)
                   : pthread_cond_wait(&engine->wake, &engine->lock);
    if (!SLIST_EMPTY(&engine->flushes))
        flush_cache(engine);
    for (Sequence *sequence; (sequence = TAILQ_FIRST(&engine->arrivals));) {
        TAILQ_REMOVE(&engine->arrivals, sequence, link);
        scheduler_add(&engine->scheduler, sequence);
    }
    engine->stats = scheduler_stats(&engine->scheduler);
    const bool open = !engine->closing;
    pthread_mutex_unlock(&engine->lock);
    return open;
}

// Offers one more block to the disk, in a turn of its own. False when none is left.
static bool persist_one(Engine *engine) {
    if (!engine->cache.disk)
        return false;
    turns_take(engine->runner.turns);
    const bool found = cache_persist_one(&engine->cache);
    turns_give(engine->runner.turns);
    return found;
}

static void *engine_main(void *argument) {
    Engine *engine = argument;
    for (Patience patience = PATIENCE_ENDLESS; meet_callers(engine, patience);) {
        if (scheduler_is_idle(&engine->scheduler)) {
            patience = persist_one(engine) ? PATIENCE_NONE : PATIENCE_ENDLESS;
        } else {
            turns_take(engine->runner.turns);
            run_step(engine);
            turns_give(engine->runner.turns);
            patience = scheduler_is_idle(&engine->scheduler) ? PATIENCE_BRIEF : PATIENCE_NONE;
        }
    }
    scheduler_cancel_all(&engine->scheduler);
    const double deadline = clock_seconds() + CLOSING_SAVE_SECONDS;
    while (clock_seconds() < deadline && persist_one(engine)) {
    }
    return NULL;
}

// Agents recognise a context overflow by the words of this error.
bool engine_accepts(const Engine *engine, int prompt_length, Error *err) {
    const int context = engine->info.context;
    if (prompt_length == 0)
        return FAIL(err, ERROR_INVALID, "the prompt is empty");
    return prompt_length < context ||
           FAIL(err, ERROR_CONTEXT,
                "this model's maximum context length is %d tokens, and a prompt of %s%d tokens leaves no room to reply",
                context, (size_t)prompt_length > engine->info.counted_tokens ? "at least " : "", prompt_length);
}

void engine_submit_all(Engine *engine, Job *const *jobs, int count) {
    Sequences made = TAILQ_HEAD_INITIALIZER(made);
    int made_count = 0;
    for (int i = 0; i < count; i++) {
        Sequence *sequence = sequence_new(jobs[i], engine->info.context, &engine->cache.root);
        if (sequence) {
            TAILQ_INSERT_TAIL(&made, sequence, link);
            made_count++;
        } else {
            JobResult refusal = {.reason = FINISH_ERROR, .prompt_tokens = jobs[i]->prompt_length};
            error_out_of_memory(&refusal.error);
            jobs[i]->hook->finish(jobs[i], &refusal);
        }
    }
    pthread_mutex_lock(&engine->lock);
    TAILQ_CONCAT(&engine->arrivals, &made, link);
    engine->stats.waiting += made_count;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
}

void engine_submit(Engine *engine, Job *job) {
    engine_submit_all(engine, &job, 1);
}

void engine_flush_cache(Engine *engine, const Owner *owner) {
    Flush flush = {.owner = owner};
    sem_init(&flush.done, 0, 0);
    pthread_mutex_lock(&engine->lock);
    SLIST_INSERT_HEAD(&engine->flushes, &flush, link);
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    while (sem_wait(&flush.done) != 0) { // interrupted
    }
    sem_destroy(&flush.done);
}

// Drafts one token at the start of a sequence, into the first page, which the cache takes to be free.
static bool prove_drafter(Engine *engine, int vocabulary, Error *err) {
    int32_t tokens[2] = {0};
    Proposal proposal = {
        {tokens, 1, 1}, tokens + 1, &(Sampling){0}, vocabulary, {0, (int32_t[]){0}, NO_STATE, .write_state = 0},
        .wanted = 1};
    engine->drafter.drafter.draft(&engine->drafter.drafter, &proposal, 1);
    return proposal.count ||
           FAIL(err, ERROR_COMPUTE, "the drafter computed values that are not finite; its weights may be damaged");
}

static bool all_finite(const float *values, int count) {
    for (int i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

// Runs a real prefill and then, unless the model is an encoder, a decode step, so that a model that cannot run fails to
// load instead of failing its first request. The cache takes no notice: to it, the first pages and state are free.
static bool prove_working(Engine *engine, int vocabulary, Error *err) {
    static const int32_t TOKENS[8] = {0}, PAGES[1] = {0};
    Runner *runner = &engine->runner;
    const bool encodes = runner->plan.encodes;
    const int rows = MIN((int)COUNT_OF(TOKENS), engine->info.context - 1);
    Cursor cursor = {.pages = PAGES, .read_state = NO_STATE};
    const double start = clock_seconds();
    step_clear(runner->step);
    step_add_span(runner->step, &cursor, TOKENS, rows);
    if (!encodes)
        step_add_output(runner->step, rows - 1);
    const Outputs *outputs = runner_step_top_k(runner, vocabulary, false, encodes, err);
    engine->seconds_per_cost = (clock_seconds() - start) / rows;
    if (outputs && !encodes) {
        step_clear(runner->step);
        step_add_output(runner->step, step_add_span(runner->step, &cursor, TOKENS, 1));
        outputs = runner_step_top_k(runner, vocabulary, false, false, err);
    }
    if (!outputs)
        return false;
    const bool finite = encodes ? all_finite(outputs->hidden, rows * outputs->width) : outputs->top_logits[0].count > 0;
    return finite || FAIL(err, ERROR_COMPUTE, "%s", NOT_FINITE_MESSAGE);
}

// Attention's multiply-adds for each earlier position, over a row's other ones. They are floats, and cost double.
static double depth_cost(const Checkpoint *checkpoint) {
    const double others = (double)checkpoint_prefill_parameters(checkpoint);
    return 2 * (2 * (double)checkpoint_attention_width(checkpoint)) / MAX(others, 1);
}

static bool open_cache(Engine *engine, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    Runner *runner = &engine->runner;
    CacheOptions cache = {
        .window = runner->plan.window,
        .keeps_nothing = runner->plan.encodes,
        .folder = runner->plan.has_disk ? options->cache_folder : NULL,
        .disk_bytes = (uint64_t)(options->disk_cache_mib ? options->disk_cache_mib : DEFAULT_DISK_CACHE_MIB) << 20,
    };
    for (BlockKind kind = 0; kind < BLOCK_KINDS; kind++) {
        cache.device_blocks[kind] = runner->plan.device_blocks[kind];
        cache.host_blocks[kind] = runner->plan.host_blocks[kind];
    }
    return (!cache.folder || identity_hash(checkpoint, &runner->hardware, &runner->plan, &cache.root, err)) &&
           cache_open(&engine->cache, &cache, &runner->storage, err);
}

static bool start(Engine *engine, const Checkpoint *checkpoint, const EngineOptions *options,
                  const Allowance *allowance, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    Runner *runner = &engine->runner;
    if (!runner_plan_within(runner, checkpoint, options, allowance, err))
        return false;
    if (runner->plan.context > config->trained_context)
        log_line(LOG_WARNING, "the model was trained on %d tokens of context; replies get worse beyond that",
                 config->trained_context);
    engine->info = (EngineInfo){.context = runner->plan.context,
                                .threads = runner->hardware.threads,
                                .device = runner->hardware.name,
                                .reason = runner->hardware.reason,
                                .plan = runner->plan,
                                .counted_tokens = MAX(MIN_COUNTED_TOKENS, 4 * (size_t)runner->plan.context)};
    engine->scheduler = (Scheduler){.cache = &engine->cache,
                                    .sampler = sampler_new(config->vocabulary),
                                    .parallel = runner->plan.parallel,
                                    .step_rows = runner->plan.rows,
                                    .encodes = runner->plan.encodes,
                                    .depth_cost = depth_cost(checkpoint),
                                    .speculator = {.pacer.settings = runner->plan.speculation,
                                                   .drafter = &engine->drafter.drafter,
                                                   .clock = clock_seconds}};
    scheduler_init(&engine->scheduler);
    if (!engine->scheduler.sampler)
        return FAIL_MEMORY(err);
    if (!open_cache(engine, checkpoint, options, err) || !runner_load(runner, checkpoint, err) ||
        !prove_working(engine, config->vocabulary, err))
        return false;
    if (runner->plan.drafter) {
        engine->drafter = model_drafter(runner->model, checkpoint->drafter, runner->step, engine->scheduler.sampler);
        if (!prove_drafter(engine, config->vocabulary, err))
            return false;
    }
    engine->stats = scheduler_stats(&engine->scheduler);
    engine->started = thread_start(&engine->thread, engine_main, engine, err);
    return engine->started;
}

Engine *engine_open(const Checkpoint *checkpoint, const EngineOptions *options, const Allowance *allowance,
                    Error *err) {
    Engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_out_of_memory(err);
        return NULL;
    }
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->wake, NULL);
    TAILQ_INIT(&engine->arrivals);
    turns_take(allowance->turns);
    const bool started = start(engine, checkpoint, options, allowance, err);
    turns_give(allowance->turns);
    if (started)
        return engine;
    engine_close(engine);
    return NULL;
}

void engine_close(Engine *engine) {
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    if (engine->started)
        pthread_join(engine->thread, NULL);
    cache_close(&engine->cache);
    turns_take(engine->runner.turns);
    runner_close(&engine->runner);
    turns_give(engine->runner.turns);
    pthread_cond_destroy(&engine->wake);
    pthread_mutex_destroy(&engine->lock);
    free(engine->scheduler.sampler);
    free(engine);
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

EngineStats engine_stats(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    const EngineStats stats = engine->stats;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}
