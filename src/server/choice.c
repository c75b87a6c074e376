#include "server/choice.h"

#include <stdlib.h>
#include <string.h>

static bool add_draw(Choice *choice, int32_t id) {
    TokenList *tokens = &choice->tokens;
    if (!ARRAY_RESERVE(tokens->ids, tokens->capacity, tokens->count + 1))
        return false;
    tokens->ids[tokens->count++] = id;
    choice->drawn_tokens++;
    return true;
}

static bool add_text(Choice *choice, Slice text, Buffer *gathered) {
    choice->has_newline |= memchr(text.data, '\n', text.length) != NULL;
    buffer_append(gathered, text.data, text.length);
    return !gathered->failed;
}

bool choice_add(Choice *choice, const Event *event, const Toolset *tools) {
    switch (event->kind) {
    case EVENT_REASONING:
        return add_text(choice, event->text, &choice->reasoning) && parts_add(&choice->parts, event, tools);
    case EVENT_TEXT:
        return add_text(choice, event->text, &choice->text) && parts_add(&choice->parts, event, tools);
    case EVENT_CALL:
    case EVENT_ARGUMENTS:
        return parts_add(&choice->parts, event, tools);
    case EVENT_TOKEN:
        return scores_add(&choice->scores, event);
    case EVENT_DRAW:
        return add_draw(choice, event->drawn->id);
    default:
        choice->prompt_tokens = event->prompt_tokens;
        return true;
    }
}

void choice_drop_sent(Choice *choice) {
    buffer_truncate(&choice->reasoning, 0);
    buffer_truncate(&choice->text, 0);
    choice->tokens.count = 0;
    scores_drop_all(&choice->scores);
}

void choice_free(Choice *choice) {
    buffer_free(&choice->reasoning);
    buffer_free(&choice->text);
    free(choice->tokens.ids);
    parts_free(&choice->parts);
    scores_free(&choice->scores);
}
