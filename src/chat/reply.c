#include "chat/reply.h"

#include <stdlib.h>
#include <string.h>

#include "chat/reply_reader.h"

struct Reply {
    Job job; // first, so that the engine's hooks can cast
    const LoadedModel *model;
    Request request;
    Prompt prompt;
    ReplyReader reader;
};

// The callback may free the reply, so everything else is done first.
static void end(Reply *reply, const JobResult *result) {
    reply_reader_free(&reply->reader);
    free(reply->prompt.tokens.ids);
    reply->request.on_event(reply->request.user, &(Event){.kind = EVENT_END, .result = result});
}

static bool on_token(Job *job, int32_t token) {
    Reply *reply = (Reply *)job;
    const Tokenizer *tokenizer = reply->model->tokenizer;
    return reply_reader_take(&reply->reader, (ReplyToken){.kind = tokenizer_kind(tokenizer, token),
                                                          .bytes = tokenizer_bytes(tokenizer, token),
                                                          .ends_reply = tokenizer_is_stop(tokenizer, token)});
}

static void on_finish(Job *job, const JobResult *engine_result) {
    Reply *reply = (Reply *)job;
    JobResult result = *engine_result;
    reply_reader_finish(&reply->reader, &result);
    end(reply, &result);
}

Reply *reply_new(const LoadedModel *model, const Request *request) {
    Reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    *reply = (Reply){.job = {.max_tokens = request->max_tokens,
                             .token_limit = tokenizer_size(model->tokenizer),
                             .sampling = request->sampling,
                             .on_token = on_token,
                             .on_finish = on_finish},
                     .model = model,
                     .request = *request};
    return reply;
}

static bool prepend(TokenList *tokens, int32_t token, Error *err) {
    if (!ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + 1))
        return FAIL_MEMORY(err);
    memmove(tokens->ids + 1, tokens->ids, tokens->count++ * sizeof token);
    tokens->ids[0] = token;
    return true;
}

static bool encode_raw_prompt(const Tokenizer *tokenizer, Slice text, Prompt *out, Error *err) {
    TokenList *tokens = &out->tokens;
    if (!tokenizer_encode(tokenizer, text, NULL, tokens, err))
        return FAIL_IN(err, "the prompt");
    const int32_t bos = tokenizer_bos(tokenizer);
    if (tokenizer_adds_bos(tokenizer) && tokens->count && tokens->ids[0] != bos && !prepend(tokens, bos, err))
        return false;
    // The last token may merge with whatever continues the text.
    out->stable_length = tokens->count ? (int)tokens->count - 1 : 0;
    return true;
}

static ReplyPhase first_phase(const Reply *reply) {
    const Tokenizer *tokenizer = reply->model->tokenizer;
    if (!reply->request.conversation || tokenizer_find_added(tokenizer, THINK_OPEN) == NO_TOKEN ||
        tokenizer_find_added(tokenizer, THINK_CLOSE) == NO_TOKEN)
        return PHASE_ANSWER;
    return reply->prompt.starts_in_reasoning ? PHASE_REASONING : PHASE_UNDECIDED;
}

static bool prepare(Reply *reply, Error *err) {
    const LoadedModel *model = reply->model;
    const Request *request = &reply->request;
    Prompt *prompt = &reply->prompt;
    const bool encoded = request->conversation
                             ? chat_template_render(model->template, request->conversation, prompt, err)
                             : encode_raw_prompt(model->tokenizer, request->raw_prompt, prompt, err);
    if (!encoded || !engine_accepts(model->engine, (int)prompt->tokens.count, err))
        return false;
    reply->job.prompt = prompt->tokens.ids;
    reply->job.prompt_length = (int)prompt->tokens.count;
    reply->job.stable_length = prompt->stable_length;
    return reply_reader_init(&reply->reader, request, first_phase(reply), err);
}

void reply_start(Reply *reply) {
    JobResult refusal = {.reason = FINISH_ERROR};
    if (atomic_load(&reply->job.cancelled)) {
        end(reply, &(JobResult){.reason = FINISH_CANCELLED});
    } else if (!prepare(reply, &refusal.error)) {
        end(reply, &refusal);
    } else {
        reply->request.on_event(reply->request.user, &(Event){.kind = EVENT_START});
        engine_submit(reply->model->engine, &reply->job);
    }
}

void reply_cancel(Reply *reply) {
    atomic_store(&reply->job.cancelled, true);
}

void reply_free(Reply *reply) {
    free(reply);
}
