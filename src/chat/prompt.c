#include "chat/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "chat/reply_reader.h"
#include "text/jinja/jinja.h"

typedef struct {
    Buffer source;
    JinjaTemplate *compiled; // NULL when absent or faulty
    Error fault;
} Variant;

struct ChatTemplate {
    const Tokenizer *tokenizer;
    Variant kinds[TEMPLATE_KINDS];
};

static void compile(const Checkpoint *checkpoint, TemplateKind kind, Variant *out) {
    if (template_source_read(checkpoint, kind, &out->source, &out->fault) && out->source.length)
        out->compiled = jinja_compile((Slice){out->source.data, out->source.length}, &out->fault);
    if (out->fault.code)
        error_prefix(&out->fault, "the model's chat template");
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
        compile(checkpoint, kind, &template->kinds[kind]);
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
    return only->compiled || FAIL_IN(err, "the chat template");
}

Slice chat_template_source(const ChatTemplate *template, TemplateKind kind) {
    const Buffer *source = &template->kinds[kind].source;
    return (Slice){buffer_string(source), source->length};
}

static const JinjaTemplate *choose(const ChatTemplate *template, bool has_tools, Error *err) {
    for (int kind = has_tools ? TEMPLATE_TOOL_USE : TEMPLATE_DEFAULT; kind >= TEMPLATE_DEFAULT; kind--) {
        if (template->kinds[kind].fault.code)
            *err = template->kinds[kind].fault;
        if (template->kinds[kind].fault.code || template->kinds[kind].compiled)
            return template->kinds[kind].compiled;
    }
    error_set(err, ERROR_UNSUPPORTED, "the model has no chat template");
    return NULL;
}

bool chat_template_usable(const ChatTemplate *template, Error *err) {
    return choose(template, false, err) != NULL;
}

static void put_buffer(JinjaVariables *variables, const char *key, const Buffer *text, TextOrigin origin) {
    jinja_put_text(variables, key, (Slice){text->data, text->length}, origin);
}

// Templates ask whether a key is defined, so an empty one is left out.
static void put_optional(JinjaVariables *variables, const char *key, const Buffer *text, TextOrigin origin) {
    if (text->length)
        put_buffer(variables, key, text, origin);
}

static void put_call(JinjaVariables *variables, const ToolCall *call) {
    jinja_begin_object(variables, NULL);
    put_optional(variables, "id", &call->id, ORIGIN_USER);
    jinja_put_text(variables, "type", slice_of("function"), ORIGIN_TEMPLATE);
    jinja_begin_object(variables, "function");
    put_buffer(variables, "name", &call->name, ORIGIN_AUTHOR);
    jinja_put_json(variables, "arguments", call->arguments, ORIGIN_AUTHOR);
    jinja_end(variables);
    jinja_end(variables);
}

static void put_message(JinjaVariables *variables, const Message *message) {
    const TextOrigin origin = message->role == ROLE_USER || message->role == ROLE_TOOL ? ORIGIN_USER : ORIGIN_AUTHOR;
    jinja_begin_object(variables, NULL);
    // Some templates spell a control token from the role: '<|' + role + '|>'.
    jinja_put_text(variables, "role", slice_of(role_name(message->role)), ORIGIN_TEMPLATE);
    put_buffer(variables, "content", &message->content, origin);
    put_optional(variables, "reasoning_content", &message->reasoning, origin);
    put_optional(variables, "name", &message->name, ORIGIN_USER);
    put_optional(variables, "tool_call_id", &message->call_id, ORIGIN_USER);
    if (message->call_count) {
        jinja_begin_list(variables, "tool_calls");
        for (size_t i = 0; i < message->call_count; i++)
            put_call(variables, &message->calls[i]);
        jinja_end(variables);
    }
    jinja_end(variables);
}

static void put_token(JinjaVariables *variables, const char *key, const Tokenizer *tokenizer, int32_t token) {
    if (token != NO_TOKEN)
        jinja_put_text(variables, key, tokenizer_bytes(tokenizer, token), ORIGIN_TEMPLATE);
}

// The request's arguments go first, so that they cannot replace heron's own variables.
static void put_conversation(JinjaVariables *variables, const Conversation *conversation, const Tokenizer *tokenizer) {
    jinja_put_json(variables, "documents", NULL, ORIGIN_TEMPLATE);
    if (conversation->template_arguments) {
        json_object_object_foreach (conversation->template_arguments, key, value)
            jinja_put_json(variables, key, value, ORIGIN_USER);
    }
    jinja_begin_list(variables, "messages");
    for (size_t i = 0; i < conversation->count; i++)
        put_message(variables, &conversation->messages[i]);
    jinja_end(variables);
    jinja_put_json(variables, "tools", conversation->tools, ORIGIN_USER);
    jinja_put_bool(variables, "add_generation_prompt", !conversation->is_closed);
    put_token(variables, "bos_token", tokenizer, tokenizer_bos(tokenizer));
    put_token(variables, "eos_token", tokenizer, tokenizer_eos(tokenizer));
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

static bool is_blank(Slice text) {
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] != '\n' && text.data[i] != ' ')
            return false;
    return true;
}

static bool ends_in_open_reasoning(const Tokenizer *tokenizer, const TokenList *tokens) {
    size_t end = tokens->count;
    while (end && is_blank(tokenizer_bytes(tokenizer, tokens->ids[end - 1])))
        end--;
    return end && tokens->ids[end - 1] == tokenizer_find_added(tokenizer, THINK_OPEN);
}

// Free `out`, whatever the result.
static bool render(const ChatTemplate *template, const Conversation *conversation, JinjaOutput *out, Error *err) {
    const JinjaTemplate *compiled = choose(template, conversation->tools != NULL, err);
    *out = (JinjaOutput){0};
    if (!compiled)
        return false;
    JinjaVariables variables = {0};
    put_conversation(&variables, conversation, template->tokenizer);
    const bool ok = jinja_render(compiled, &variables, JINJA_DEFAULT_LIMITS, out, err);
    jinja_variables_free(&variables);
    return ok || FAIL_IN(err, "the model's chat template");
}

bool chat_template_render(const ChatTemplate *template, const Conversation *conversation, Prompt *out, Error *err) {
    const Tokenizer *tokenizer = template->tokenizer;
    JinjaOutput rendered;
    *out = (Prompt){0};
    const bool ok = render(template, conversation, &rendered, err) &&
                    tokenizer_encode(tokenizer, (Slice){rendered.text.data, rendered.text.length},
                                     (const uint8_t *)rendered.origins.data, &out->tokens, err) &&
                    find_turns(tokenizer, out, err);
    jinja_output_free(&rendered);
    out->starts_in_reasoning = ends_in_open_reasoning(tokenizer, &out->tokens);
    return ok;
}

bool chat_template_write(const ChatTemplate *template, const Conversation *conversation, Buffer *out, Error *err) {
    JinjaOutput rendered;
    const bool ok = render(template, conversation, &rendered, err);
    buffer_append(out, buffer_string(&rendered.text), rendered.text.length);
    jinja_output_free(&rendered);
    return ok && (!out->failed || FAIL_MEMORY(err));
}

void prompt_free(Prompt *prompt) {
    free(prompt->tokens.ids);
    free(prompt->turns);
}

// Turns and messages are paired from the end, since a template may add a system turn. If there are too few for that, it
// has put each run of tool results in one.
int prompt_message_at(const Prompt *prompt, const Conversation *conversation, int position) {
    const Message *messages = conversation->messages;
    const bool joins_results = (size_t)prompt->turn_count <= conversation->count + (messages[0].role != ROLE_SYSTEM);
    int index = (int)conversation->count;
    for (int turn = prompt->turn_count - 1; turn > 0 && index > 0 && prompt->turns[turn] > position; turn--)
        do
            index--;
        while (joins_results && index > 0 && messages[index].role == ROLE_TOOL &&
               messages[index - 1].role == ROLE_TOOL);
    return index < (int)conversation->count ? index : -1;
}
