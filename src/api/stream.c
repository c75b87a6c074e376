// A stream keeps a reply's events as pieces, until its caller asks for them. It needs nothing of its model once the
// reply has ended, which is why a model may be closed first.
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/boundary.h"
#include "api/library.h"
#include "api/request_copy.h"
#include "chat/output/json_mender.h"

typedef struct {
    size_t text_end; // in the reply's text
    int32_t token;
    bool is_reasoning, is_stop;
} Piece;

typedef struct {
    char id[32];
    Buffer name, arguments;
} Call;

struct heron_stream {
    OwnedRequest owned;
    Reply *reply; // NULL until it is submitted
    atomic_bool cancelled;
    float *logits;                 // of its one piece, if they are wanted
    int logit_count, known_tokens; // the ids between these are padding

    // The reader's own.
    size_t read_count, read_calls;
    heron_tool_call given_call;
    Buffer piece_text;
    heron_status outcome; // once the end has been told

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    Buffer text;
    Piece *pieces;
    size_t count, capacity;
    size_t ready_count; // the last piece waits for the end, which may add text that was held back
    Call *calls;
    size_t call_count, call_capacity;
    size_t ready_calls; // those that are whole, once the reply has ended well
    bool out_of_memory, ended;
    JobResult result;
};

static void add_piece(heron_stream *stream, const DrawnToken *drawn) {
    stream->out_of_memory |= stream->text.failed || !ARRAY_RESERVE(stream->pieces, stream->capacity, stream->count + 1);
    if (stream->out_of_memory)
        return;
    stream->pieces[stream->count++] = (Piece){stream->text.length, drawn->id, drawn->is_reasoning, drawn->is_stop};
    stream->ready_count = stream->count - drawn->is_last;
    for (int token = 0; drawn->logits && token < stream->logit_count; token++)
        stream->logits[token] = token < stream->known_tokens ? drawn->logits[token] : -INFINITY;
}

static void open_call(heron_stream *stream, Slice name) {
    stream->out_of_memory |= !ARRAY_RESERVE(stream->calls, stream->call_capacity, stream->call_count + 1);
    if (stream->out_of_memory)
        return;
    Call *call = &stream->calls[stream->call_count++];
    *call = (Call){0};
    snprintf(call->id, sizeof call->id, "call_%016" PRIx64, random_seed());
    buffer_append(&call->name, name.data, name.length);
    stream->out_of_memory |= call->name.failed;
}

static void extend_call(heron_stream *stream, Slice text) {
    if (stream->out_of_memory)
        return;
    Buffer *arguments = &stream->calls[stream->call_count - 1].arguments;
    buffer_append(arguments, text.data, text.length);
    stream->out_of_memory |= arguments->failed;
}

// A call that the reply's end cut short is left out, so that no program runs it with half of its arguments.
static void settle_calls(heron_stream *stream) {
    const Buffer *last = &stream->calls[stream->call_count - 1].arguments;
    const bool is_whole = json_is_standard(slice_of_buffer(last), &stream->out_of_memory);
    stream->ready_calls = stream->out_of_memory ? 0 : stream->call_count - !is_whole;
}

static void add_end(heron_stream *stream, const JobResult *result) {
    stream->ended = true;
    stream->result = *result;
    if (stream->call_count && (result->reason == FINISH_STOP || result->reason == FINISH_LENGTH))
        settle_calls(stream);
    if (stream->out_of_memory || stream->text.failed) {
        stream->result.reason = FINISH_ERROR;
        error_out_of_memory(&stream->result.error);
    } else if (stream->owned.request.embeddings && result->reason == FINISH_STOP) {
        stream->ready_count = embeddings_count(stream->owned.request.embeddings);
    } else if (stream->ready_count < stream->count) {
        stream->pieces[stream->ready_count++].text_end = stream->text.length;
    }
}

static void on_event(void *user, const Event *event) {
    heron_stream *stream = user;
    pthread_mutex_lock(&stream->lock);
    if (event->kind == EVENT_TEXT || event->kind == EVENT_REASONING) {
        buffer_append(&stream->text, event->text.data, event->text.length);
    } else if (event->kind == EVENT_CALL) {
        open_call(stream, event->text);
    } else if (event->kind == EVENT_ARGUMENTS) {
        extend_call(stream, event->text);
    } else if (event->kind == EVENT_DRAW) {
        add_piece(stream, event->drawn);
        pthread_cond_broadcast(&stream->changed);
    } else if (event->kind == EVENT_END) {
        add_end(stream, event->result);
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&stream->lock);
}

static heron_stream *stream_new(void) {
    heron_stream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (heron_stream){.owned.request = {.on_event = on_event, .user = stream},
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER};
    return stream;
}

static bool stream_prepare(heron_stream **out, const heron_model *model, const heron_request *requests, size_t index,
                           bool classifies, Error *err) {
    heron_request given;
    if (!sized_read_at(&given, sizeof given, requests, index, "heron_request", err))
        return false;
    if (given.wants_logits && !classifies)
        return FAIL(err, ERROR_UNSUPPORTED, "only heron_classify gives logits");
    heron_stream *stream = *out = stream_new();
    if (!stream)
        return FAIL_MEMORY(err);
    stream->logit_count = given.wants_logits ? model->info.vocab_size : 0;
    stream->known_tokens = instance_info(model->instance)->vocabulary;
    stream->logits = stream->logit_count ? malloc(sizeof *stream->logits * stream->logit_count) : NULL;
    if (stream->logit_count && !stream->logits)
        return FAIL_MEMORY(err);
    const bool ok = request_copy(&stream->owned, &given, model->instance, err);
    if (classifies)
        stream->owned.request.options.job.max_tokens = 1;
    return ok;
}

static heron_status start(heron_model *model, const heron_request *requests, size_t count, bool classifies,
                          heron_stream **streams, heron_error *error) {
    Error err;
    for (size_t i = 0; streams && i < count; i++)
        streams[i] = NULL;
    if (!REQUIRE(model, &err) || (count && !REQUIRE(streams, &err)))
        return api_fail(&err, error);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = stream_prepare(&streams[i], model, requests, i, classifies, &err);
        if (!ok && count > 1)
            error_prefix(&err, "request %zu", i);
    }
    for (size_t i = 0; ok && i < count; i++) {
        streams[i]->reply = instance_submit(model->instance, &streams[i]->owned.request, &err);
        ok = streams[i]->reply;
    }
    if (ok)
        return HERON_OK;
    for (size_t i = 0; i < count; i++) {
        heron_stream_free(streams[i]);
        streams[i] = NULL;
    }
    return api_fail(&err, error);
}

heron_status heron_generate(heron_model *model, const heron_request *request, heron_stream **stream,
                            heron_error *error) {
    return start(model, request, 1, false, stream, error);
}

heron_status heron_generate_batch(heron_model *model, const heron_request *requests, size_t count,
                                  heron_stream **streams, heron_error *error) {
    return start(model, requests, count, false, streams, error);
}

heron_status heron_classify(heron_model *model, const heron_request *requests, size_t count, heron_stream **streams,
                            heron_error *error) {
    return start(model, requests, count, true, streams, error);
}

heron_status heron_embed(heron_model *model, const heron_embed_request *request, heron_stream **stream,
                         heron_error *error) {
    Error err;
    heron_embed_request given;
    if (stream)
        *stream = NULL;
    if (!REQUIRE(model, &err) || !REQUIRE(stream, &err) ||
        !sized_read(&given, sizeof given, request, "heron_embed_request", &err))
        return api_fail(&err, error);
    heron_stream *own = stream_new();
    if ((own || FAIL_MEMORY(&err)) && request_copy_inputs(&own->owned, &given, model->instance, &err))
        own->reply = instance_submit(model->instance, &own->owned.request, &err);
    if (!own || !own->reply) {
        heron_stream_free(own);
        return api_fail(&err, error);
    }
    *stream = own;
    return HERON_OK;
}

static bool has_piece(const heron_stream *stream) {
    return (stream->read_count < stream->ready_count || stream->read_calls < stream->ready_calls) &&
           !atomic_load(&stream->cancelled);
}

static heron_status give_embedding(heron_stream *stream, heron_piece *out) {
    const Embeddings *embeddings = stream->owned.request.embeddings;
    const heron_piece own = {.text = "",
                             .kind = HERON_PIECE_EMBEDDING,
                             .embedding = embeddings_vector(embeddings, stream->read_count++),
                             .dimensions = (size_t)embeddings_dimensions(embeddings)};
    sized_write(out, &own, sizeof own);
    return HERON_OK;
}

// The reply has ended, so its calls no longer move.
static heron_status give_call(heron_stream *stream, heron_piece *out) {
    const Call *call = &stream->calls[stream->read_calls++];
    stream->given_call = (heron_tool_call){sizeof stream->given_call, call->id, buffer_string(&call->name),
                                           buffer_string(&call->arguments)};
    const heron_piece own = {.text = "", .kind = HERON_PIECE_TOOL_CALL, .tool_call = &stream->given_call};
    sized_write(out, &own, sizeof own);
    return HERON_OK;
}

// The text is copied, since the engine's thread may move the reply's while the caller reads it.
static heron_status give_piece(heron_stream *stream, heron_piece *out, heron_error *error) {
    if (stream->owned.request.embeddings)
        return give_embedding(stream, out);
    if (stream->read_count == stream->ready_count)
        return give_call(stream, out);
    const Piece *piece = &stream->pieces[stream->read_count];
    const size_t start = stream->read_count ? piece[-1].text_end : 0;
    buffer_truncate(&stream->piece_text, 0);
    buffer_append(&stream->piece_text, buffer_string(&stream->text) + start, piece->text_end - start);
    if (stream->piece_text.failed)
        return api_fail_as(HERON_ERROR_MEMORY, "out of memory", error);
    stream->read_count++;
    const heron_piece own = {.text = buffer_string(&stream->piece_text),
                             .text_length = stream->piece_text.length,
                             .token = piece->token,
                             .kind = piece->is_reasoning ? HERON_PIECE_REASONING : HERON_PIECE_ANSWER,
                             .is_stop_token = piece->is_stop,
                             .logit_count = stream->logit_count,
                             .logits = stream->logits};
    sized_write(out, &own, sizeof own);
    return HERON_OK;
}

// The first answer stands, whatever is cancelled later.
static heron_status tell_end(heron_stream *stream, heron_error *error) {
    if (stream->outcome == HERON_OK)
        stream->outcome = atomic_load(&stream->cancelled) ? HERON_ERROR_CANCELLED : HERON_END;
    if (stream->outcome == HERON_ERROR_CANCELLED)
        return api_fail_as(HERON_ERROR_CANCELLED, "the reply was cancelled", error);
    if (stream->result.reason == FINISH_CANCELLED)
        return api_fail_as(HERON_ERROR_CANCELLED, "the model was closed", error);
    return stream->result.reason == FINISH_ERROR ? api_fail(&stream->result.error, error) : HERON_END;
}

heron_status heron_next(heron_stream *stream, heron_piece *piece, heron_error *error) {
    Error err;
    if (!REQUIRE(stream, &err) || !sized_check(piece, "heron_piece", &err))
        return api_fail(&err, error);
    pthread_mutex_lock(&stream->lock);
    bool ready;
    while (!(ready = has_piece(stream)) && !stream->ended)
        pthread_cond_wait(&stream->changed, &stream->lock);
    const heron_status status = ready ? give_piece(stream, piece, error) : tell_end(stream, error);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

void heron_cancel(heron_stream *stream) {
    if (!stream)
        return;
    atomic_store(&stream->cancelled, true);
    reply_cancel(stream->reply);
}

static void await_end(heron_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    while (!stream->ended)
        pthread_cond_wait(&stream->changed, &stream->lock);
    pthread_mutex_unlock(&stream->lock);
}

heron_status heron_get_summary(heron_stream *stream, heron_summary *summary, heron_error *error) {
    static const int32_t FINISHES[] = {[FINISH_STOP] = HERON_FINISH_STOP,
                                       [FINISH_LENGTH] = HERON_FINISH_LENGTH,
                                       [FINISH_CANCELLED] = HERON_FINISH_CANCELLED,
                                       [FINISH_ERROR] = HERON_FINISH_ERROR};
    Error err;
    if (!REQUIRE(stream, &err) || !sized_check(summary, "heron_summary", &err))
        return api_fail(&err, error);
    await_end(stream);
    const JobResult *result = &stream->result;
    const heron_summary own = {.finish = FINISHES[result->reason],
                               .prompt_tokens = result->prompt_tokens,
                               .cached_tokens = result->cached_tokens,
                               .reply_tokens = result->reply_tokens,
                               .queue_seconds = result->queue_seconds,
                               .prompt_seconds = result->prompt_seconds,
                               .reply_seconds = result->reply_seconds};
    sized_write(summary, &own, sizeof own);
    return HERON_OK;
}

void heron_stream_free(heron_stream *stream) {
    if (!stream)
        return;
    if (stream->reply) {
        reply_cancel(stream->reply);
        await_end(stream);
        reply_free(stream->reply);
    }
    request_free(&stream->owned);
    buffer_free(&stream->piece_text);
    buffer_free(&stream->text);
    pthread_cond_destroy(&stream->changed);
    pthread_mutex_destroy(&stream->lock);
    for (size_t i = 0; i < stream->call_count; i++) {
        buffer_free(&stream->calls[i].name);
        buffer_free(&stream->calls[i].arguments);
    }
    free(stream->calls);
    free(stream->pieces);
    free(stream->logits);
    free(stream);
}
