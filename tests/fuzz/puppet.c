#include "puppet.h"

#include "base/sizes.h"
#include "engine/speculation/settings.h"
#include "runtime/runtime.h"

enum { CONTEXT = 8192, UNSCRIPTED_TOKENS = 24 };

struct Engine {
    EngineInfo info;
};

static const Tokenizer *tokenizer;
static const TokenList *script;

void puppet_script(const Tokenizer *new_tokenizer, const TokenList *new_script) {
    tokenizer = new_tokenizer;
    script = new_script;
}

static int32_t choose_token(Steering steering, size_t position, unsigned *seed) {
    int32_t token = position < script->count ? script->ids[position] : tokenizer_eos(tokenizer);
    if (steering.allowed && !mask_has(steering.allowed, token))
        token = pick_token(tokenizer, steering.allowed, seed);
    return steering.forces || (steering.kept && !mask_has(steering.kept, token)) ? steering.forced : token;
}

static void generate(Job *job, JobResult *result) {
    const int most =
        MIN((int)script->count + UNSCRIPTED_TOKENS, job->options.max_tokens < 0 ? CONTEXT : job->options.max_tokens);
    unsigned seed = (unsigned)job->prompt_length;
    result->reason = FINISH_LENGTH;
    while (result->reply_tokens < most && result->reason == FINISH_LENGTH) {
        Draw draw = {.chosen.token = choose_token(job->hook->steer(job), (size_t)result->reply_tokens, &seed),
                     .best_count = job->options.logprobs ? job->options.top_logprobs : 0};
        draw.fills_reply = ++result->reply_tokens == most;
        for (int i = 0; i < draw.best_count; i++)
            draw.best[i].token = (draw.chosen.token + i) % job->token_limit;
        if (job->hook->take(job, &draw) == VERDICT_STOP)
            result->reason = FINISH_STOP;
    }
}

void engine_submit(Engine *engine, Job *job) {
    JobResult result = {.reason = FINISH_STOP, .prompt_tokens = job->prompt_length};
    REQUIRE(job->prompt_length > 0 && job->prompt_length <= engine->info.context);
    for (int i = 0; i < job->prompt_length; i++)
        REQUIRE(job->prompt[i] >= 0 && job->prompt[i] < tokenizer_size(tokenizer));
    for (int i = 0; i < job->dimensions; i++)
        job->embedding[i] = i == 0;
    if (!job->pooling)
        generate(job, &result);
    job->hook->finish(job, &result);
}

void engine_submit_all(Engine *engine, Job *const *jobs, int count) {
    for (int i = 0; i < count; i++)
        engine_submit(engine, jobs[i]);
}

bool engine_accepts(const Engine *engine, int prompt_length, Error *err) {
    return (prompt_length > 0 && prompt_length < engine->info.context) ||
           FAIL(err, ERROR_CONTEXT, "the prompt is empty or too long");
}

Engine *runtime_open_engine(Runtime *runtime, const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    static Engine engine = {{.context = CONTEXT, .threads = 1, .device = "none", .reason = "", .plan.parallel = 1}};
    (void)runtime, (void)checkpoint, (void)options, (void)err;
    return &engine;
}

void runtime_close_engine(Runtime *runtime, Engine *engine) {
    (void)runtime, (void)engine;
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

EngineStats engine_stats(Engine *engine) {
    (void)engine;
    return (EngineStats){0};
}

void engine_flush_cache(Engine *engine, const Owner *owner) {
    (void)engine, (void)owner;
}

uint64_t plan_total(const MemoryPlan *plan, int memory) {
    (void)plan, (void)memory;
    return 0;
}

bool speculation_open_drafter(Checkpoint *model, const char *path, const SpeculationOptions *options, Error *err) {
    (void)model, (void)path, (void)options, (void)err;
    return true;
}
