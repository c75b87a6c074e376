#include "server/exchange.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/utf8.h"
#include "chat/inbox.h"
#include "server/http.h"

// It lives until the session's last event, whether or not the client stays: the session borrows from it.
typedef struct Exchange {
    LIST_ENTRY(Exchange) link;
    Service *service;
    const Protocol *protocol;
    struct evhttp_request *request;
    json_object *body;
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
    if (exchange->reply)
        reply_free(exchange->reply);
    if (exchange->wake)
        event_free(exchange->wake);
    inbox_free(&exchange->inbox);
    conversation_free(&exchange->query.conversation);
    json_object_put(exchange->body);
    buffer_free(&exchange->answer.reasoning);
    buffer_free(&exchange->answer.text);
    free(exchange);
}

// A 4xx's message may quote the prompt, so the log gets only the field.
static void log_refusal(struct evhttp_request *request, const Refusal *refusal) {
    const int status = refusal_status(refusal);
    const char *cause = status >= 500                          ? refusal->error.message
                        : refusal->error.code == ERROR_CONTEXT ? "the prompt does not fit the context"
                        : refusal->field[0]                    ? refusal->field
                                                               : "refused";
    log_line(LOG_INFO, "%s %d: %s", http_path(request), status, cause);
}

static void log_result(const Exchange *exchange, const JobResult *result) {
    const char *ending = exchange->hung_up ? "hung up" : result->reason == FINISH_LENGTH ? "length" : "stop";
    const double speed = result->reply_seconds > 0 ? (result->reply_tokens - 1) / result->reply_seconds : 0;
    log_line(LOG_INFO, "%s %d: %d prompt tokens (%d cached) in %.2f s, %d reply tokens at %.1f tokens/s, %s",
             http_path(exchange->request), exchange->hung_up ? 499 : HTTP_OK, result->prompt_tokens,
             result->cached_tokens, result->prompt_seconds, result->reply_tokens, speed, ending);
}

static void refuse_as_stopping(Refusal *refusal) {
    refusal->status = HTTP_SERVUNAVAIL;
    error_set(&refusal->error, ERROR_LIMIT, "the server is shutting down");
}

static void stream_event(Exchange *exchange, const Event *event) {
    Buffer out = {0};
    exchange->protocol->write_event(&exchange->answer, event, &out);
    exchange->out_of_memory = !http_send_events(exchange->request, &out);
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
    http_send_json(exchange->request, HTTP_OK, &out);
    buffer_free(&out);
}

static void end_reply(Exchange *exchange, const Event *end) {
    const JobResult *result = end->result;
    Refusal refusal = {0};
    if (exchange->out_of_memory)
        error_out_of_memory(&refusal.error);
    else if (result->reason == FINISH_ERROR)
        refusal.error = result->error;
    else if (result->reason == FINISH_CANCELLED && !exchange->hung_up)
        refuse_as_stopping(&refusal);

    if (refusal.error.code == ERROR_NONE) {
        log_result(exchange, result);
        end_with_answer(exchange, end);
    } else {
        log_refusal(exchange->request, &refusal);
        end_with_refusal(exchange, &refusal);
    }
}

static void continue_reply(Exchange *exchange, const Event *event) {
    if (exchange->query.stream) {
        if (event->kind == EVENT_START) { // not sooner, so that a prompt that is refused gets a real status
            http_begin_stream(exchange->request);
            exchange->streaming = true;
        }
        stream_event(exchange, event);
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
    if (event->kind == EVENT_END)
        end_reply(exchange, event);
    else if (!exchange->out_of_memory)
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

static void on_hang_up(struct evhttp_connection *connection, void *user) {
    (void)connection;
    Exchange *exchange = user;
    exchange->hung_up = true;
    reply_cancel(exchange->reply);
}

static bool parse_body(Exchange *exchange, Refusal *refusal) {
    struct evbuffer *input = evhttp_request_get_input_buffer(exchange->request);
    const size_t length = evbuffer_get_length(input);
    if (length > MAX_BODY_BYTES) {
        refusal->status = HTTP_ENTITYTOOLARGE;
        return FAIL(&refusal->error, ERROR_LIMIT, "the request body is larger than %d MiB", MAX_BODY_BYTES >> 20);
    }
    if (!length)
        return FAIL(&refusal->error, ERROR_INVALID, "the request body is empty; it must be a JSON object");
    const char *text = (const char *)evbuffer_pullup(input, -1);
    if (!text)
        return FAIL_MEMORY(&refusal->error);
    const size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return FAIL(&refusal->error, ERROR_INVALID, "the request body is not UTF-8 at byte %zu", valid);
    const bool parsed = json_parse(text, length, &exchange->body, &refusal->error);
    evbuffer_drain(input, length);
    return parsed;
}

static bool read_query(Exchange *exchange, Refusal *refusal) {
    const RequestDefaults *defaults = exchange->service->defaults;
    Query *query = &exchange->query;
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
        .on_event = inbox_put,
        .user = &exchange->inbox,
    };
    exchange->wake = event_new(exchange->service->loop, -1, 0, on_wake, exchange);
    if (!exchange->wake)
        return FAIL_MEMORY(err);
    exchange->reply = session_submit(exchange->service->session, &request, err);
    return exchange->reply != NULL;
}

static Exchange *admit(Service *service, const Protocol *protocol, struct evhttp_request *request, Refusal *refusal) {
    if (service->stopping) {
        refuse_as_stopping(refusal);
        return NULL;
    }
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
    *exchange = (Exchange){.service = service, .protocol = protocol, .request = request};
    exchange->answer = (Answer){.query = &exchange->query, .model_name = service->model_name, .created = time(NULL)};
    snprintf(exchange->answer.id, sizeof exchange->answer.id, "%016" PRIx64 "%016" PRIx64, random_seed(),
             random_seed());
    inbox_init(&exchange->inbox, wake_loop, exchange);
    LIST_INSERT_HEAD(&service->exchanges, exchange, link);
    service->exchange_count++;
    return exchange;
}

void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request) {
    Refusal refusal = {0};
    Exchange *exchange = admit(service, protocol, request, &refusal);
    if (exchange && parse_body(exchange, &refusal) && read_query(exchange, &refusal) &&
        submit(exchange, &refusal.error)) {
        http_watch(request, on_hang_up, exchange);
        return;
    }
    log_refusal(request, &refusal);
    http_send_refusal(request, protocol, &refusal);
    if (exchange)
        exchange_free(exchange);
}

void service_stop(Service *service) {
    service->stopping = true;
    for (Exchange *exchange = LIST_FIRST(&service->exchanges); exchange; exchange = LIST_NEXT(exchange, link))
        reply_cancel(exchange->reply);
}
