// The engine's thread: a queue of jobs, each run to its end.
#include "engine/engine.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "engine/runner.h"

// Prefill is cut into steps of about this long, so that a cancelled job stops soon even on a large model.
static const double STEP_SECONDS = 1;
enum { MIN_PREFILL_ROWS = 32 };

struct Engine {
    Runner runner;
    Sampler *sampler;
    EngineStats stats;
    int prefill_rows;

    pthread_t thread;
    bool started;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    Job *queue[4096];
    unsigned first, end;
    atomic_bool closing;
};

static bool is_cancelled(const Engine *engine, const Job *job) {
    return job->cancelled || engine->closing;
}

// Leaves `*logits` NULL if the job is cancelled first.
static bool prefill(Engine *engine, const Job *job, const float **logits, Error *err) {
    const History *history = &engine->runner.history;
    while (history->length < job->prompt_length && !is_cancelled(engine, job)) {
        const int remaining = job->prompt_length - history->length, rows = MIN(remaining, engine->prefill_rows);
        const double start = clock_seconds();
        if (!runner_extend(&engine->runner, job->prompt + history->length, rows,
                           job->turn_count ? job->turns[job->turn_count - 1] : job->prompt_length - 1,
                           rows == remaining ? logits : NULL, err))
            return false;
        const double fitting = rows * STEP_SECONDS / (clock_seconds() - start);
        if (rows == engine->prefill_rows)
            engine->prefill_rows = ROUND_UP((int)MAX(1, MIN(fitting, MAX_STEP_ROWS)), MIN_PREFILL_ROWS);
    }
    return true;
}

static bool choose_token(Engine *engine, Job *job, const float *logits, Draw *draw, Error *err) {
    const History *history = &engine->runner.history;
    if (!logits_are_finite(logits, job->token_limit))
        return FAIL(err, ERROR_COMPUTE, "the model computed values that are not finite; its weights may be damaged");
    const Steering steering = job->hook->steer ? job->hook->steer(job) : (Steering){0};
    const Past past = {history->tokens, history->length, job->prompt_length};
    const int32_t token = steering.forces ? steering.forced
                                          : sampler_draw(engine->sampler, &job->sampling, logits, job->token_limit,
                                                         past, steering.allowed);
    if (token < 0)
        return FAIL(err, ERROR_INVALID, "the request bans every token");
    *draw = (Draw){.chosen.token = token};
    if (job->logprobs) {
        const double total = logits_log_total(logits, job->token_limit);
        draw->chosen.score = (float)(logits[token] - total);
        draw->best_count = logits_best(logits, job->token_limit, job->top_logprobs, draw->best);
        for (int i = 0; i < draw->best_count; i++)
            draw->best[i].score = (float)(draw->best[i].score - total);
    }
    return true;
}

static FinishReason generate(Engine *engine, Job *job, JobResult *result) {
    const int room = engine->runner.info.context - job->prompt_length;
    const int max_tokens = job->max_tokens < 0 ? room : MIN(job->max_tokens, room);
    const double start = clock_seconds();
    const float *logits = NULL;

    history_rewind(&engine->runner.history, job->prompt, job->prompt_length);
    result->cached_tokens = engine->runner.history.length;
    if (!prefill(engine, job, &logits, &result->error))
        return FINISH_ERROR;
    result->prompt_seconds = clock_seconds() - start;

    for (Draw draw = {0}; !is_cancelled(engine, job);) {
        if (result->reply_tokens == max_tokens)
            return FINISH_LENGTH;
        if (result->reply_tokens > 0 &&
            !runner_extend(&engine->runner, &draw.chosen.token, 1, 0, &logits, &result->error))
            return FINISH_ERROR;
        if (!choose_token(engine, job, logits, &draw, &result->error))
            return FINISH_ERROR;
        if (result->reply_tokens++ > 0)
            result->reply_seconds = clock_seconds() - start - result->prompt_seconds;
        if (job->hook->take(job, &draw) == VERDICT_STOP)
            return FINISH_STOP;
    }
    return FINISH_CANCELLED;
}

bool engine_accepts(const Engine *engine, int prompt_length, Error *err) {
    const int context = engine->runner.info.context;
    if (prompt_length == 0)
        return FAIL(err, ERROR_INVALID, "the prompt is empty");
    return prompt_length < context ||
           FAIL(err, ERROR_CONTEXT, "a prompt of %d tokens leaves no room to reply in a context of %d", prompt_length,
                context);
}

static void run_job(Engine *engine, Job *job) {
    JobResult result = {.reason = FINISH_CANCELLED, .prompt_tokens = job->prompt_length};
    if (!engine_accepts(engine, job->prompt_length, &result.error)) {
        result.reason = FINISH_ERROR;
    } else if (!is_cancelled(engine, job)) {
        result.reason = generate(engine, job, &result);
        if (result.reason == FINISH_ERROR)
            history_clear(&engine->runner.history);
    }
    pthread_mutex_lock(&engine->lock);
    engine->stats.computed_tokens += result.prompt_tokens - result.cached_tokens;
    engine->stats.cached_tokens += result.cached_tokens;
    engine->stats.reply_tokens += result.reply_tokens;
    engine->stats.running = 0;
    pthread_mutex_unlock(&engine->lock);
    job->hook->finish(job, &result);
}

// NULL once the engine is closing and no job is left.
static Job *next_job(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    while (engine->first == engine->end && !engine->closing)
        pthread_cond_wait(&engine->wake, &engine->lock);
    Job *job = engine->first == engine->end ? NULL : engine->queue[engine->first++ % COUNT_OF(engine->queue)];
    engine->stats.running = job != NULL;
    pthread_mutex_unlock(&engine->lock);
    return job;
}

static void *engine_main(void *argument) {
    for (Job *job; (job = next_job(argument));)
        run_job(argument, job);
    return NULL;
}

void engine_submit(Engine *engine, Job *job) {
    pthread_mutex_lock(&engine->lock);
    engine->queue[engine->end++ % COUNT_OF(engine->queue)] = job;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
}

// A real prefill and decode, so that a model that cannot run fails to load instead of failing its first request.
static bool prove_working(Engine *engine, int vocabulary, Error *err) {
    const int32_t prompt[8] = {0};
    const int length = MIN((int)COUNT_OF(prompt), engine->runner.info.context - 1);
    const float *logits;
    Draw draw;
    const bool ok = runner_extend(&engine->runner, prompt, length, 0, NULL, err) &&
                    runner_extend(&engine->runner, prompt, 1, 0, &logits, err) &&
                    choose_token(engine, &(Job){.token_limit = vocabulary, .hook = &(JobHook){0}}, logits, &draw, err);
    history_clear(&engine->runner.history);
    return ok;
}

static bool start(Engine *engine, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    const ModelConfig *config = &checkpoint->config;
    if (options->context == 1)
        return FAIL(err, ERROR_INVALID, "a context of one token has no room for a prompt and a reply");
    if (options->context > config->trained_context)
        log_line(LOG_WARNING, "the model was trained on %d tokens of context; replies get worse beyond that",
                 config->trained_context);
    engine->prefill_rows = MIN_PREFILL_ROWS;
    engine->sampler = sampler_new(config->vocabulary);
    if (!engine->sampler)
        return FAIL_MEMORY(err);
    engine->started = runner_open(&engine->runner, checkpoint, options, err) &&
                      prove_working(engine, config->vocabulary, err) &&
                      thread_start(&engine->thread, engine_main, engine, err);
    return engine->started;
}

Engine *engine_open(const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    Engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_out_of_memory(err);
        return NULL;
    }
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->wake, NULL);
    if (start(engine, checkpoint, options, err))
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
    runner_close(&engine->runner);
    pthread_cond_destroy(&engine->wake);
    pthread_mutex_destroy(&engine->lock);
    free(engine->sampler);
    free(engine);
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->runner.info;
}

EngineStats engine_stats(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    EngineStats stats = engine->stats;
    stats.waiting = (int)(engine->end - engine->first);
    pthread_mutex_unlock(&engine->lock);
    return stats;
}
