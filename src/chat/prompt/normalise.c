#include "chat/prompt/normalise.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/formats/hermes.h"
#include "text/grammar/interner.h"

// Claude Code opens its system text with this line, which differs from one conversation to the next.
#define BILLING_LINE "x-anthropic-billing-header:"

// Disguises for the content of an assistant's message. The first stands in a message that is empty. The second makes up
// a whole turn, and is taken out together with the end of that turn.
#define EMPTY_ANSWER "(empty)"
#define MISSING_ANSWER "(missing)"

typedef struct {
    const TemplateTraits *traits;
    NormalConversation *out;
    bool inlines_reasoning;
    size_t ids;         // how many calls, and results with no call, have been numbered
    NormalMessage lost; // takes the text once memory has run out
    bool failed;
} Normaliser;

static NormalMessage *last_of(Normaliser *normaliser) {
    return normaliser->out->count ? &normaliser->out->messages[normaliser->out->count - 1] : NULL;
}

static NormalMessage *add(Normaliser *normaliser, Role role, const Message *source) {
    NormalConversation *out = normaliser->out;
    if (!ARRAY_RESERVE(out->messages, out->capacity, out->count + 1)) {
        normaliser->failed = true;
        return &normaliser->lost;
    }
    out->messages[out->count] = (NormalMessage){.role = role, .source = source};
    return &out->messages[out->count++];
}

static void put(NormalMessage *message, const char *text, TextOrigin origin) {
    jinja_output_append(&message->content, slice_of(text), origin);
}

// Frees `text`.
static void put_built(NormalMessage *message, Buffer *text, TextOrigin origin) {
    jinja_output_append(&message->content, slice_of_buffer(text), origin);
    message->content.text.failed |= text->failed;
    buffer_free(text);
}

static void put_mixed(NormalMessage *message, const JinjaOutput *text) {
    buffer_append(&message->content.text, text->text.data, text->text.length);
    buffer_append(&message->content.origins, text->origins.data, text->origins.length);
    message->content.text.failed |= text->text.failed || message->content.origins.failed;
}

static NormalMessage *go_on(NormalMessage *message, const char *gap) {
    put(message, message->content.text.length ? gap : "", ORIGIN_AUTHOR);
    return message;
}

// Whether the last message is a call or a result that the template shows as such.
static bool is_in_round(Normaliser *normaliser) {
    const NormalMessage *last = last_of(normaliser);
    return last && (last->call_count || last->role == ROLE_TOOL);
}

// A new message, or the last one where the template wants speakers to take turns. Mistral's templates do not count
// calls and results as a turn, and so want an answer before the user speaks again.
static NormalMessage *next_turn(Normaliser *normaliser, Role role, const Message *source) {
    const bool *can = normaliser->traits->can;
    if (role == ROLE_USER && is_in_round(normaliser) && !can[SHOWS_USER_AFTER_RESULT])
        put(add(normaliser, ROLE_ASSISTANT, NULL), MISSING_ANSWER, ORIGIN_DISGUISE);
    NormalMessage *last = last_of(normaliser);
    if (!can[SHOWS_SECOND_USER] && last && last->role == role && !last->call_count)
        return go_on(last, "\n\n");
    const bool is_first = !last || (normaliser->out->count == 1 && last->role == ROLE_SYSTEM);
    if (role == ROLE_ASSISTANT && is_first && !(can[SHOWS_ANSWER_FIRST] && can[SHOWS_SECOND_USER]))
        add(normaliser, ROLE_USER, NULL);
    return add(normaliser, role, source);
}

static Slice without_billing_line(Slice text) {
    if (!slice_starts_with(text, BILLING_LINE))
        return text;
    const char *end = memchr(text.data, '\n', text.length) ?: text.data + text.length;
    while (*end == '\n')
        end++;
    return (Slice){end, text.length - (size_t)(end - text.data)};
}

static NormalMessage *opening_turn(Normaliser *normaliser, const Message *source) {
    const Role role = normaliser->traits->lacks_system_role ? ROLE_USER : ROLE_SYSTEM;
    return normaliser->out->count ? go_on(last_of(normaliser), "\n\n") : add(normaliser, role, source);
}

// The run of system messages at the start becomes one. Returns its length.
static size_t add_opening(Normaliser *normaliser, const Message *messages, size_t count) {
    size_t at = 0;
    for (; at < count && messages[at].role == ROLE_SYSTEM; at++) {
        const Slice whole = slice_of_buffer(&messages[at].content), text = without_billing_line(whole);
        if (text.length || (!whole.length && !at))
            jinja_output_append(&opening_turn(normaliser, &messages[at])->content, text, ORIGIN_AUTHOR);
    }
    return at;
}

static void describe_tools(Normaliser *normaliser, const Toolset *tools) {
    Buffer list = {0};
    for (size_t i = 0; i < tools->count; i++)
        if (!tools->items[i].is_deferred) {
            json_write(tools->items[i].definition, &list);
            buffer_append_string(&list, "\n");
        }
    NormalMessage *message = opening_turn(normaliser, NULL);
    put(message, HERMES_TOOLS_OPENING, ORIGIN_AUTHOR);
    put_built(message, &list, ORIGIN_USER);
    put(message, HERMES_TOOLS_CLOSING, ORIGIN_AUTHOR);
}

// A user's message, or a system message after the opening. Qwen's templates drop all reasoning before the last
// question, and a user's message in the tags of a result is no question.
static void add_remark(Normaliser *normaliser, const Message *source) {
    const bool *can = normaliser->traits->can, is_system = source->role == ROLE_SYSTEM;
    const Role role = is_system && can[SHOWS_LATE_SYSTEM] ? ROLE_SYSTEM : ROLE_USER;
    const bool disguised = role != source->role || source->is_aside;
    NormalMessage *message = next_turn(normaliser, role, source);
    message->is_system_in_disguise = role != source->role && can[SHOWS_SYSTEM] && can[SHOWS_SECOND_USER];
    put(message, disguised ? HERMES_RESULT_OPEN : "", ORIGIN_DISGUISE);
    jinja_output_append(&message->content, slice_of_buffer(&source->content), is_system ? ORIGIN_AUTHOR : ORIGIN_USER);
    put(message, disguised ? HERMES_RESULT_CLOSE : "", ORIGIN_DISGUISE);
}

// Models write a space after each comma and colon, and the prefix cache holds their calls so.
static void write_spaced(json_object *value, Buffer *out) {
    Buffer compact = {0};
    json_write(value, &compact);
    bool in_string = false, is_escaped = false;
    for (size_t i = 0; i < compact.length; i++) {
        const char byte = compact.data[i];
        in_string ^= byte == '"' && !is_escaped;
        is_escaped = byte == '\\' && !is_escaped;
        buffer_append(out, &byte, 1);
        if (!in_string && (byte == ',' || byte == ':'))
            buffer_append_string(out, " ");
    }
    out->failed |= compact.failed;
    buffer_free(&compact);
}

static void spell_call(Normaliser *normaliser, NormalMessage *message, const ToolCall *call) {
    Buffer arguments = {0}, text = {0};
    write_spaced(call->arguments, &arguments);
    normaliser->traits->format.calls->write_call(slice_of_buffer(&call->name), slice_of_buffer(&arguments), &text);
    text.failed |= arguments.failed;
    buffer_free(&arguments);
    put_built(message, &text, ORIGIN_AUTHOR);
}

// A client's id is kept if the template takes it. Any other becomes the call's number in the conversation, which stays
// the same as that grows.
static void shorten_id(Normaliser *normaliser, NormalMessage *message, const Buffer *id, size_t number) {
    if (normaliser->traits->can[SHOWS_ANY_ID])
        return;
    bool is_short = id->length == SHORT_ID_BYTES;
    for (size_t i = 0; is_short && i < id->length; i++)
        is_short = isalnum((unsigned char)id->data[i]);
    if (is_short)
        buffer_append(&message->short_ids, id->data, id->length);
    else
        buffer_printf(&message->short_ids, "call%05zu", (number + 1) % 100000);
}

static void put_think_block(NormalMessage *message, const ReasoningFormat *format, const Buffer *reasoning) {
    put(message, format->opening, ORIGIN_AUTHOR);
    jinja_output_append(&message->content, slice_of_buffer(reasoning), ORIGIN_AUTHOR);
    put(message, format->closing, ORIGIN_AUTHOR);
}

// An assistant's message with `count` of its calls, from `first` on. Its reasoning and text go with the first call.
static void add_assistant(Normaliser *normaliser, const Message *source, size_t first, size_t count) {
    NormalMessage *message = next_turn(normaliser, ROLE_ASSISTANT, source);
    message->has_reasoning = !first;
    if (!first && source->reasoning.length && normaliser->inlines_reasoning)
        put_think_block(message, normaliser->traits->format.reasoning, &source->reasoning);
    if (!first)
        jinja_output_append(&message->content, slice_of_buffer(&source->content), ORIGIN_AUTHOR);
    for (size_t i = first; i < first + count; i++)
        if (normaliser->traits->shows_calls) {
            message->calls = source->calls + first;
            message->call_count = count;
            shorten_id(normaliser, message, &source->calls[i].id, normaliser->ids + i);
        } else {
            put(message, i || source->content.length ? "\n" : "", ORIGIN_AUTHOR);
            spell_call(normaliser, message, &source->calls[i]);
        }
}

// `id` and `number` are those of the call that it answers.
static void add_result(Normaliser *normaliser, const Message *source, Slice text, const Buffer *id, size_t number) {
    const bool *can = normaliser->traits->can;
    if (normaliser->traits->shows_calls &&
        (is_in_round(normaliser) || (can[SHOWS_STRAY_RESULT] && can[SHOWS_SECOND_USER]))) {
        NormalMessage *message = add(normaliser, ROLE_TOOL, source);
        jinja_output_append(&message->content, text, ORIGIN_USER);
        shorten_id(normaliser, message, id, number);
        return;
    }
    NormalMessage *last = last_of(normaliser);
    NormalMessage *message = last && last->source && last->source->role == ROLE_TOOL
                                 ? go_on(last, "\n")
                                 : next_turn(normaliser, ROLE_USER, source);
    put(message, HERMES_RESULT_OPEN "\n", ORIGIN_AUTHOR);
    jinja_output_append(&message->content, text, ORIGIN_USER);
    put(message, "\n" HERMES_RESULT_CLOSE, ORIGIN_AUTHOR);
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

// Most templates show no ids, so order alone tells the model which result is which. Lists the `count` messages that
// follow the caller. NULL when out of memory.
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
           !(slice_starts_with(text, HERMES_RESULT_OPEN) && slice_ends_with(text, HERMES_RESULT_CLOSE));
}

// How many messages follow the caller, up to the last of its results.
static size_t count_round(const Message *caller, const Message *end) {
    size_t count = 0;
    for (const Message *at = caller + 1; at < end && at->role != ROLE_ASSISTANT && !is_question(at); at++)
        count = at->role == ROLE_TOOL ? (size_t)(at - caller) : count;
    return count;
}

// A remark, or a result that answers no call.
static void add_other(Normaliser *normaliser, const Message *source) {
    if (source->role == ROLE_TOOL)
        add_result(normaliser, source, slice_of_buffer(&source->content), &source->call_id, normaliser->ids++);
    else
        add_remark(normaliser, source);
}

// The result of one of the caller's calls, after a line for each call from `*unanswered` on that has none.
static void add_answer_to_call(Normaliser *normaliser, const Message *caller, Result result, size_t *unanswered) {
    for (; *unanswered < result.call; ++*unanswered)
        add_result(normaliser, result.message, slice_of("[This call gave no result.]"), &caller->calls[*unanswered].id,
                   normaliser->ids + *unanswered);
    add_result(normaliser, result.message, slice_of_buffer(&result.message->content), &caller->calls[result.call].id,
               normaliser->ids + result.call);
    *unanswered = result.call + 1;
}

// An assistant's message, its results, and then any remarks that stood among them. Returns how many messages those are.
static size_t add_round(Normaliser *normaliser, const Message *caller, const Message *end) {
    const size_t count = count_round(caller, end);
    size_t next = 0, first = 0;
    Result *results = order_results(caller, count);
    normaliser->failed |= !results;
    const bool one_by_one = normaliser->traits->shows_calls && !normaliser->traits->can[SHOWS_SECOND_CALL];
    do {
        const size_t calls = one_by_one ? MIN(1, caller->call_count) : caller->call_count;
        add_assistant(normaliser, caller, first, calls);
        size_t unanswered = first;
        first += calls;
        for (; results && next < count && results[next].call < first; next++)
            add_answer_to_call(normaliser, caller, results[next], &unanswered);
    } while (first < caller->call_count);
    normaliser->ids += caller->call_count;
    for (; results && next < count; next++)
        add_other(normaliser, results[next].message);
    free(results);
    return 1 + count;
}

// Qwen3.5 refuses a conversation with no question. Llama 3, whose calls fill the answer, puts its tools in the message
// that comes first.
static bool lacks_question(const Normaliser *normaliser, const Message *first, const Message *end) {
    const Message *question = first;
    while (question < end && !is_question(question))
        question++;
    if (normaliser->out->lists_tools && normaliser->traits->format.calls->fills_answer)
        return question == end || question != first;
    return question == end && !normaliser->traits->can[SHOWS_SYSTEM_ALONE];
}

// Mistral Nemo's template puts the system text in the last message if that is the user's, and otherwise drops it. The
// last user's message gets it here instead, so the prompt does not change when a result follows.
static void keep_system_text(Normaliser *normaliser) {
    NormalMessage *first = normaliser->out->messages, *last = last_of(normaliser), *user = last;
    if (!last || first->role != ROLE_SYSTEM || last->role == ROLE_USER)
        return;
    while (user > first && user->role != ROLE_USER)
        user--;
    if (user == first)
        return;
    NormalMessage joined = {0};
    put_mixed(&joined, &first->content);
    put(&joined, "\n\n", ORIGIN_AUTHOR);
    put_mixed(&joined, &user->content);
    jinja_output_free(&user->content);
    user->content = joined.content;
}

static void message_free(NormalMessage *message) {
    jinja_output_free(&message->content);
    buffer_free(&message->short_ids);
}

bool normalise(const Conversation *conversation, const TemplateTraits *traits, NormalConversation *out, Error *err) {
    const Message *messages = conversation->messages,
                  *end = messages + conversation->count - conversation->is_unfinished;
    const bool has_tools = conversation->tools.count; // even if none may be called, so that the prompt stays cached
    *out = (NormalConversation){.lists_tools = has_tools && traits->tools_variable};
    Normaliser normaliser = {
        traits, out, .inlines_reasoning = traits->inlines_reasoning && !conversation_forbids_reasoning(conversation)};
    const Message *at = messages + add_opening(&normaliser, messages, (size_t)(end - messages));
    if (has_tools && !out->lists_tools)
        describe_tools(&normaliser, &conversation->tools);
    if (lacks_question(&normaliser, at, end))
        next_turn(&normaliser, ROLE_USER, NULL);
    while (at < end) {
        if (at->role == ROLE_ASSISTANT)
            at += add_round(&normaliser, at, end);
        else
            add_other(&normaliser, at++);
    }
    if (traits->shows_calls && !traits->can[SHOWS_SYSTEM_BEFORE_RESULT])
        keep_system_text(&normaliser);
    message_free(&normaliser.lost);
    for (size_t i = 0; i < out->count; i++) {
        NormalMessage *message = &out->messages[i];
        const bool is_empty = message->role == ROLE_ASSISTANT && !message->content.text.length && !message->call_count;
        if (is_empty && !traits->can[SHOWS_EMPTY_ANSWER])
            put(message, EMPTY_ANSWER, ORIGIN_DISGUISE);
        normaliser.failed |= message->content.text.failed || message->short_ids.failed;
    }
    return !normaliser.failed || FAIL_MEMORY(err);
}

void normal_conversation_free(NormalConversation *normal) {
    for (size_t i = 0; i < normal->count; i++)
        message_free(&normal->messages[i]);
    free(normal->messages);
}

void remove_disguises(JinjaOutput *rendered, Slice eos) {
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
        else if (slice_equals(run, MISSING_ANSWER) && length - end >= eos.length &&
                 memcmp(rendered->text.data + end, eos.data, eos.length) == 0)
            end += eos.length;
    }
    jinja_output_free(rendered);
    *rendered = plain;
}
