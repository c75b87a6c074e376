#include "server/core/http_exchange.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "runtime/inbox.h"
#include "runtime/instance.h"
#include "server/core/body.h"
#include "server/core/query.h"
#include "server/core/request_log.h"
#include "server/http/respond.h"

// What a prompt takes while it waits, and a reply that is not streamed once it is written out.
enum {
    BYTES_PER_PROMPT_TOKEN = 12,
    BYTES_PER_SCORE = 128,
    BYTES_PER_DIMENSION = 20,
};

enum { SMALL_REPLY_BYTES = 1 << 20, MIN_MATCHER_BYTES = 1 << 20 };

// Says when a stream has been silent for too long. Agents give up on silence, and ignore comments.

typedef struct {
    Instance *instance;
    void (*beat)(void *user);
    void *user;
    struct event *timer;
    int silent_seconds, stalled_seconds; // counted by its timer
    uint64_t steps;                      // the engine's, at the last tick
} Heartbeat;

enum { MAX_STEP_SECONDS = 60 };

static void heartbeat_tick(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Heartbeat *heartbeat = user;
    const uint64_t steps = instance_stats(heartbeat->instance).steps;
    heartbeat->stalled_seconds = steps == heartbeat->steps ? heartbeat->stalled_seconds + 1 : 0;
    heartbeat->steps = steps;
    if (++heartbeat->silent_seconds >= HEARTBEAT_SECONDS && heartbeat->stalled_seconds < MAX_STEP_SECONDS)
        heartbeat->beat(heartbeat->user);
}

// Calls `beat` whenever nothing has been sent for HEARTBEAT_SECONDS, but not once the engine has stalled: a client's
// timer is then all that can tell.
static bool heartbeat_start(Heartbeat *heartbeat, struct event_base *loop) {
    heartbeat->timer = event_new(loop, -1, EV_PERSIST, heartbeat_tick, heartbeat);
    return heartbeat->timer && event_add(heartbeat->timer, &(struct timeval){.tv_sec = 1}) == 0;
}

static void heartbeat_stop(Heartbeat *heartbeat) {
    if (heartbeat->timer)
        event_free(heartbeat->timer);
}

// An exchange lives until the instance's last event, whether or not the client stays: the instance borrows from it.
typedef struct Exchange {
    LIST_ENTRY(Exchange) link;
    Service *service;
    const Protocol *protocol;
    struct evhttp_request *request; // NULL once its reply has ended
    Connection *connection;         // NULL once its reply has ended, and after a hang-up
    double arrived;                 // when the request did, or when the choice before ended
    json_object *body;
    Query query;
    Answer answer;
    char own_id[48];
    Buffer whole; // the body of a reply that is not streamed; an task's is the instance's until it ends
    Reply *reply;
    Inbox inbox;
    struct event *wake, *probe_timer;
    Heartbeat heartbeat;
    bool streaming; // the status 200 has gone out
    bool hung_up, aborted;
    bool is_shortened; // its conversation was too long, and the same choice is to be tried again
    size_t reply_weight;
    ApiError failure; // of the server's own, which ends the reply; it has no error's code until then
} Exchange;

static void exchange_free(Exchange *exchange) {
    LIST_REMOVE(exchange, link);
    exchange->service->exchange_count--;
    exchange->service->body_bytes -= exchange->query.load.weight;
    exchange->service->reply_bytes -= exchange->reply_weight;
    reply_free(exchange->reply);
    if (exchange->wake)
        event_free(exchange->wake);
    if (exchange->probe_timer)
        event_free(exchange->probe_timer);
    heartbeat_stop(&exchange->heartbeat);
    inbox_free(&exchange->inbox);
    query_free(&exchange->query);
    json_object_put(exchange->body);
    choice_free(&exchange->answer.choice);
    buffer_free(&exchange->whole);
    free(exchange);
}

// Returns the request, for the caller to finish.
static struct evhttp_request *let_go(Exchange *exchange) {
    struct evhttp_request *request = exchange->request;
    if (exchange->connection)
        connection_watch(exchange->connection, NULL, NULL);
    exchange->request = NULL;
    exchange->connection = NULL;
    return request;
}

static bool has_failed(const Exchange *exchange) {
    return exchange->failure.cause.code != ERROR_NONE;
}

static bool fail_for_room(Exchange *exchange, const char *what) {
    exchange->failure.status = HTTP_SERVUNAVAIL;
    return FAIL(&exchange->failure.cause, ERROR_LIMIT,
                "the queue is full: the requests in it leave no room for %s of this size", what);
}

// Counts a reply that is being gathered, or fails the exchange. One that is `expected` to outgrow the limit fails now,
// and a small one is finished however full the server is.
static bool weigh_reply(Exchange *exchange, size_t weight, size_t expected) {
    Service *service = exchange->service;
    service->reply_bytes += weight - exchange->reply_weight;
    exchange->reply_weight = weight;
    if (exchange->query.load.weight + MAX(weight, expected) > service->limits.held)
        return FAIL(&exchange->failure.cause, ERROR_LIMIT,
                    "the reply would take more than the %zu MiB that the memory plan allows; %s",
                    service->limits.held >> 20,
                    exchange->protocol->run_task ? "send less at a time"
                                                 : "stream it, or ask for fewer choices, tokens or logprobs");
    return service_room(service) || weight <= SMALL_REPLY_BYTES || fail_for_room(exchange, "a reply");
}

// Frees `events`.
static void send_events(Exchange *exchange, Buffer *events) {
    if (events->length)
        exchange->heartbeat.silent_seconds = 0;
    if (!http_send_events(exchange->request, events))
        error_out_of_memory(&exchange->failure.cause);
    choice_drop_sent(&exchange->answer.choice);
    buffer_free(events);
}

static void end_with_error(Exchange *exchange, ApiError *error) {
    const Protocol *protocol = exchange->protocol;
    record_error(&exchange->service->metrics, http_path(exchange->request), error);
    if (!exchange->streaming) {
        http_send_error(let_go(exchange), protocol_error_writer(protocol, exchange->query.dialect), error);
        return;
    }
    Buffer out = {0};
    (protocol->write_failure ?: answer_write_failure)(&exchange->answer, error, &out);
    send_events(exchange, &out);
    http_end_stream(let_go(exchange));
}

static void stream_event(Exchange *exchange, const Event *event) {
    if (!exchange->streaming) // not sooner, so that a prompt that is refused gets a real status
        http_begin_stream(exchange->request);
    exchange->streaming = true;
    Buffer out = {0};
    exchange->protocol->write_event(&exchange->answer, event, &out);
    send_events(exchange, &out);
}

static void on_silence(void *user) {
    Exchange *exchange = user;
    if (!exchange->streaming || !exchange->connection || has_failed(exchange))
        return;
    Buffer out = {0};
    exchange->protocol->write_heartbeat(&exchange->answer, &out);
    send_events(exchange, &out);
}

// Samples of one prompt are alike, so those that have ended foretell the rest, within a factor of two.
static void gather_choice(Exchange *exchange, const Event *end) {
    const Query *query = &exchange->query;
    exchange->protocol->write_whole(&exchange->answer, end, &exchange->whole);
    const size_t length = exchange->whole.length, ended = exchange->answer.choice.index + 1;
    if (exchange->whole.failed)
        error_out_of_memory(&exchange->failure.cause);
    else
        weigh_reply(exchange, length, query->prompts.count > 1 ? 0 : length / ended * (size_t)query->samples / 2);
}

static void end_choice(Exchange *exchange, const Event *end) {
    Answer *answer = &exchange->answer;
    answer_end_choice(answer, end, exchange->hung_up || exchange->aborted);
    record_choice(&exchange->service->metrics, http_path(exchange->request),
                  exchange->hung_up ? STATUS_HUNG_UP : HTTP_OK, answer, end, clock_seconds() - exchange->arrived);
    if (!exchange->hung_up && exchange->query.stream)
        stream_event(exchange, end);
    else if (!exchange->hung_up)
        gather_choice(exchange, end);
    if (has_failed(exchange))
        end_with_error(exchange, &exchange->failure);
    if (!exchange->request || !answer->choice.is_last)
        return;
    if (exchange->streaming)
        http_end_stream(let_go(exchange));
    else
        http_send(let_go(exchange), HTTP_OK, JSON_TYPE, &exchange->whole);
}

static void end_task(Exchange *exchange) {
    const bool hung_up = exchange->hung_up; // then the end may be exchanges_cancel_all's, with the task at work
    if (!hung_up && !weigh_reply(exchange, exchange->whole.length, 0)) {
        end_with_error(exchange, &exchange->failure);
        return;
    }
    record_task(&exchange->service->metrics, http_path(exchange->request), hung_up ? STATUS_HUNG_UP : HTTP_OK);
    http_send(let_go(exchange), HTTP_OK, JSON_TYPE, hung_up ? &(Buffer){0} : &exchange->whole);
}

// Whether this is the first of an embedding request's two turns with the instance. The second is its task, which writes
// the vectors out.
static bool is_embedding(const Exchange *exchange) {
    return exchange->query.request.kind == REQUEST_EMBED && exchange->answer.choice.index == 0;
}

static void on_end(Exchange *exchange, const Event *end) {
    const JobResult *result = end->result;
    ApiError error = {.status = exchange->protocol->probe_seconds ? HTTP_SERVUNAVAIL : 0,
                      .prompt_tokens = result->prompt_tokens,
                      .context = instance_info(exchange->answer.instance)->engine.context};
    if (has_failed(exchange))
        error = exchange->failure;
    else if (result->reason == FINISH_ERROR)
        error.cause = result->error;
    else if (result->reason == FINISH_CANCELLED && !exchange->hung_up && !exchange->aborted)
        service_check_open(exchange->service, &error);
    if (end->blames_field)
        snprintf(error.field, sizeof error.field, "%.*s", (int)strcspn(result->error.message, " "),
                 result->error.message);

    exchange->is_shortened = error.cause.code == ERROR_CONTEXT && exchange->query.truncates && !exchange->hung_up &&
                             !exchange->aborted &&
                             truncation_drop_oldest(&exchange->query.conversation, error.prompt_tokens, error.context);
    if (exchange->is_shortened)
        return;
    if (error.cause.code != ERROR_NONE) {
        exchange->service->metrics.replies.failed += !exchange->protocol->run_task;
        end_with_error(exchange, &error);
    } else if (is_embedding(exchange) && !exchange->hung_up) {
        exchange->answer.total = *result;
    } else if (exchange->protocol->run_task) {
        end_task(exchange);
    } else {
        end_choice(exchange, end);
    }
}

static void on_hang_up(void *user) {
    Exchange *exchange = user;
    exchange->hung_up = true;
    exchange->connection = NULL;
    reply_cancel(exchange->reply);
}

static bool is_streamed(const Exchange *exchange, EventKind kind) {
    const bool is_text = kind >= EVENT_REASONING && kind <= EVENT_ARGUMENTS;
    return kind == EVENT_START || (exchange->protocol->streams_draws ? kind == EVENT_DRAW : is_text);
}

// A short schema may compile to megabytes, so a request that was admitted may have no room after all.
static bool note_start(Exchange *exchange, const Event *start) {
    const size_t weight = (size_t)start->prompt_tokens * BYTES_PER_PROMPT_TOKEN + start->grammar_bytes;
    const bool fits = weight <= service_room(exchange->service) || exchange->service->exchange_count == 1;
    exchange->query.load.weight += weight;
    exchange->service->body_bytes += weight;
    char paths[1024];
    snprintf(paths, sizeof paths, "%.*s", (int)start->text.length, start->text.data ?: "");
    if (*paths)
        evhttp_add_header(evhttp_request_get_output_headers(exchange->request), "Heron-Not-Enforced", paths);
    return fits || fail_for_room(exchange, "a prompt and schemas");
}

static void continue_reply(Exchange *exchange, const Event *event) {
    Choice *choice = &exchange->answer.choice;
    if (event->kind == EVENT_START && choice->index == 0 && !note_start(exchange, event)) {
        reply_cancel(exchange->reply);
        return;
    }
    if (!choice_add(choice, event, &exchange->query.conversation.tools)) {
        error_out_of_memory(&exchange->failure.cause);
    } else if (!exchange->query.stream) {
        const size_t text = choice->text.length + choice->reasoning.length; // is also kept in parts, and then written
        weigh_reply(
            exchange,
            exchange->whole.length + 3 * text + choice->logprobs.count * choice->logprobs.width * BYTES_PER_SCORE, 0);
    } else if (is_streamed(exchange, event->kind)) {
        stream_event(exchange, event);
        if (!connection_keeps_up(exchange->connection)) {
            connection_watch(exchange->connection, NULL, NULL);
            on_hang_up(exchange);
        }
    }
    if (has_failed(exchange))
        reply_cancel(exchange->reply);
}

static void on_event(void *user, const Event *event) {
    Exchange *exchange = user;
    if (!exchange->request)
        return;
    if (event->kind == EVENT_END)
        on_end(exchange, event);
    else if (!has_failed(exchange) && !exchange->hung_up)
        continue_reply(exchange, event);
}

// Ends the reply without waiting for the instance, which the engine's step may delay.
static void cut_short(Exchange *exchange, const JobResult *result) {
    reply_cancel(exchange->reply);
    on_event(exchange, &(Event){.kind = EVENT_END, .result = result});
}

static void on_probe_late(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Exchange *exchange = user;
    JobResult late = {.reason = FINISH_ERROR};
    error_set(&late.error, ERROR_LIMIT, "the model gave no token within %d s", exchange->protocol->probe_seconds);
    cut_short(exchange, &late);
}

// Runs on the instance's threads.
static void wake_loop(void *user) {
    const Exchange *exchange = user;
    event_active(exchange->wake, 0, 0);
}

// Runs on a preparer's thread.
static bool run_task(void *user, Error *err) {
    Exchange *exchange = user;
    return exchange->protocol->run_task(&exchange->answer, &exchange->whole, err) &&
           (!exchange->whole.failed || FAIL_MEMORY(err));
}

static size_t count_prompt_characters(const Tokenizer *tokenizer, RawText prompt) {
    size_t count = 0;
    for (size_t i = 0; i < prompt.count; i++) {
        const PromptPart *part = &prompt.parts[i];
        count += count_characters(part->token == NO_TOKEN ? part->text : tokenizer_bytes(tokenizer, part->token));
    }
    return count;
}

static bool submit(Exchange *exchange, Error *err) {
    const Protocol *protocol = exchange->protocol;
    const Query *query = &exchange->query;
    Choice *choice = &exchange->answer.choice;
    Instance *instance = exchange->service->instance;
    Request request = query_request(query, choice->index);
    request.scope.owner = exchange->answer.owner;
    request.weight = query->load.weight;
    const RequestLimits *limits = &exchange->service->limits;
    const size_t for_matcher = limits->matchers / (size_t)instance_info(instance)->engine.plan.parallel;
    request.options.reply.grammar_limits =
        (GrammarLimits){limits->held / 2, MAX(for_matcher, (size_t)MIN_MATCHER_BYTES)};
    request.options.reports_draws = protocol->streams_draws;
    if (protocol->run_task && !is_embedding(exchange))
        request.kind = REQUEST_TASK;
    request.task = run_task;
    request.task_user = exchange;
    request.on_event = inbox_put;
    request.user = &exchange->inbox;
    if (query->request.options.job.logprobs)
        choice->logprobs.characters_before =
            count_prompt_characters(instance_model(instance)->tokenizer, request.prompt);
    exchange->reply = instance_submit(instance, &request, err);
    if (!exchange->reply)
        return false;
    choice->progress = reply_progress(exchange->reply);
    exchange->service->metrics.replies.begun += !protocol->run_task && !exchange->is_shortened;
    return true;
}

static bool submit_next(Exchange *exchange) {
    Choice *choice = &exchange->answer.choice;
    choice_free(choice);
    *choice = (Choice){.index = choice->index + !exchange->is_shortened};
    reply_free(exchange->reply);
    exchange->reply = NULL;
    inbox_free(&exchange->inbox);
    inbox_init(&exchange->inbox, wake_loop, exchange);
    exchange->arrived = clock_seconds();
    ApiError error = {0};
    if (submit(exchange, &error.cause))
        return true;
    end_with_error(exchange, &error);
    return false;
}

static void on_wake(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Exchange *exchange = user;
    if (inbox_take(&exchange->inbox, on_event) && !(exchange->request && submit_next(exchange)))
        exchange_free(exchange);
}

static bool create_events(Exchange *exchange, Error *err) {
    struct event_base *loop = exchange->service->loop;
    const struct timeval patience = {.tv_sec = exchange->protocol->probe_seconds};
    exchange->wake = event_new(loop, -1, 0, on_wake, exchange);
    exchange->probe_timer = patience.tv_sec ? evtimer_new(loop, on_probe_late, exchange) : NULL;
    const bool timed =
        !patience.tv_sec || (exchange->probe_timer && evtimer_add(exchange->probe_timer, &patience) == 0);
    exchange->heartbeat = (Heartbeat){exchange->service->instance, on_silence, .user = exchange};
    const bool beats = exchange->query.stream && exchange->protocol->write_heartbeat;
    return (exchange->wake && timed && (!beats || heartbeat_start(&exchange->heartbeat, loop))) || FAIL_MEMORY(err);
}

static bool read_query(Exchange *exchange, ApiError *error) {
    Service *service = exchange->service;
    const Protocol *protocol = exchange->protocol;
    Query *query = &exchange->query;
    Answer *answer = &exchange->answer;
    query->continues_messages = service->options->continues_messages;
    query->vocabulary = instance_info(service->instance)->vocabulary;
    query->width = instance_info(service->instance)->config.width;
    if (!query_read(query, service->defaults, exchange->body, protocol->read_query, error))
        return false;
    if (!protocol->run_task)
        record_dropped(service, http_path(exchange->request), query);
    snprintf(answer->nonce, sizeof answer->nonce, "%016" PRIx64 "%016" PRIx64, random_seed(), random_seed());
    snprintf(exchange->own_id, sizeof exchange->own_id, "%s%s", protocol->id_prefix ?: "", answer->nonce);
    answer->id = query->id.length ? query->id : slice_of(exchange->own_id);
    return true;
}

static bool weigh_vectors(Exchange *exchange, ApiError *error) {
    const Embeddings *embeddings = exchange->query.request.embeddings;
    const int width = instance_info(exchange->answer.instance)->config.width;
    if (!embeddings || weigh_reply(exchange,
                                   embeddings_count(embeddings) * BYTES_PER_DIMENSION *
                                       MIN(embeddings_dimensions(embeddings) ?: width, width),
                                   0))
        return true;
    error->status = exchange->failure.status;
    error->cause = exchange->failure.cause;
    return false;
}

static bool read_request(Exchange *exchange, ApiError *error) {
    BodyLoad *load = &exchange->query.load;
    load->room = service_room(exchange->service);
    load->others = exchange->service->limits.held - load->room;
    const bool ok = (exchange->protocol->has_no_body || body_parse(exchange->request, load, &exchange->body, error)) &&
                    read_query(exchange, error);
    exchange->service->body_bytes += load->weight;
    return ok && weigh_vectors(exchange, error);
}

static Exchange *admit(Service *service, const Protocol *protocol, struct evhttp_request *request, ApiError *error) {
    if (service->exchange_count == MAX_HELD_REQUESTS) {
        error->status = HTTP_SERVUNAVAIL;
        error_set(&error->cause, ERROR_LIMIT, "the queue is full, with %d requests", MAX_HELD_REQUESTS);
        return NULL;
    }
    Exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) {
        error_out_of_memory(&error->cause);
        return NULL;
    }
    *exchange = (Exchange){.service = service,
                           .protocol = protocol,
                           .request = request,
                           .arrived = clock_seconds(),
                           .query.dialect = service->options->dialect,
                           .answer = {&exchange->query, service->instance, service->model_name, service->admitted++,
                                      .created = time(NULL), .max_bytes = service->limits.held,
                                      .owner = access_owner(&service->options->access, request)}};
    inbox_init(&exchange->inbox, wake_loop, exchange);
    LIST_INSERT_HEAD(&service->exchanges, exchange, link);
    service->exchange_count++;
    return exchange;
}

void exchange_begin(Service *service, const Protocol *protocol, struct evhttp_request *request,
                    Connection *connection) {
    ApiError error = {0};
    Exchange *exchange = admit(service, protocol, request, &error);
    if (exchange && read_request(exchange, &error) && create_events(exchange, &error.cause) &&
        submit(exchange, &error.cause)) {
        http_drop_body(request);
        exchange->connection = connection;
        connection_watch(connection, on_hang_up, exchange);
        return;
    }
    record_error(&service->metrics, http_path(request), &error);
    http_send_error(request, protocol_error_writer(protocol, service->options->dialect), &error);
    if (exchange)
        exchange_free(exchange);
}

void exchanges_cancel_all(Service *service) {
    Exchange *exchange;
    LIST_FOREACH (exchange, &service->exchanges, link)
        cut_short(exchange, &(JobResult){.reason = FINISH_CANCELLED});
}

int exchanges_abort(Service *service, const Owner *owner, Slice id) {
    int count = 0;
    Exchange *exchange;
    LIST_FOREACH (exchange, &service->exchanges, link) {
        const Slice own = exchange->answer.id;
        if (exchange->request && exchange->protocol->id_prefix && owner_equals(owner, &exchange->answer.owner) &&
            own.length == id.length && memcmp(own.data, id.data, id.length) == 0) {
            exchange->aborted = true;
            reply_cancel(exchange->reply);
            count++;
        }
    }
    return count;
}

void exchanges_find_running(const Service *service, const Answer *slots[MAX_PARALLEL]) {
    const Exchange *exchange;
    LIST_FOREACH (exchange, &service->exchanges, link) {
        const JobProgress *progress = exchange->answer.choice.progress;
        if (progress->running)
            slots[progress->slot] = &exchange->answer;
    }
}
