#include "chat/prompt/prompt.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "chat/prompt/normalise.h"

typedef struct {
    Buffer source;
    JinjaTemplate *compiled; // NULL when absent or faulty
    TemplateTraits traits;
    Error fault;
} Variant;

struct ChatTemplate {
    const Tokenizer *tokenizer;
    Variant kinds[TEMPLATE_KINDS];
};

// A fault in the template is kept for later. Only a lack of memory fails.
static bool compile(const Checkpoint *checkpoint, const Tokenizer *tokenizer, TemplateKind kind, Variant *out,
                    Error *err) {
    if (template_source_read(checkpoint, kind, &out->source, &out->fault) && out->source.length)
        out->compiled = jinja_compile(slice_of_buffer(&out->source), &out->fault);
    if (out->fault.code == ERROR_MEMORY)
        return FAIL_MEMORY(err);
    if (out->fault.code)
        error_prefix(&out->fault, "the model's chat template");
    return template_traits_find(out->compiled, slice_of_buffer(&out->source), tokenizer, &out->traits, err);
}

static void drop_variants(ChatTemplate *template) {
    for (TemplateKind kind = 0; kind < TEMPLATE_KINDS; kind++) {
        jinja_free(template->kinds[kind].compiled);
        buffer_free(&template->kinds[kind].source);
        template->kinds[kind] = (Variant){0};
    }
}

ChatTemplate *chat_template_load(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Error *err) {
    ChatTemplate *template = calloc(1, sizeof *template);
    if (!template) {
        error_out_of_memory(err);
        return NULL;
    }
    template->tokenizer = tokenizer;
    for (TemplateKind kind = 0; kind < TEMPLATE_KINDS; kind++)
        if (!compile(checkpoint, tokenizer, kind, &template->kinds[kind], err)) {
            chat_template_free(template);
            return NULL;
        }
    return template;
}

void chat_template_free(ChatTemplate *template) {
    if (!template)
        return;
    drop_variants(template);
    free(template);
}

bool chat_template_replace(ChatTemplate *template, Slice source, Error *err) {
    drop_variants(template);
    Variant *only = &template->kinds[TEMPLATE_DEFAULT];
    buffer_append(&only->source, source.data, source.length);
    if (only->source.failed)
        return FAIL_MEMORY(err);
    only->compiled = jinja_compile(source, err);
    return (only->compiled && template_traits_find(only->compiled, source, template->tokenizer, &only->traits, err)) ||
           FAIL_IN(err, "the chat template");
}

Slice chat_template_source(const ChatTemplate *template, TemplateKind kind) {
    return slice_of_buffer(&template->kinds[kind].source);
}

static const Variant *choose(const ChatTemplate *template, bool has_tools) {
    const Variant *for_tools = &template->kinds[TEMPLATE_TOOL_USE];
    return has_tools && (for_tools->compiled || for_tools->fault.code) ? for_tools : &template->kinds[TEMPLATE_DEFAULT];
}

static bool check_variant(const Variant *variant, Error *err) {
    if (variant->fault.code)
        *err = variant->fault;
    else if (!variant->compiled)
        error_set(err, ERROR_UNSUPPORTED, "the model has no chat template");
    return variant->compiled != NULL;
}

const TemplateTraits *chat_template_traits(const ChatTemplate *template, bool has_tools) {
    return &choose(template, has_tools)->traits;
}

bool chat_template_usable(const ChatTemplate *template, Error *err) {
    return check_variant(choose(template, false), err);
}

// The last control token opens the assistant's turn, and the same token opens every other: no message can spell it.
static bool find_turns(const Tokenizer *tokenizer, Prompt *prompt, Error *err) {
    const TokenList *tokens = &prompt->tokens;
    size_t end = tokens->count, capacity = 0;
    while (end && tokenizer_kind(tokenizer, tokens->ids[end - 1]) != TOKEN_CONTROL)
        end--;
    for (size_t at = 0; at < end; at++)
        if (tokens->ids[at] == tokens->ids[end - 1]) {
            if (!ARRAY_RESERVE(prompt->turns, capacity, (size_t)prompt->turn_count + 1))
                return FAIL_MEMORY(err);
            prompt->turns[prompt->turn_count++] = (int)at;
        }
    return true;
}

// Turns and messages are paired from the end, since a template may add a system turn. If there are too few for that, it
// has put each run of tool results in one.
static bool trace_turns(const Conversation *conversation, const NormalConversation *normal, Prompt *prompt,
                        Error *err) {
    prompt->sources = calloc((size_t)prompt->turn_count + 1, sizeof *prompt->sources);
    if (!prompt->sources)
        return FAIL_MEMORY(err);
    const NormalMessage *messages = normal->messages;
    const bool lacks_system = normal->count && messages[0].role != ROLE_SYSTEM;
    const bool joins_results = (size_t)prompt->turn_count <= normal->count + lacks_system;
    size_t index = normal->count;
    for (int turn = prompt->turn_count - 1; turn >= 0; turn--) {
        const Message *source = index < normal->count ? messages[index].source : NULL;
        prompt->sources[turn] = source ? (int)(source - conversation->messages) : -1;
        index -= index > 0;
        while (joins_results && index > 0 && messages[index].role == ROLE_TOOL && messages[index - 1].role == ROLE_TOOL)
            index--;
    }
    return true;
}

// Templates ask whether a key is defined, so an empty one is left out.
static void put_optional(JinjaVariables *variables, const char *key, const Buffer *text, TextOrigin origin) {
    if (text->length)
        jinja_put_text(variables, key, slice_of_buffer(text), origin);
}

// The id of one of the message's calls, or of the call that it answers.
static void put_id(JinjaVariables *variables, const char *key, const NormalMessage *message, size_t index,
                   const Buffer *given) {
    if (message->short_ids.length)
        jinja_put_text(variables, key, (Slice){message->short_ids.data + index * SHORT_ID_BYTES, SHORT_ID_BYTES},
                       ORIGIN_USER);
    else
        put_optional(variables, key, given, ORIGIN_USER);
}

static void put_call(JinjaVariables *variables, const NormalMessage *message, size_t index) {
    const ToolCall *call = &message->calls[index];
    jinja_begin_object(variables, NULL);
    put_id(variables, "id", message, index, &call->id);
    jinja_put_text(variables, "type", slice_of("function"), ORIGIN_TEMPLATE);
    jinja_begin_object(variables, "function");
    jinja_put_text(variables, "name", slice_of_buffer(&call->name), ORIGIN_AUTHOR);
    jinja_put_json(variables, "arguments", call->arguments, ORIGIN_AUTHOR);
    jinja_end(variables);
    jinja_end(variables);
}

static void put_message(JinjaVariables *variables, const NormalMessage *message) {
    static const Message NO_SOURCE;
    const Message *source = message->source && message->source->role == message->role ? message->source : &NO_SOURCE;
    jinja_begin_object(variables, NULL);
    // Some templates spell a control token from the role: '<|' + role + '|>'.
    jinja_put_text(variables, "role", slice_of(role_name(message->role)),
                   message->is_system_in_disguise ? ORIGIN_DISGUISE : ORIGIN_TEMPLATE);
    jinja_put_mixed(variables, "content", &message->content);
    if (message->has_reasoning)
        put_optional(variables, "reasoning_content", &source->reasoning, ORIGIN_AUTHOR);
    put_optional(variables, "name", &source->name, ORIGIN_USER);
    if (message->role == ROLE_TOOL)
        put_id(variables, "tool_call_id", message, 0, &source->call_id);
    if (message->call_count) {
        jinja_begin_list(variables, "tool_calls");
        for (size_t i = 0; i < message->call_count; i++)
            put_call(variables, message, i);
        jinja_end(variables);
    }
    jinja_end(variables);
}

static void put_tools(JinjaVariables *variables, const char *key, const Toolset *tools) {
    jinja_begin_list(variables, key);
    for (size_t i = 0; i < tools->count; i++)
        if (!tools->items[i].is_deferred)
            jinja_put_json(variables, NULL, tools->items[i].definition, ORIGIN_USER);
    jinja_end(variables);
}

static void put_arguments(JinjaVariables *variables, json_object *arguments, const TemplateTraits *traits) {
    json_object_object_foreach (arguments, key, value) {
        if (strcmp(key, "reasoning_effort") != 0 || !json_object_is_type(value, json_type_string)) {
            jinja_put_json(variables, key, value, ORIGIN_USER);
            continue;
        }
        const char *effort = template_traits_effort(traits, json_object_get_string(value));
        if (effort)
            jinja_put_text(variables, key, slice_of(effort), ORIGIN_USER);
    }
}

static void put_token(JinjaVariables *variables, const char *key, const Tokenizer *tokenizer, int32_t token) {
    if (token != NO_TOKEN)
        jinja_put_text(variables, key, tokenizer_bytes(tokenizer, token), ORIGIN_TEMPLATE);
}

// The request's arguments go first, so that they cannot replace heron's own variables. All text is borrowed.
static void put_variables(JinjaVariables *variables, const Conversation *conversation, const NormalConversation *normal,
                          const TemplateTraits *traits, const Tokenizer *tokenizer) {
    jinja_put_json(variables, "documents", NULL, ORIGIN_TEMPLATE);
    if (conversation->template_arguments)
        put_arguments(variables, conversation->template_arguments, traits);
    if (conversation_forbids_reasoning(conversation))
        jinja_put_bool(variables, "enable_thinking", false);
    jinja_begin_list(variables, "messages");
    for (size_t i = 0; i < normal->count; i++)
        put_message(variables, &normal->messages[i]);
    jinja_end(variables);
    jinja_put_json(variables, "tools", NULL, ORIGIN_USER);
    if (normal->lists_tools)
        put_tools(variables, traits->tools_variable, &conversation->tools);
    jinja_put_bool(variables, "add_generation_prompt", !conversation->is_closed);
    put_token(variables, "bos_token", tokenizer, tokenizer_bos(tokenizer));
    put_token(variables, "eos_token", tokenizer, tokenizer_eos(tokenizer));
}

// The think block with nothing in it that ends the rendered text.
typedef struct {
    size_t start; // the text's length, if there is no such block
    bool is_open;
} EmptyBlock;

// Moves `*end` back over white space and the marker, if they are there and no user wrote them.
static bool step_back(const JinjaOutput *rendered, const char *marker, size_t *end) {
    size_t at = *end;
    while (at && is_white_space(rendered->text.data[at - 1]))
        at--;
    if (!slice_ends_with((Slice){buffer_string(&rendered->text), at}, marker) ||
        rendered->origins.data[at - 1] == ORIGIN_USER)
        return false;
    *end = at - strlen(marker);
    return true;
}

static EmptyBlock find_empty_block(const JinjaOutput *rendered, const ReasoningFormat *think) {
    size_t start = rendered->text.length;
    const bool is_closed = step_back(rendered, think->close, &start);
    return step_back(rendered, think->open, &start) ? (EmptyBlock){start, !is_closed}
                                                    : (EmptyBlock){rendered->text.length, false};
}

static void open_anew(JinjaOutput *rendered, EmptyBlock block, const char *opening) {
    buffer_truncate(&rendered->text, block.start);
    buffer_truncate(&rendered->origins, block.start);
    jinja_output_append(rendered, slice_of(opening), ORIGIN_TEMPLATE);
}

static Slice text_from(Slice text, const char *start) {
    return (Slice){start, text.length - (size_t)(start - text.data)};
}

static const char *find_marker(Slice text, const char *marker) {
    return memmem(text.data, text.length, marker, strlen(marker));
}

// `rest` goes on inside an open think block, and may close it.
static void append_thought(JinjaOutput *rendered, Slice rest, ReplyStart *start) {
    const char *marker = start->format.reasoning->close, *close = find_marker(rest, marker);
    jinja_output_append(rendered, rest, ORIGIN_AUTHOR);
    start->phase = close ? PHASE_ANSWER : PHASE_REASONING;
    start->is_resumed = !close;
    if (close)
        start->answer = text_from(rest, close + strlen(marker));
}

// Joins the start of a reply that the client wrote to what the template wrote of it, so that there is one think block.
// Reasoning is shown beside an answer only if the template has a think block, or the vocabulary has its markers.
static void continue_message(const Message *message, EmptyBlock block, JinjaOutput *rendered, ReplyStart *start) {
    const ReasoningFormat *think = start->format.reasoning;
    const Slice content = slice_of_buffer(&message->content), reasoning = slice_of_buffer(&message->reasoning);
    const Slice trimmed = slice_trim(content);
    if (slice_starts_with(trimmed, think->open)) {
        open_anew(rendered, block, reasoning.length ? think->opening : think->open);
        jinja_output_append(rendered, reasoning, ORIGIN_AUTHOR);
        append_thought(rendered, text_from(content, trimmed.data + strlen(think->open)), start);
        return;
    }
    const bool shows_reasoning =
        reasoning.length && (!content.length || !start->format.spells_markers || block.start < rendered->text.length);
    if (shows_reasoning) {
        open_anew(rendered, block, think->opening);
        append_thought(rendered, reasoning, start);
        if (!content.length)
            return;
    }
    if (shows_reasoning || block.is_open) {
        if (!reasoning.length && find_marker(content, think->close)) {
            append_thought(rendered, content, start);
            return;
        }
        jinja_output_append(rendered, slice_of(think->closing), ORIGIN_TEMPLATE);
    } else if (start->drops_space && !is_white_space(*content.data)) {
        jinja_output_append(rendered, slice_of(" "), ORIGIN_TEMPLATE);
    }
    jinja_output_append(rendered, content, ORIGIN_AUTHOR);
    start->phase = PHASE_ANSWER;
    start->is_resumed = false;
    start->answer = content;
}

static ReplyStart start_reply(const Conversation *conversation, const TemplateTraits *traits, JinjaOutput *rendered) {
    const EmptyBlock block = find_empty_block(rendered, traits->format.reasoning);
    ReplyStart start = {.format = traits->format,
                        .phase = block.is_open ? PHASE_REASONING : PHASE_UNDECIDED,
                        .forbids_reasoning = conversation_forbids_reasoning(conversation),
                        .drops_space = traits->spaces_answer};
    const Message *last = conversation->is_unfinished ? &conversation->messages[conversation->count - 1] : NULL;
    if (last && (last->content.length || last->reasoning.length)) {
        continue_message(last, block, rendered, &start);
        start.drops_space = false;
    }
    return start;
}

// System and assistant messages may hold a think block, but can form no control token. Where the block's marker is one,
// as Mistral's are, it therefore gets the template's trust.
static void trust_marker(JinjaOutput *rendered, const char *marker) {
    const Slice text = slice_of_buffer(&rendered->text);
    const size_t length = strlen(marker);
    for (const char *at = text.data; (at = find_marker(text_from(text, at), marker)); at += length) {
        char *origins = rendered->origins.data + (at - text.data);
        if (!memchr(origins, ORIGIN_USER, length))
            memset(origins, ORIGIN_TEMPLATE, length);
    }
}

static void report_unknown_form(const TemplateTraits *traits) {
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;
    if (traits->can[SHOWS_TOOLS] && !traits->tools_variable && !atomic_flag_test_and_set(&is_reported))
        log_line(LOG_WARNING, "the chat template writes tool calls in an unknown form, so heron describes the tools "
                              "itself and asks for calls in Qwen3's form");
}

// Free `normal` and `out`, which start zeroed, whatever the result.
static bool render(const ChatTemplate *template, const Conversation *conversation, NormalConversation *normal,
                   JinjaOutput *out, ReplyStart *start, Error *err) {
    const Variant *variant = choose(template, conversation->tools.count);
    if (!check_variant(variant, err) || !normalise(conversation, &variant->traits, normal, err))
        return false;
    if (conversation->tools.count)
        report_unknown_form(&variant->traits);
    JinjaVariables variables = {0};
    put_variables(&variables, conversation, normal, &variant->traits, template->tokenizer);
    const bool ok = jinja_render(variant->compiled, &variables, JINJA_DEFAULT_LIMITS, out, err);
    jinja_variables_free(&variables);
    if (!ok)
        return FAIL_IN(err, "the model's chat template");
    const int32_t eos = tokenizer_eos(template->tokenizer);
    remove_disguises(out, eos == NO_TOKEN ? slice_of("") : tokenizer_bytes(template->tokenizer, eos));
    if (!out->text.failed)
        *start = start_reply(conversation, &variant->traits, out);
    if (out->text.failed)
        return FAIL_MEMORY(err);
    if (!start->format.spells_markers) {
        trust_marker(out, start->format.reasoning->open);
        trust_marker(out, start->format.reasoning->close);
    }
    return true;
}

bool chat_template_render_within(const ChatTemplate *template, const Conversation *conversation, size_t token_limit,
                                 Prompt *out, Error *err) {
    const Tokenizer *tokenizer = template->tokenizer;
    NormalConversation normal = {0};
    JinjaOutput rendered = {0};
    *out = (Prompt){.tokens.limit = token_limit};
    const bool ok = render(template, conversation, &normal, &rendered, &out->start, err) &&
                    tokenizer_encode(tokenizer, slice_of_buffer(&rendered.text), (const uint8_t *)rendered.origins.data,
                                     &out->tokens, err) &&
                    find_turns(tokenizer, out, err) && trace_turns(conversation, &normal, out, err);
    jinja_output_free(&rendered);
    normal_conversation_free(&normal);
    return ok;
}

bool chat_template_render(const ChatTemplate *template, const Conversation *conversation, Prompt *out, Error *err) {
    return chat_template_render_within(template, conversation, 0, out, err);
}

bool chat_template_write(const ChatTemplate *template, const Conversation *conversation, Buffer *out, Error *err) {
    NormalConversation normal = {0};
    JinjaOutput rendered = {0};
    const bool ok = render(template, conversation, &normal, &rendered, &(ReplyStart){0}, err);
    buffer_append(out, buffer_string(&rendered.text), rendered.text.length);
    jinja_output_free(&rendered);
    normal_conversation_free(&normal);
    return ok && (!out->failed || FAIL_MEMORY(err));
}

void prompt_free(Prompt *prompt) {
    free(prompt->tokens.ids);
    free(prompt->turns);
    free(prompt->sources);
}

int prompt_message_at(const Prompt *prompt, int position) {
    int turn = prompt->turn_count - 1;
    while (turn > 0 && prompt->turns[turn] > position)
        turn--;
    return turn < 0 ? -1 : prompt->sources[turn];
}
