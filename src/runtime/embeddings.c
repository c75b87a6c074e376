// Inputs go to the engine through lanes, one for each sequence that it runs at once. They fill its steps, and yet a
// request that comes later waits only for the inputs that are in the lanes, not for all.
#include "runtime/embeddings.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/sizes.h"

typedef struct {
    RawText text;
    TokenList tokens;
} Input;

typedef struct {
    Job job; // first, so that the engine's hook can cast
    Embeddings *owner;
} Lane;

struct Embeddings {
    Pooling pooling;
    int dimensions;
    float *vectors; // [count, dimensions]
    Engine *engine;
    void (*end)(Reply *reply, const JobResult *result);
    Reply *reply;
    double started;
    Lane lanes[MAX_PARALLEL];

    pthread_mutex_t lock; // guards `taken`, `open_lanes` and `total`
    size_t taken;         // inputs that have entered a lane
    int open_lanes;
    JobResult total;

    size_t count;
    Input inputs[];
};

Embeddings *embeddings_new(size_t count, int dimensions) {
    Embeddings *embeddings = calloc(1, sizeof *embeddings + count * sizeof(Input));
    if (!embeddings)
        return NULL;
    pthread_mutex_init(&embeddings->lock, NULL);
    embeddings->count = count;
    embeddings->dimensions = dimensions;
    return embeddings;
}

void embeddings_free(Embeddings *embeddings) {
    if (!embeddings)
        return;
    for (size_t i = 0; i < embeddings->count; i++)
        free(embeddings->inputs[i].tokens.ids);
    pthread_mutex_destroy(&embeddings->lock);
    free(embeddings->vectors);
    free(embeddings);
}

void embeddings_set_input(Embeddings *embeddings, size_t index, RawText input) {
    embeddings->inputs[index].text = input;
}

size_t embeddings_count(const Embeddings *embeddings) {
    return embeddings->count;
}

int embeddings_dimensions(const Embeddings *embeddings) {
    return embeddings->dimensions;
}

const float *embeddings_vector(const Embeddings *embeddings, size_t index) {
    return embeddings->vectors + index * embeddings->dimensions;
}

bool embeddings_fit(Embeddings *embeddings, const InstanceInfo *model, Error *err) {
    const ModelConfig *config = &model->config;
    if (!config->pooling)
        return FAIL(err, ERROR_UNSUPPORTED,
                    "%s gives no embeddings, since it names no pooling; load an embedding model, or this one with "
                    "--pooling last or mean",
                    model->name);
    embeddings->pooling = config->pooling;
    embeddings->dimensions = embeddings->dimensions ?: config->width;
    return embeddings->dimensions <= config->width ||
           FAIL(err, ERROR_INVALID, "dimensions is %d, but the model's vectors have only %d", embeddings->dimensions,
                config->width);
}

// A failure leaves that input's length in the total.
static bool prepare(Embeddings *embeddings, const LoadedModel *model, Error *err) {
    ASSUME(embeddings->count > 0);
    const int context = engine_info(model->engine)->context;
    for (size_t i = 0; i < embeddings->count; i++) {
        Input *input = &embeddings->inputs[i];
        input->tokens.limit = engine_info(model->engine)->counted_tokens;
        if (!raw_text_encode_closed(model->tokenizer, input->text, &input->tokens, err))
            return FAIL_IN(err, "input %zu", i);
        if (!input->tokens.count)
            return FAIL(err, ERROR_INVALID, "input %zu is empty", i);
        if (input->tokens.count > (size_t)context) {
            embeddings->total.prompt_tokens = (int)input->tokens.count;
            return FAIL(err, ERROR_CONTEXT, "input %zu has %s%zu tokens, which do not fit in a context of %d", i,
                        token_list_overflows(&input->tokens) ? "at least " : "", input->tokens.count, context);
        }
    }
    embeddings->vectors = calloc(embeddings->count, sizeof *embeddings->vectors * embeddings->dimensions);
    return embeddings->vectors || FAIL_MEMORY(err);
}

// Puts the next input in the lane's job, for the caller to submit, or else closes the lane and returns false. The last
// lane to close ends the request, which may free everything.
static bool advance(Lane *lane) {
    Embeddings *embeddings = lane->owner;
    JobResult *total = &embeddings->total;
    pthread_mutex_lock(&embeddings->lock);
    const bool goes_on = total->reason == FINISH_STOP && embeddings->taken < embeddings->count;
    const size_t index = goes_on ? embeddings->taken++ : 0;
    const bool is_last = !goes_on && --embeddings->open_lanes == 0;
    pthread_mutex_unlock(&embeddings->lock);
    if (goes_on) {
        lane->job.prompt = embeddings->inputs[index].tokens.ids;
        lane->job.prompt_length = (int)embeddings->inputs[index].tokens.count;
        lane->job.embedding = embeddings->vectors + index * embeddings->dimensions;
    } else if (is_last) {
        total->prompt_seconds = clock_seconds() - embeddings->started - total->queue_seconds;
        embeddings->end(embeddings->reply, total);
    }
    return goes_on;
}

// The first input that does not end well decides for all.
static void finish(Job *job, const JobResult *result) {
    Lane *lane = (Lane *)job;
    Embeddings *embeddings = lane->owner;
    JobResult *total = &embeddings->total;
    pthread_mutex_lock(&embeddings->lock);
    total->prompt_tokens += result->prompt_tokens;
    total->cached_tokens += result->cached_tokens;
    if (job->embedding == embeddings->vectors)
        total->queue_seconds = result->queue_seconds;
    if (total->reason == FINISH_STOP && result->reason != FINISH_STOP) {
        total->reason = result->reason;
        total->error = result->error;
        embeddings_cancel(embeddings);
    }
    pthread_mutex_unlock(&embeddings->lock);
    if (advance(lane))
        engine_submit(embeddings->engine, job);
}

void embeddings_start(Embeddings *embeddings, const LoadedModel *model, CacheScope scope,
                      void (*end)(Reply *reply, const JobResult *result), Reply *reply) {
    static const JobHook HOOK = {.finish = finish};
    const int lanes = engine_info(model->engine)->plan.parallel;
    embeddings->total.reason = prepare(embeddings, model, &embeddings->total.error) ? FINISH_STOP : FINISH_ERROR;
    embeddings->engine = model->engine;
    embeddings->end = end;
    embeddings->reply = reply;
    embeddings->started = clock_seconds();
    embeddings->open_lanes = lanes;
    Job *jobs[MAX_PARALLEL];
    int job_count = 0;
    for (int i = 0; i < lanes; i++) {
        Lane *lane = &embeddings->lanes[i]; // its job may have been cancelled already, which must stay so
        lane->owner = embeddings;
        lane->job.token_limit = tokenizer_size(model->tokenizer);
        lane->job.scope = scope;
        lane->job.pooling = embeddings->pooling;
        lane->job.dimensions = embeddings->dimensions;
        lane->job.hook = &HOOK;
        if (advance(lane))
            jobs[job_count++] = &lane->job;
    }
    if (job_count)
        engine_submit_all(model->engine, jobs, job_count);
}

void embeddings_cancel(Embeddings *embeddings) {
    for (int i = 0; i < MAX_PARALLEL; i++)
        atomic_store(&embeddings->lanes[i].job.cancelled, true);
}
