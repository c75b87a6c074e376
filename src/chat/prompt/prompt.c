#include "chat/prompt/prompt.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "chat/formats/think_markers.h"
#include "chat/prompt/normalise.h"
#include "chat/prompt/template_variables.h"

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
static bool compile(const Checkpoint *checkpoint, TemplateKind kind, Variant *out, Error *err) {
    if (template_source_read(checkpoint, kind, &out->source, &out->fault) && out->source.length)
        out->compiled = jinja_compile(slice_of_buffer(&out->source), &out->fault);
    if (out->fault.code == ERROR_MEMORY)
        return FAIL_MEMORY(err);
    if (out->fault.code)
        error_prefix(&out->fault, "the model's chat template");
    return template_traits_find(out->compiled, &out->traits, err);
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
        if (!compile(checkpoint, kind, &template->kinds[kind], err)) {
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
    return (only->compiled && template_traits_find(only->compiled, &only->traits, err)) ||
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
static bool trace_turns(const Conversation *conversation, const Fitted *fitted, Prompt *prompt, Error *err) {
    prompt->sources = calloc((size_t)prompt->turn_count + 1, sizeof *prompt->sources);
    if (!prompt->sources)
        return FAIL_MEMORY(err);
    const FittedMessage *messages = fitted->messages;
    const bool lacks_system = fitted->count && messages[0].role != ROLE_SYSTEM;
    const bool joins_results = (size_t)prompt->turn_count <= fitted->count + lacks_system;
    size_t index = fitted->count;
    for (int turn = prompt->turn_count - 1; turn >= 0; turn--) {
        const Message *source = index < fitted->count ? messages[index].source : NULL;
        prompt->sources[turn] = source ? (int)(source - conversation->messages) : -1;
        index -= index > 0;
        while (joins_results && index > 0 && messages[index].role == ROLE_TOOL && messages[index - 1].role == ROLE_TOOL)
            index--;
    }
    return true;
}

static void report_unknown_form(const TemplateTraits *traits) {
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;
    if (traits->can[SHOWS_TOOLS] && !traits->has_call_format && !atomic_flag_test_and_set(&is_reported))
        log_line(LOG_WARNING, "the chat template writes tool calls in an unknown form, so heron describes the tools "
                              "itself and asks for calls in Qwen3's form");
}

// Free `fitted` and `out`, which start zeroed, whatever the result.
static bool render(const ChatTemplate *template, const Conversation *conversation, Fitted *fitted, JinjaOutput *out,
                   Prefill *prefill, Error *err) {
    const Variant *variant = choose(template, conversation->tools.count);
    if (!check_variant(variant, err) || !fit_conversation(conversation, &variant->traits, fitted, err))
        return false;
    if (conversation->tools.count)
        report_unknown_form(&variant->traits);
    JinjaVariables variables = {0};
    template_variables_put(&variables, conversation, fitted, &variant->traits, template->tokenizer);
    const bool ok = jinja_render(variant->compiled, &variables, JINJA_DEFAULT_LIMITS, out, err);
    jinja_variables_free(&variables);
    if (!ok)
        return FAIL_IN(err, "the model's chat template");
    fit_unmask(out);
    *prefill = prefill_append(conversation->is_unfinished ? &conversation->messages[conversation->count - 1] : NULL,
                              tokenizer_find_added(template->tokenizer, THINK_OPEN) != NO_TOKEN, out);
    return !out->text.failed || FAIL_MEMORY(err);
}

bool chat_template_render_within(const ChatTemplate *template, const Conversation *conversation, size_t token_limit,
                                 Prompt *out, Error *err) {
    const Tokenizer *tokenizer = template->tokenizer;
    Fitted fitted = {0};
    JinjaOutput rendered = {0};
    *out = (Prompt){.tokens.limit = token_limit, .forbids_reasoning = conversation_forbids_reasoning(conversation)};
    const bool ok = render(template, conversation, &fitted, &rendered, &out->prefill, err) &&
                    tokenizer_encode(tokenizer, slice_of_buffer(&rendered.text), (const uint8_t *)rendered.origins.data,
                                     &out->tokens, err) &&
                    find_turns(tokenizer, out, err) && trace_turns(conversation, &fitted, out, err);
    jinja_output_free(&rendered);
    fitted_free(&fitted);
    return ok;
}

bool chat_template_render(const ChatTemplate *template, const Conversation *conversation, Prompt *out, Error *err) {
    return chat_template_render_within(template, conversation, 0, out, err);
}

bool chat_template_write(const ChatTemplate *template, const Conversation *conversation, Buffer *out, Error *err) {
    Fitted fitted = {0};
    JinjaOutput rendered = {0};
    const bool ok = render(template, conversation, &fitted, &rendered, &(Prefill){0}, err);
    buffer_append(out, buffer_string(&rendered.text), rendered.text.length);
    jinja_output_free(&rendered);
    fitted_free(&fitted);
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
