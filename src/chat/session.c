// Loads a model, and runs the thread that prepares requests for its engine.
#include "chat/session.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "base/thread.h"
#include "chat/draft_vocabulary.h"
#include "chat/embeddings.h"
#include "chat/reply.h"
#include "text/grammar/token_index.h"

static const Sampling DEFAULT_SAMPLING = {.temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0};

typedef struct Waiting {
    Reply *reply;
    STAILQ_ENTRY(Waiting) link;
} Waiting;

struct Session {
    LoadedModel model;
    SessionInfo info;
    char *name;
    TokenIndex *token_index;
    pthread_t preparer;

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    STAILQ_HEAD(, Waiting) queue;
    bool closing;
};

// Waits for a reply to prepare. NULL once the session is closing and none is left.
static Reply *next_reply(Session *session) {
    pthread_mutex_lock(&session->lock);
    while (STAILQ_EMPTY(&session->queue) && !session->closing)
        pthread_cond_wait(&session->changed, &session->lock);
    Waiting *waiting = STAILQ_FIRST(&session->queue);
    Reply *reply = waiting ? waiting->reply : NULL;
    if (waiting)
        STAILQ_REMOVE_HEAD(&session->queue, link);
    if (reply && session->closing)
        reply_cancel(reply);
    pthread_mutex_unlock(&session->lock);
    free(waiting);
    return reply;
}

static void *run_preparer(void *session) {
    use_plain_locale();
    for (Reply *reply = next_reply(session); reply; reply = next_reply(session))
        reply_start(reply);
    return NULL;
}

static Sampling choose_sampling(const RecommendedSampling *recommended) {
    return (Sampling){
        .repetition_penalty = recommended->repetition_penalty < 0 ? 1 : recommended->repetition_penalty,
        .repetition_window = -1,
        .temperature = recommended->temperature < 0 ? DEFAULT_SAMPLING.temperature : recommended->temperature,
        .top_k = recommended->top_k < 0 ? DEFAULT_SAMPLING.top_k : recommended->top_k,
        .top_p = recommended->top_p < 0 ? DEFAULT_SAMPLING.top_p : recommended->top_p,
        .min_p = recommended->min_p < 0 ? DEFAULT_SAMPLING.min_p : recommended->min_p,
    };
}

static uint64_t *mask_stop_tokens(const Tokenizer *tokenizer, Error *err) {
    const int size = tokenizer_size(tokenizer);
    uint64_t *allowed = calloc(DIVIDE_UP((size_t)size, 64), sizeof *allowed);
    if (!allowed)
        error_out_of_memory(err);
    for (int token = 0; allowed && token < size; token++)
        allowed[token / 64] |= (uint64_t)!tokenizer_is_stop(tokenizer, token) << token % 64;
    return allowed;
}

// The weights come last: a bad tokenizer is refused at once, and its parse tree is gone before they need the memory.
static bool load(Session *session, const Checkpoint *checkpoint, const char *template_source,
                 const EngineOptions *options, Error *err) {
    LoadedModel *model = &session->model;
    model->token_index = &session->token_index;
    model->tokenizer = tokenizer_load(checkpoint, err);
    model->template = model->tokenizer && draft_vocabulary_check(checkpoint, model->tokenizer, err)
                          ? chat_template_load(checkpoint, model->tokenizer, err)
                          : NULL;
    if (model->template && template_source && !chat_template_replace(model->template, slice_of(template_source), err))
        return false;
    model->endless = model->template ? mask_stop_tokens(model->tokenizer, err) : NULL;
    model->engine = model->endless ? engine_open(checkpoint, options, err) : NULL;
    if (!model->engine)
        return false;
    session->name = strdup(checkpoint->name);
    session->info = (SessionInfo){.name = session->name,
                                  .engine = *engine_info(model->engine),
                                  .vocabulary = tokenizer_size(model->tokenizer),
                                  .sampling = choose_sampling(&checkpoint->sampling),
                                  .recommended = checkpoint->sampling,
                                  .config = checkpoint->config,
                                  .type_name = checkpoint->type_name,
                                  .parameters = checkpoint->parameters,
                                  .weight_bytes = checkpoint->weight_bytes};
    return session->name || FAIL_MEMORY(err);
}

// With no preparer running. The engine goes first, since ending its jobs reads the tokenizer.
static void session_free(Session *session) {
    engine_close(session->model.engine);
    token_index_free(session->token_index);
    chat_template_free(session->model.template);
    tokenizer_free(session->model.tokenizer);
    free(session->model.endless);
    pthread_cond_destroy(&session->changed);
    pthread_mutex_destroy(&session->lock);
    free(session->name);
    free(session);
}

Session *session_open(const char *model_path, const ConfigOverrides *overrides, const EngineOptions *options,
                      Error *err) {
    Session *session = malloc(sizeof *session);
    if (!session) {
        error_out_of_memory(err);
        return NULL;
    }
    *session = (Session){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&session->queue);
    Checkpoint *checkpoint = checkpoint_open_with(model_path, overrides, err);
    const bool loaded = checkpoint && speculation_open_drafter(checkpoint, model_path, &options->speculation, err) &&
                        load(session, checkpoint, overrides ? overrides->chat_template : NULL, options, err);
    checkpoint_close(checkpoint);
    if (loaded && thread_start(&session->preparer, run_preparer, session, err))
        return session;
    session_free(session);
    return NULL;
}

void session_close(Session *session) {
    if (!session)
        return;
    pthread_mutex_lock(&session->lock);
    session->closing = true;
    pthread_cond_signal(&session->changed);
    pthread_mutex_unlock(&session->lock);
    pthread_join(session->preparer, NULL);
    session_free(session);
}

const SessionInfo *session_info(const Session *session) {
    return &session->info;
}

const LoadedModel *session_model(const Session *session) {
    return &session->model;
}

EngineStats session_stats(Session *session) {
    return engine_stats(session->model.engine);
}

bool session_can_generate(const Session *session, Error *err) {
    return !session->info.config.only_embeds ||
           FAIL(err, ERROR_UNSUPPORTED, "%s is an embedding model: it gives vectors, and cannot chat or write text",
                session->name);
}

bool session_can_chat(const Session *session, Error *err) {
    return session_can_generate(session, err) && chat_template_usable(session->model.template, err);
}

Reply *session_submit(Session *session, const Request *request, Error *err) {
    if (request->embeddings ? !embeddings_fit(request->embeddings, &session->info, err)
                            : !request->errand && !session_can_generate(session, err))
        return NULL;
    if (request->embeddings)
        embeddings_set_scope(request->embeddings, request->scope);
    Reply *reply = reply_new(&session->model, request);
    Waiting *waiting = malloc(sizeof *waiting);
    if (!reply || !waiting) {
        reply_free(reply);
        free(waiting);
        error_out_of_memory(err);
        return NULL;
    }
    waiting->reply = reply;
    pthread_mutex_lock(&session->lock);
    STAILQ_INSERT_TAIL(&session->queue, waiting, link);
    pthread_cond_signal(&session->changed);
    pthread_mutex_unlock(&session->lock);
    return reply;
}

uint64_t random_seed(void) {
    uint64_t seed;
    return getentropy(&seed, sizeof seed) == 0 ? seed : (uint64_t)(clock_seconds() * 1e9);
}
