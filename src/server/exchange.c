#include "server/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "chat/inbox.h"
#include "server/body.h"
#include "server/http.h"

enum { MAX_EXCHANGES = 1024, MAX_HELD_BYTES = 512 << 20, STATUS_HUNG_UP = 499 };

// It lives until the session's last event, whether or not the client stays: the session borrows from it.
typedef struct Exchange {
    LIST_ENTRY(Exchange) link;
    Service *service;
    const Protocol *protocol;
    struct evhttp_request *request; // NULL once its reply has ended
    Connection *connection;         // NULL then too, and after a hang-up
    double arrived;
    json_object *body;
    size_t body_weight;
    Query query;
    Answer answer;
    Reply *reply;
    Inbox inbox;
    struct event *wake;
    bool streaming; // the status 200 has gone out
    bool hung_up;
    bool out_of_memory;
} Exchange;

static void exchange_free(Exchange *exchange) {
    LIST_REMOVE(exchange, link);
    exchange->service->exchange_count--;
    exchange->service->body_bytes -= exchange->body_weight;
    if (exchange->reply)
        reply_free(exchange->reply);
    if (exchange->wake)
        event_free(exchange->wake);
    inbox_free(&exchange->inbox);
    conversation_free(&exchange->query.conversation);
    json_object_put(exchange->body);
    buffer_free(&exchange->answer.reasoning);
    buffer_free(&exchange->answer.text);
    scores_free(&exchange->answer.scores);
    free(exchange->query.biases);
    free(exchange);
}

// A 4xx's message may quote the prompt, so the log gets only the field.
static void record_refusal(Service *service, struct evhttp_request *request, const Refusal *refusal) {
    const int status = refusal_status(refusal);
    const char *cause = status >= 500 || status == HTTP_ENTITYTOOLARGE ? refusal->error.message
                        : refusal->error.code == ERROR_CONTEXT         ? "the prompt does not fit the context"
                        : refusal->field[0]                            ? refusal->field
                                                                       : "refused";
    log_line(LOG_INFO, "%s %d: %s", http_path(request), status, cause);
    service->metrics.requests[status]++;
}

static void describe_divergence(const Conversation *conversation, const Event *end, Buffer *out) {
    if (end->result->diverged_at <= 0)
        return;
    buffer_printf(out, "; diverged at token %d", end->result->diverged_at);
    const int index = end->diverged_message;
    if (index >= 0 && (size_t)index < conversation->count)
        buffer_printf(out, ", in messages[%d] (%s)", index, role_name(conversation->messages[index].role));
}

static void record_result(const Exchange *exchange, const Event *end) {
    const JobResult *result = end->result;
    const int status = exchange->hung_up ? STATUS_HUNG_UP : HTTP_OK;
    const char *ending = exchange->hung_up ? "hung up" : result->reason == FINISH_LENGTH ? "length" : "stop";
    const double speed = result->reply_seconds > 0 ? (result->reply_tokens - 1) / result->reply_seconds : 0;
    Buffer divergence = {0};
    describe_divergence(&exchange->query.conversation, end, &divergence);
    log_line(LOG_INFO, "%s %d: %d prompt tokens (%d cached) in %.2f s, %d reply tokens at %.1f tokens/s, %s%s",
             http_path(exchange->request), status, result->prompt_tokens, result->cached_tokens, result->prompt_seconds,
             result->reply_tokens, speed, ending, buffer_string(&divergence));
    buffer_free(&divergence);

    Metrics *metrics = &exchange->service->metrics;
    metrics->requests[status]++;
    if (result->reason != FINISH_CANCELLED)
        metrics_time_reply(metrics, result, clock_seconds() - exchange->arrived);
}

bool service_check_open(const Service *service, Refusal *refusal) {
    if (!service->stopping)
        return true;
    refusal->status = HTTP_SERVUNAVAIL;
    return FAIL(&refusal->error, ERROR_LIMIT, "the server is shutting down");
}

static void stream_event(Exchange *exchange, const Event *event) {
    Buffer out = {0};
    exchange->protocol->write_event(&exchange->answer, event, &out);
    exchange->out_of_memory = !http_send_events(exchange->request, &out);
    scores_drop_all(&exchange->answer.scores);
    buffer_free(&out);
}

static void end_with_refusal(Exchange *exchange, const Refusal *refusal) {
    if (!exchange->streaming) {
        http_send_refusal(exchange->request, exchange->protocol, refusal);
        return;
    }
    Buffer out = {0};
    exchange->protocol->write_refusal(refusal, true, &out);
    http_send_events(exchange->request, &out);
    buffer_free(&out);
    http_end_stream(exchange->request);
}

static void end_with_answer(Exchange *exchange, const Event *end) {
    if (exchange->streaming) {
        stream_event(exchange, end);
        http_end_stream(exchange->request);
        return;
    }
    Buffer out = {0};
    exchange->protocol->write_whole(&exchange->answer, end->result, &out);
    http_send(exchange->request, HTTP_OK, JSON_TYPE, &out);
    buffer_free(&out);
}

static void end_reply(Exchange *exchange, const Event *end) {
    if (exchange->connection)
        connection_watch(exchange->connection, NULL, NULL);
    const JobResult *result = end->result;
    Refusal refusal = {0};
    if (exchange->out_of_memory)
        error_out_of_memory(&refusal.error);
    else if (result->reason == FINISH_ERROR)
        refusal.error = result->error;
    else if (result->reason == FINISH_CANCELLED && !exchange->hung_up)
        service_check_open(exchange->service, &refusal);

    if (refusal.error.code == ERROR_NONE) {
        record_result(exchange, end);
        end_with_answer(exchange, end);
    } else {
        record_refusal(exchange->service, exchange->request, &refusal);
        end_with_refusal(exchange, &refusal);
    }
    exchange->request = NULL;
    exchange->connection = NULL;
}

static void on_hang_up(void *user) {
    Exchange *exchange = user;
    exchange->hung_up = true;
    exchange->connection = NULL;
    reply_cancel(exchange->reply);
}

static void continue_reply(Exchange *exchange, const Event *event) {
    if (event->kind == EVENT_TOKEN) {
        exchange->out_of_memory = !scores_add(&exchange->answer.scores, event);
    } else if (exchange->query.stream) {
        if (event->kind == EVENT_START) { // not sooner, so that a prompt that is refused gets a real status
            http_begin_stream(exchange->request);
            exchange->streaming = true;
        }
        stream_event(exchange, event);
        if (!connection_keeps_up(exchange->connection)) {
            connection_watch(exchange->connection, NULL, NULL);
            on_hang_up(exchange);
        }
    } else if (event->kind != EVENT_START) {
        Buffer *gathered = event->kind == EVENT_REASONING ? &exchange->answer.reasoning : &exchange->answer.text;
        buffer_append(gathered, event->text.data, event->text.length);
        exchange->out_of_memory = gathered->failed;
    }
    if (exchange->out_of_memory)
        reply_cancel(exchange->reply);
}

static void on_event(void *user, const Event *event) {
    Exchange *exchange = user;
    if (!exchange->request)
        return;
    if (event->kind == EVENT_END)
        end_reply(exchange, event);
    else if (!exchange->out_of_memory && !exchange->hung_up)
        continue_reply(exchange, event);
}

// The one function here that runs on the session's threads.
static void wake_loop(void *user) {
    const Exchange *exchange = user;
    event_active(exchange->wake, 0, 0);
}

static void on_wake(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Exchange *exchange = user;
    if (inbox_take(&exchange->inbox, on_event))
        exchange_free(exchange);
}

static bool parse_body(Exchange *exchange, Refusal *refusal) {
    Service *service = exchange->service;
    const size_t room = MAX_HELD_BYTES - service->body_bytes;
    const bool parsed = body_parse(exchange->request, room, &exchange->body, &exchange->body_weight, refusal);
    service->body_bytes += exchange->body_weight;
    return parsed;
}

static bool read_query(Exchange *exchange, Refusal *refusal) {
    const RequestDefaults *defaults = exchange->service->defaults;
    Query *query = &exchange->query;
    query->vocabulary = session_info(exchange->service->session)->vocabulary;
    query->sampling = defaults->sampling;
    query->max_tokens = defaults->max_tokens;
    if (!defaults->seeded)
        query->sampling.seed = random_seed();
    if (defaults->template_arguments && // a copy, as the request adds to it and another thread reads it
        json_object_deep_copy(defaults->template_arguments, &query->conversation.template_arguments, NULL) != 0)
        return FAIL_MEMORY(&refusal->error);
    const Field body = {.value = exchange->body};
    return field_require(body, json_type_object, refusal) && exchange->protocol->read_query(&body, query, refusal);
}

static bool submit(Exchange *exchange, Error *err) {
    const Query *query = &exchange->query;
    const Request request = {
        .conversation = query->conversation.count ? &query->conversation : NULL,
        .raw_prompt = query->raw_prompt,
        .sampling = query->sampling,
        .max_tokens = query->max_tokens,
        .stops = query->stops,
        .stop_count = query->stop_count,
        .stop_tokens = query->stop_tokens,
        .stop_token_count = query->stop_token_count,
        .ignore_eos = query->ignore_eos,
        .logprobs = query->logprobs,
        .top_logprobs = query->top_logprobs,
        .on_event = inbox_put,
        .user = &exchange->inbox,
    };
    exchange->answer.scores.characters_before = count_characters(query->raw_prompt);
    exchange->wake = event_new(exchange->service->loop, -1, 0, on_wake, exchange);
    if (!exchange->wake)
        return FAIL_MEMORY(err);
    exchange->reply = session_submit(exchange->service->session, &request, err);
    return exchange->reply != NULL;
}

static Exchange *admit(Service *service, const Protocol *protocol, struct evhttp_request *request, Refusal *refusal) {
    if (service->exchange_count == MAX_EXCHANGES) {
        refusal->status = HTTP_SERVUNAVAIL;
        error_set(&refusal->error, ERROR_LIMIT, "the queue is full, with %d requests", MAX_EXCHANGES);
        return NULL;
    }
    Exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) {
        error_out_of_memory(&refusal->error);
        return NULL;
    }
    *exchange = (Exchange){.service = service, .protocol = protocol, .request = request, .arrived = clock_seconds()};
    exchange->answer = (Answer){.query = &exchange->query, .model_name = service->model_name, .created = time(NULL)};
    snprintf(exchange->answer.id, sizeof exchange->answer.id, "%016" PRIx64 "%016" PRIx64, random_seed(),
             random_seed());
    inbox_init(&exchange->inbox, wake_loop, exchange);
    LIST_INSERT_HEAD(&service->exchanges, exchange, link);
    service->exchange_count++;
    return exchange;
}

void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request,
                    Connection *connection) {
    Refusal refusal = {0};
    Exchange *exchange = admit(service, protocol, request, &refusal);
    if (exchange && parse_body(exchange, &refusal) && read_query(exchange, &refusal) &&
        submit(exchange, &refusal.error)) {
        exchange->connection = connection;
        connection_watch(connection, on_hang_up, exchange);
        return;
    }
    record_refusal(service, request, &refusal);
    http_send_refusal(request, protocol, &refusal);
    if (exchange)
        exchange_free(exchange);
}

void service_cancel_all(Service *service) {
    const Event end = {.kind = EVENT_END, .result = &(JobResult){.reason = FINISH_CANCELLED}};
    for (Exchange *exchange = LIST_FIRST(&service->exchanges); exchange; exchange = LIST_NEXT(exchange, link)) {
        reply_cancel(exchange->reply);
        on_event(exchange, &end); // the engine's step may outlast the process
    }
}
