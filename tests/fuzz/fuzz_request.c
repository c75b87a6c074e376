// Settings, a route's path, a body, then what the model writes. The request takes its whole way through a real
// template, its grammar and the route's writers, and every reply, event and refusal must be JSON.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "puppet.h"
#include "runtime/reply.h"
#include "server/apis/crane/crane.h"
#include "server/apis/llama/llama.h"
#include "server/routes.h"

enum { MAX_TEMPLATES = 8, MAX_CHOICES = 3 };

typedef struct {
    const Protocol *protocol;
    Query query;
    Answer answer;
    ApiError error;
    Buffer out;
    size_t ends;
} Exchange;

static Instance *instances[MAX_TEMPLATES];
static unsigned instance_count;

void fuzz_setup(void) {
    glob_t found;
    REQUIRE(glob("*.jinja", 0, NULL, &found) == 0 && found.gl_pathc <= MAX_TEMPLATES);
    for (; instance_count < found.gl_pathc; instance_count++) {
        Buffer source = {0};
        Error err;
        REQUIRE(file_read_all(found.gl_pathv[instance_count], SIZE_MAX, &source, &err));
        const ConfigOverrides overrides = {.has_pooling = true, .pooling = POOLING_LAST, .chat_template = source.data};
        instances[instance_count] = instance_open(NULL, "model.gguf", &overrides, &(EngineOptions){0}, &err);
        REQUIRE(instances[instance_count]);
        buffer_free(&source);
    }
    globfree(&found);
}

static void write_event(Exchange *exchange, const Event *event) {
    exchange->protocol->write_event(&exchange->answer, event, &exchange->out);
    choice_drop_sent(&exchange->answer.choice);
}

static void on_end(Exchange *exchange, const Event *end) {
    exchange->ends++;
    if (end->result->reason == FINISH_ERROR) {
        exchange->error.cause = end->result->error;
    } else if (!exchange->protocol->run_task) {
        answer_end_choice(&exchange->answer, end, exchange->answer.choice.index + 1 == MAX_CHOICES);
        if (exchange->query.stream)
            write_event(exchange, end);
        else
            exchange->protocol->write_whole(&exchange->answer, end, &exchange->out);
    }
}

static void on_event(void *user, const Event *event) {
    Exchange *exchange = user;
    if (event->kind == EVENT_END) {
        on_end(exchange, event);
        return;
    }
    REQUIRE(choice_add(&exchange->answer.choice, event, &exchange->query.conversation.tools));
    const bool is_text = event->kind >= EVENT_REASONING && event->kind <= EVENT_ARGUMENTS;
    const bool is_sent = exchange->protocol->streams_draws ? event->kind == EVENT_DRAW : is_text;
    if (exchange->query.stream && (is_sent || event->kind == EVENT_START))
        write_event(exchange, event);
}

static bool run_choice(Exchange *exchange, size_t index) {
    Request request = query_request(&exchange->query, index);
    request.options.reports_draws = exchange->protocol->streams_draws;
    request.on_event = on_event;
    request.user = exchange;
    Reply *reply = reply_new(instance_model(exchange->answer.instance), &request);
    REQUIRE(reply);
    choice_free(&exchange->answer.choice);
    exchange->answer.choice = (Choice){.index = index, .progress = reply_progress(reply)};
    reply_start(reply);
    REQUIRE(exchange->ends == index + 1);
    reply_free(reply);
    return exchange->error.cause.code == ERROR_NONE;
}

static bool answer(Exchange *exchange) {
    Embeddings *embeddings = exchange->query.request.embeddings;
    Error *err = &exchange->error.cause;
    if (embeddings &&
        !(embeddings_fit(embeddings, instance_info(exchange->answer.instance), err) && run_choice(exchange, 0)))
        return false;
    if (exchange->protocol->run_task)
        return exchange->protocol->run_task(&exchange->answer, &exchange->out, err);
    for (size_t index = 0; !exchange->answer.choice.is_last; index++)
        if (!run_choice(exchange, index))
            return false;
    return true;
}

static void check_stream(char *rest) {
    while (rest) {
        const char *line = strsep(&rest, "\n");
        if (slice_starts_with(slice_of(line), "data: "))
            REQUIRE(strcmp(line, "data: [DONE]") == 0 || is_json(slice_of(line + strlen("data: "))));
        else
            REQUIRE(!*line || slice_starts_with(slice_of(line), "event: "));
    }
}

static bool serve(const Protocol *protocol, const Dialect *dialect, const Instance *instance, json_object *body) {
    Exchange exchange = {protocol, .query = {dialect, dialect == &LLAMA_DIALECT,
                                             .vocabulary = instance_info(instance)->vocabulary, .load.room = SIZE_MAX}};
    RequestDefaults defaults = dialect_defaults(dialect, instance_info(instance));
    defaults.options.needs_seed = false;
    bool ok = query_read(&exchange.query, &defaults, body, protocol->read_query, &exchange.error);
    const Slice id = exchange.query.id.length ? exchange.query.id : slice_of("id");
    exchange.answer = (Answer){&exchange.query, instance, "model", .id = id};
    ok = accepted(ok && answer(&exchange), &exchange.error.cause);
    if (!ok) {
        buffer_truncate(&exchange.out, 0);
        protocol_error_writer(protocol, dialect)(&exchange.error, &exchange.out);
    }
    if (ok && exchange.query.stream && !protocol->run_task)
        check_stream(exchange.out.data);
    else
        REQUIRE(is_json(slice_of_buffer(&exchange.out)));
    buffer_free(&exchange.out);
    choice_free(&exchange.answer.choice);
    query_free(&exchange.query);
    return ok;
}

bool fuzz_one(Slice input) {
    Slice settings = take_part(&input);
    const Instance *instance = instances[take_choice(&settings, instance_count)];
    static const Dialect *const DIALECTS[] = {&HERON_DIALECT, &LLAMA_DIALECT, &CRANE_DIALECT};
    const Dialect *dialect = DIALECTS[take_choice(&settings, COUNT_OF(DIALECTS))];
    char path[64] = "";
    Slice given = take_part(&input);
    take_bytes(&given, path, sizeof path - 1);
    const ApiRoute *route = route_find(dialect, path);
    json_object *body = take_json(&input);
    TokenList script = {0};
    const Tokenizer *tokenizer = instance_model(instance)->tokenizer;
    puppet_script(tokenizer, &script);
    Error err;
    const bool served = route && route->protocol && json_object_is_type(body, json_type_object) &&
                        tokenizer_encode(tokenizer, input, NULL, &script, &err) &&
                        serve(route->protocol, dialect, instance, route->protocol->has_no_body ? NULL : body);
    free(script.ids);
    json_object_put(body);
    return served;
}
