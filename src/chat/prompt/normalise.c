#include "chat/prompt/normalise.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/interner.h"

// Qwen's templates drop all reasoning before the last question, and a user's message in these tags is no question.
#define RESULT_OPEN "<tool_response>"
#define RESULT_CLOSE "</tool_response>"

// Claude Code opens its system text with this line, which differs from one conversation to the next.
#define BILLING_LINE "x-anthropic-billing-header:"

static const char TOOLS_OPENING[] = "You can call these functions:\n<tools>\n";
static const char TOOLS_CLOSING[] =
    "</tools>\nTo call one, write this and wait for its result, which will come in tool_response tags:\n" CALL_OPEN
    "\n{\"name\": \"NAME\", \"arguments\": {\"PARAMETER\": VALUE}}\n" CALL_CLOSE;

typedef struct {
    const TemplateTraits *traits;
    Fitted *out;
    FittedMessage lost; // takes the text once memory has run out
    bool failed;
} Fitter;

static FittedMessage *last_of(Fitter *fitter) {
    return fitter->out->count ? &fitter->out->messages[fitter->out->count - 1] : NULL;
}

static FittedMessage *add(Fitter *fitter, Role role, const Message *source) {
    Fitted *out = fitter->out;
    if (!ARRAY_RESERVE(out->messages, out->capacity, out->count + 1)) {
        fitter->failed = true;
        return &fitter->lost;
    }
    out->messages[out->count] = (FittedMessage){.role = role, .source = source};
    return &out->messages[out->count++];
}

static void put(FittedMessage *message, const char *text, TextOrigin origin) {
    jinja_output_append(&message->content, slice_of(text), origin);
}

// Frees `text`.
static void put_built(FittedMessage *message, Buffer *text, TextOrigin origin) {
    jinja_output_append(&message->content, slice_of_buffer(text), origin);
    message->content.text.failed |= text->failed;
    buffer_free(text);
}

static FittedMessage *go_on(FittedMessage *message, const char *gap) {
    put(message, message->content.text.length ? gap : "", ORIGIN_AUTHOR);
    return message;
}

// A new message, or the last one where the template wants speakers to take turns.
static FittedMessage *next_turn(Fitter *fitter, Role role, const Message *source) {
    FittedMessage *last = last_of(fitter);
    if (fitter->traits->can[SHOWS_SECOND_USER])
        return add(fitter, role, source);
    if (last && last->role == role && !last->call_count)
        return go_on(last, "\n\n");
    if (role == ROLE_ASSISTANT && (!last || last->role == ROLE_SYSTEM))
        add(fitter, ROLE_USER, NULL);
    return add(fitter, role, source);
}

static Slice without_billing_line(Slice text) {
    if (!slice_starts_with(text, BILLING_LINE))
        return text;
    const char *end = memchr(text.data, '\n', text.length) ?: text.data + text.length;
    while (*end == '\n')
        end++;
    return (Slice){end, text.length - (size_t)(end - text.data)};
}

static FittedMessage *opening_turn(Fitter *fitter, const Message *source) {
    const Role role = fitter->traits->lacks_system_role ? ROLE_USER : ROLE_SYSTEM;
    return fitter->out->count ? go_on(last_of(fitter), "\n\n") : add(fitter, role, source);
}

// The run of system messages at the start becomes one. Returns its length.
static size_t fit_opening(Fitter *fitter, const Message *messages, size_t count) {
    size_t at = 0;
    for (; at < count && messages[at].role == ROLE_SYSTEM; at++) {
        const Slice whole = slice_of_buffer(&messages[at].content), text = without_billing_line(whole);
        if (text.length || (!whole.length && !at))
            jinja_output_append(&opening_turn(fitter, &messages[at])->content, text, ORIGIN_AUTHOR);
    }
    return at;
}

static void describe_tools(Fitter *fitter, const Toolset *tools) {
    Buffer list = {0};
    for (size_t i = 0; i < tools->count; i++)
        if (!tools->items[i].is_deferred) {
            json_write(tools->items[i].definition, &list);
            buffer_append_string(&list, "\n");
        }
    FittedMessage *message = opening_turn(fitter, NULL);
    put(message, TOOLS_OPENING, ORIGIN_AUTHOR);
    put_built(message, &list, ORIGIN_USER);
    put(message, TOOLS_CLOSING, ORIGIN_AUTHOR);
}

// A user's message, or a system message after the opening.
static void fit_remark(Fitter *fitter, const Message *source) {
    const bool *can = fitter->traits->can, is_system = source->role == ROLE_SYSTEM;
    const Role role = is_system && can[SHOWS_LATE_SYSTEM] ? ROLE_SYSTEM : ROLE_USER;
    const bool disguised = role != source->role || source->is_aside;
    FittedMessage *message = next_turn(fitter, role, source);
    message->is_system_in_disguise = role != source->role && can[SHOWS_SYSTEM] && can[SHOWS_SECOND_USER];
    put(message, disguised ? RESULT_OPEN : "", ORIGIN_DISGUISE);
    jinja_output_append(&message->content, slice_of_buffer(&source->content), is_system ? ORIGIN_AUTHOR : ORIGIN_USER);
    put(message, disguised ? RESULT_CLOSE : "", ORIGIN_DISGUISE);
}

static void spell_call(FittedMessage *message, const ToolCall *call) {
    Buffer text = {0};
    buffer_append_string(&text, CALL_OPEN "\n{\"name\": \"");
    json_write_escaped(slice_of_buffer(&call->name), &text);
    buffer_append_string(&text, "\", \"arguments\": ");
    json_write(call->arguments, &text);
    buffer_append_string(&text, "}\n" CALL_CLOSE);
    put_built(go_on(message, "\n"), &text, ORIGIN_AUTHOR);
}

// With `count` of its calls, from `first` on. Its text goes with the first call.
static void fit_assistant(Fitter *fitter, const Message *source, size_t first, size_t count) {
    FittedMessage *message = next_turn(fitter, ROLE_ASSISTANT, source);
    message->has_reasoning = !first;
    if (!first)
        jinja_output_append(&message->content, slice_of_buffer(&source->content), ORIGIN_AUTHOR);
    if (count && fitter->traits->has_call_format) {
        message->calls = source->calls + first;
        message->call_count = count;
        return;
    }
    for (size_t i = first; i < first + count; i++)
        spell_call(message, &source->calls[i]);
}

static void fit_result(Fitter *fitter, const Message *source, Slice text) {
    if (fitter->traits->has_call_format) {
        jinja_output_append(&add(fitter, ROLE_TOOL, source)->content, text, ORIGIN_USER);
        return;
    }
    FittedMessage *last = last_of(fitter);
    FittedMessage *message = last && last->source && last->source->role == ROLE_TOOL
                                 ? go_on(last, "\n")
                                 : next_turn(fitter, ROLE_USER, source);
    put(message, RESULT_OPEN "\n", ORIGIN_AUTHOR);
    jinja_output_append(&message->content, text, ORIGIN_USER);
    put(message, "\n" RESULT_CLOSE, ORIGIN_AUTHOR);
}

typedef struct {
    size_t call; // the number of calls, if it answers none of them; SIZE_MAX for a remark
    const Message *message;
} Result;

static int compare_results(const void *a, const void *b) {
    const Result *left = a, *right = b;
    if (left->call != right->call)
        return left->call < right->call ? -1 : 1;
    return (left->message > right->message) - (left->message < right->message);
}

// Gives each result the number of its call. Where calls share an id, its results go to them in turn.
static bool match_results(const Message *caller, Result *results, size_t count) {
    const size_t calls = caller->call_count;
    size_t *due = calloc(2 * calls + 1, sizeof *due); // by id: the call that its next result answers
    if (!due)
        return false;
    size_t *next_alike = due + calls; // by call: the next with its id, or itself
    Interner ids = {0};
    bool ok = true;
    for (size_t call = calls; ok && call--;) {
        const int32_t known = ids.count;
        const int32_t id = intern(&ids, buffer_string(&caller->calls[call].id), caller->calls[call].id.length);
        ok = id >= 0;
        if (ok) {
            next_alike[call] = id == known ? call : due[id];
            due[id] = call;
        }
    }
    for (size_t i = 0; ok && i < count; i++) {
        const Message *message = &caller[1 + i];
        const int32_t id = interner_find(&ids, buffer_string(&message->call_id), message->call_id.length);
        results[i] = (Result){message->role != ROLE_TOOL ? SIZE_MAX : id < 0 ? calls : due[id], message};
        if (results[i].call < calls)
            due[id] = next_alike[due[id]];
    }
    interner_free(&ids);
    free(due);
    return ok;
}

// Templates show no ids, so order alone tells the model which result is which. Lists the `count` messages that follow
// the caller. NULL when out of memory.
static Result *order_results(const Message *caller, size_t count) {
    Result *results = calloc(count + 1, sizeof *results);
    if (!results || !match_results(caller, results, count)) {
        free(results);
        return NULL;
    }
    qsort(results, count, sizeof *results, compare_results);
    return results;
}

static bool is_question(const Message *message) {
    const Slice text = slice_trim(slice_of_buffer(&message->content));
    return message->role == ROLE_USER && !message->is_aside &&
           !(slice_starts_with(text, RESULT_OPEN) && slice_ends_with(text, RESULT_CLOSE));
}

// How many messages follow the caller, up to the last of its results.
static size_t count_round(const Message *caller, const Message *end) {
    size_t count = 0;
    for (const Message *at = caller + 1; at < end && at->role != ROLE_ASSISTANT && !is_question(at); at++)
        count = at->role == ROLE_TOOL ? (size_t)(at - caller) : count;
    return count;
}

static void fit_other(Fitter *fitter, const Message *source) {
    if (source->role == ROLE_TOOL)
        fit_result(fitter, source, slice_of_buffer(&source->content));
    else
        fit_remark(fitter, source);
}

// An assistant's message, its results, and then any remarks that stood among them. Returns how many messages those are.
static size_t fit_round(Fitter *fitter, const Message *caller, const Message *end) {
    const size_t count = count_round(caller, end);
    size_t next = 0, first = 0;
    Result *results = order_results(caller, count);
    fitter->failed |= !results;
    const bool one_by_one = fitter->traits->has_call_format && !fitter->traits->can[SHOWS_SECOND_CALL];
    do {
        const size_t calls = one_by_one ? MIN(1, caller->call_count) : caller->call_count;
        fit_assistant(fitter, caller, first, calls);
        size_t unanswered = first;
        first += calls;
        for (; results && next < count && (results[next].call < first || first == caller->call_count); next++) {
            for (; results[next].call < first && unanswered <= results[next].call; unanswered++)
                if (unanswered < results[next].call)
                    fit_result(fitter, results[next].message, slice_of("[This call gave no result.]"));
            fit_other(fitter, results[next].message);
        }
    } while (first < caller->call_count);
    free(results);
    return 1 + count;
}

// Qwen3.5 refuses a conversation with no question, and Llama 3 puts its tools in the one that comes first.
static bool lacks_question(const Fitter *fitter, const Message *first, const Message *end) {
    const Message *question = first;
    while (question < end && !is_question(question))
        question++;
    if (fitter->out->lists_tools && fitter->traits->call_format == CALLS_BARE)
        return question == end || question != first;
    return question == end && !fitter->traits->can[SHOWS_SYSTEM_ALONE];
}

bool fit_conversation(const Conversation *conversation, const TemplateTraits *traits, Fitted *out, Error *err) {
    const Message *messages = conversation->messages,
                  *end = messages + conversation->count - conversation->is_unfinished;
    const bool has_tools = conversation->tools.count; // even if none may be called, so that the prompt stays cached
    *out = (Fitted){.lists_tools = has_tools && traits->has_call_format};
    Fitter fitter = {traits, out, .failed = false};
    const Message *at = messages + fit_opening(&fitter, messages, (size_t)(end - messages));
    if (has_tools && !traits->has_call_format)
        describe_tools(&fitter, &conversation->tools);
    if (lacks_question(&fitter, at, end))
        next_turn(&fitter, ROLE_USER, NULL);
    while (at < end) {
        if (at->role == ROLE_ASSISTANT)
            at += fit_round(&fitter, at, end);
        else
            fit_other(&fitter, at++);
    }
    jinja_output_free(&fitter.lost.content);
    for (size_t i = 0; i < out->count; i++)
        fitter.failed |= out->messages[i].content.text.failed;
    return !fitter.failed || FAIL_MEMORY(err);
}

void fitted_free(Fitted *fitted) {
    for (size_t i = 0; i < fitted->count; i++)
        jinja_output_free(&fitted->messages[i].content);
    free(fitted->messages);
}

void fit_unmask(JinjaOutput *rendered) {
    const char *origins = rendered->origins.data;
    const size_t length = rendered->text.length;
    if (!length || !memchr(origins, ORIGIN_DISGUISE, length))
        return;
    JinjaOutput plain = {0};
    for (size_t start = 0, end = 0; start < length; start = end) {
        while (end < length && origins[end] == origins[start])
            end++;
        const Slice run = {rendered->text.data + start, end - start};
        if (origins[start] != ORIGIN_DISGUISE)
            jinja_output_append(&plain, run, (TextOrigin)origins[start]);
        else if (slice_starts_with(run, role_name(ROLE_USER)))
            jinja_output_append(&plain, slice_of(role_name(ROLE_SYSTEM)), ORIGIN_TEMPLATE);
    }
    jinja_output_free(rendered);
    *rendered = plain;
}
