#include "runtime/reply.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sizes.h"
#include "chat/output/constraint.h"
#include "runtime/embeddings.h"

struct Reply {
    Job job; // first, so that the engine's hooks can cast
    const LoadedModel *model;
    Request request;
    Prompt prompt;
    ReplyOptions output; // borrowed by the constraint
    ReplyParser parser;
    Constraint constraint;
    bool blames_field;
    Error fault; // of the constraint, which ends the reply
};

// The callback may free the reply, so everything else is done first.
static void end(Reply *reply, const JobResult *result) {
    const Event event = {
        .kind = EVENT_END,
        .result = result,
        .diverged_message = result->diverged_at ? prompt_message_at(&reply->prompt, result->diverged_at) : -1,
        .stop_string = reply_parser_stop_string(&reply->parser),
        .reasoning_tokens = reply->constraint.reasoning_tokens,
        .blames_field = reply->blames_field,
    };
    constraint_free(&reply->constraint);
    reply_parser_free(&reply->parser);
    prompt_free(&reply->prompt);
    reply->request.on_event(reply->request.user, &event);
}

static Steering steer(Job *job) {
    Reply *reply = (Reply *)job;
    Steering steering;
    constraint_steer(&reply->constraint, &reply->parser, &steering, &reply->fault);
    return steering;
}

static bool ends_reply(const Reply *reply, int32_t token) {
    for (int i = 0; i < reply->request.options.stop_token_count; i++)
        if (reply->request.options.stop_tokens[i] == token)
            return true;
    return tokenizer_is_stop(reply->model->tokenizer, token);
}

static void report_logprobs(const Reply *reply, const Draw *draw, bool ends_turn) {
    ScoredToken tokens[1 + MAX_TOP_LOGPROBS];
    for (int i = 0; i <= draw->best_count; i++) {
        const Candidate *candidate = i ? &draw->best[i - 1] : &draw->chosen;
        tokens[i] = (ScoredToken){candidate->token, candidate->score,
                                  tokenizer_bytes(reply->model->tokenizer, candidate->token)};
    }
    if (ends_turn)
        tokens[0].bytes = slice_of("");
    reply->request.on_event(reply->request.user,
                            &(Event){.kind = EVENT_TOKEN, .tokens = tokens, .token_count = 1 + draw->best_count});
}

// Clients send a call back in their own spelling, so the next prompt may differ where it opens.
static Verdict take(Job *job, const Draw *draw) {
    Reply *reply = (Reply *)job;
    if (reply->fault.code)
        return VERDICT_STOP;
    const Tokenizer *tokenizer = reply->model->tokenizer;
    const int32_t id = draw->chosen.token;
    const ReplyToken token = {tokenizer_kind(tokenizer, id), tokenizer_bytes(tokenizer, id), ends_reply(reply, id)};
    if (job->options.logprobs && (!token.ends_reply || reply->request.options.scores_last))
        report_logprobs(reply, draw, token.ends_reply);
    const bool goes_on = reply_parser_take(&reply->parser, token);
    if (!token.ends_reply)
        constraint_take(&reply->constraint, &reply->parser, draw);
    if (reply->request.options.reports_draws) {
        const DrawnToken drawn = {id, reply->parser.last.is_reasoning && !reply->request.options.reply.inline_reasoning,
                                  token.ends_reply, !goes_on || draw->fills_reply, draw->logits};
        reply->request.on_event(reply->request.user, &(Event){.kind = EVENT_DRAW, .drawn = &drawn});
    }
    if (!goes_on)
        return VERDICT_STOP;
    return reply->parser.last.opens_call ? VERDICT_SNAPSHOT_HINT : VERDICT_GO_ON;
}

static void finish(Job *job, const JobResult *engine_result) {
    Reply *reply = (Reply *)job;
    JobResult result = *engine_result;
    if (reply->fault.code) {
        result.reason = FINISH_ERROR;
        result.error = reply->fault;
    }
    reply_parser_finish(&reply->parser, &result);
    end(reply, &result);
}

Reply *reply_new(const LoadedModel *model, const Request *request) {
    static const JobHook HOOK = {steer, take, finish};
    Reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    *reply = (Reply){.job = {.scope = request->scope,
                             .token_limit = tokenizer_size(model->tokenizer),
                             .options = request->options.job,
                             .hook = &HOOK},
                     .model = model,
                     .request = *request};
    return reply;
}

static bool encode_raw_prompt(const Tokenizer *tokenizer, const Request *request, Prompt *out, Error *err) {
    return raw_text_encode(tokenizer, request->prompt, &out->tokens, err) || FAIL_IN(err, "the prompt");
}

static bool check_biases(const Sampling *sampling, int vocabulary, Error *err) {
    for (int i = 0; i < sampling->bias_count; i++)
        if (sampling->biases[i].token < 0 || sampling->biases[i].token >= vocabulary)
            return FAIL(err, ERROR_INVALID, "a logit bias names token %d, but the model's run from 0 to %d",
                        sampling->biases[i].token, vocabulary - 1);
    return true;
}

static void give_piece(void *user, PieceKind kind, Slice piece) {
    static const EventKind EVENTS[] = {[PIECE_REASONING] = EVENT_REASONING,
                                       [PIECE_TEXT] = EVENT_TEXT,
                                       [PIECE_NAME] = EVENT_CALL,
                                       [PIECE_ARGUMENTS] = EVENT_ARGUMENTS};
    const Request *request = user;
    request->on_event(request->user, &(Event){.kind = EVENTS[kind], .text = piece});
}

static bool prepare_reading(Reply *reply, Error *err) {
    const LoadedModel *model = reply->model;
    Request *request = &reply->request;
    const int left = engine_info(model->engine)->context - reply->job.prompt_length;
    const int room = request->options.job.max_tokens < 0 ? left : MIN(request->options.job.max_tokens, left);
    reply->output = request->options.reply;
    reply->output.tools = request->conversation ? &request->conversation->tools : NULL;
    reply->output.has_reasoning_budget = reply->output.reasoning_budget >= 0;
    reply->output.give = give_piece;
    reply->output.user = request;
    const ConstraintVocabulary vocabulary = {model->tokenizer, model->non_eos_mask, model->token_index};
    const ReplyStart *start = &reply->prompt.start;
    return constraint_init(&reply->constraint, vocabulary, &reply->output, start, room, &reply->blames_field, err) &&
           reply_parser_init(&reply->parser, &reply->output, start, constraint_call_check(&reply->constraint), err);
}

static bool prepare(Reply *reply, Error *err) {
    const LoadedModel *model = reply->model;
    const Request *request = &reply->request;
    Prompt *prompt = &reply->prompt;
    prompt->tokens.limit = engine_info(model->engine)->counted_tokens;
    const bool encoded = request->conversation ? chat_template_render_within(model->template, request->conversation,
                                                                             prompt->tokens.limit, prompt, err)
                                               : encode_raw_prompt(model->tokenizer, request, prompt, err);
    if (!encoded || !engine_accepts(model->engine, (int)prompt->tokens.count, err))
        return false;
    reply->job.prompt = prompt->tokens.ids;
    reply->job.prompt_length = (int)prompt->tokens.count;
    reply->job.turns = prompt->turns;
    reply->job.turn_count = prompt->turn_count;
    return check_biases(&request->options.job.sampling, reply->job.token_limit, err) && prepare_reading(reply, err);
}

// The paths of custom tools' grammars, and of what the schemas ask for in vain. A list that is too long is cut.
static void write_unenforced(const Reply *reply, char *out, size_t size) {
    const Toolset *tools = reply->request.conversation ? &reply->request.conversation->tools : &(Toolset){0};
    const Grammar *grammar = reply->constraint.grammar;
    size_t length = (size_t)snprintf(out, size, "%s", grammar ? buffer_string(&grammar->unenforced) : "");
    for (size_t i = 0; toolset_is_offered(tools) && i < tools->count && length < size; i++)
        if (tools->items[i].has_grammar && !tools->items[i].is_barred)
            length +=
                (size_t)snprintf(out + length, size - length, "%s%s", length ? ", " : "", tools->items[i].schema_path);
}

static void announce(Reply *reply) {
    const Request *request = &reply->request;
    char unenforced[1024];
    write_unenforced(reply, unenforced, sizeof unenforced);
    if (*unenforced)
        log_line(LOG_WARNING, "a schema or grammar is not enforced in full: %s", unenforced);
    const Event start = {.kind = EVENT_START,
                         .text = slice_of(unenforced),
                         .prompt_tokens = reply->job.prompt_length,
                         .grammar_bytes = reply->constraint.matcher ? matcher_bytes(reply->constraint.matcher) : 0};
    request->on_event(request->user, &start);
    reply_parser_begin(&reply->parser);
}

void reply_start(Reply *reply) {
    const Request *request = &reply->request;
    JobResult result = {.reason = FINISH_ERROR};
    if (atomic_load(&reply->job.cancelled)) {
        result.reason = FINISH_CANCELLED;
    } else if (request->kind == REQUEST_EMBED) {
        embeddings_start(request->embeddings, reply->model, request->scope, end, reply);
        return;
    } else if (request->kind == REQUEST_TASK) {
        if (request->task(request->task_user, &result.error))
            result.reason = FINISH_STOP;
    } else if (prepare(reply, &result.error)) {
        announce(reply);
        engine_submit(reply->model->engine, &reply->job);
        return;
    }
    result.prompt_tokens = (int)reply->prompt.tokens.count;
    end(reply, &result);
}

const JobProgress *reply_progress(const Reply *reply) {
    return &reply->job.progress;
}

void reply_cancel(Reply *reply) {
    atomic_store(&reply->job.cancelled, true);
    if (reply->request.kind == REQUEST_EMBED)
        embeddings_cancel(reply->request.embeddings);
}

void reply_free(Reply *reply) {
    free(reply);
}
