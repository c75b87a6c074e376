#include "chat/formats/format.h"

#include <string.h>

#include "chat/formats/hermes.h"
#include "chat/output/lookahead.h"

const ChatFormat *const CHAT_FORMATS[] = {
    &HERMES,           // Qwen2.5, Qwen3, SmolLM3
    &QWEN_XML,         // Qwen3.5, Qwen3-Coder
    &LLAMA3,           // Llama 3.1 to 3.3
    &MISTRAL,          // Ministral 3, Devstral
    &MISTRAL_WITH_IDS, // Mistral Small 3.2
    &MISTRAL_LIST,     // Mistral Nemo, Mistral 7B v0.3
    NULL,
};

const ChatFormat *chat_format_of_call(Slice shown) {
    const ChatFormat *const *format = CHAT_FORMATS;
    while (*format && !lookahead_finds(shown, (*format)->shown_call))
        format++;
    return *format;
}

const ChatFormat *chat_format_of_instruction(Slice shown) {
    const ChatFormat *const *format = CHAT_FORMATS;
    while (*format && !((*format)->instruction && lookahead_finds(shown, (*format)->instruction)))
        format++;
    return *format;
}

static bool has_markers(const Tokenizer *tokenizer, const ReasoningFormat *reasoning) {
    return tokenizer_find_added(tokenizer, reasoning->open) != NO_TOKEN &&
           tokenizer_find_added(tokenizer, reasoning->close) != NO_TOKEN;
}

// The form of a call does not settle this: Mistral's first reasoning model wrote <think>, and a template may have
// reasoning and no tools.
static const ReasoningFormat *choose_reasoning(Slice source, const Tokenizer *tokenizer) {
    for (const ChatFormat *const *format = CHAT_FORMATS; *format; format++)
        if (memmem(source.data, source.length, (*format)->reasoning->open, strlen((*format)->reasoning->open)))
            return (*format)->reasoning;
    for (const ChatFormat *const *format = CHAT_FORMATS; *format; format++)
        if (has_markers(tokenizer, (*format)->reasoning))
            return (*format)->reasoning;
    return &THINK_TAGS;
}

static bool has_control_tokens(const Tokenizer *tokenizer, const char *const *spellings) {
    for (const char *const *spelling = spellings; spelling && *spelling; spelling++) {
        const int32_t token = tokenizer_find_added(tokenizer, *spelling);
        if (token == NO_TOKEN || tokenizer_kind(tokenizer, token) != TOKEN_CONTROL)
            return false;
    }
    return spellings != NULL;
}

ReplyFormat reply_format_choose(const ChatFormat *calls, Slice template_source, const Tokenizer *tokenizer) {
    ReplyFormat format = {.calls = calls ?: &HERMES, .reasoning = choose_reasoning(template_source, tokenizer)};
    format.marks_tokens = has_control_tokens(tokenizer, format.calls->control_tokens);
    format.spells_markers = !has_markers(tokenizer, format.reasoning);
    return format;
}

bool is_listed(const char *const *list, Slice text) {
    while (list && *list && !slice_equals(text, *list))
        list++;
    return list && *list;
}
