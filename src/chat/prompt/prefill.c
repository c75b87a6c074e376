#include "chat/prompt/prefill.h"

#include <string.h>

#include "chat/formats/think_markers.h"

// The think block with nothing in it that ends the rendered text.
typedef struct {
    size_t start; // the text's length, if there is none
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

static EmptyBlock find_empty_block(const JinjaOutput *rendered) {
    size_t start = rendered->text.length;
    const bool is_closed = step_back(rendered, THINK_CLOSE, &start);
    return step_back(rendered, THINK_OPEN, &start) ? (EmptyBlock){start, !is_closed}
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

// `rest` goes on inside an open think block, and may close it.
static Prefill append_thought(JinjaOutput *rendered, Slice rest) {
    jinja_output_append(rendered, rest, ORIGIN_AUTHOR);
    const char *close = memmem(rest.data, rest.length, THINK_CLOSE, strlen(THINK_CLOSE));
    return close ? (Prefill){.is_answering = true, .answer = text_from(rest, close + strlen(THINK_CLOSE))}
                 : (Prefill){.is_reasoning = true, .is_resumed = true};
}

Prefill prefill_append(const Message *message, bool can_reason, JinjaOutput *rendered) {
    if (rendered->text.failed)
        return (Prefill){0};
    const EmptyBlock block = find_empty_block(rendered);
    if (!message || !(message->content.length || message->reasoning.length))
        return (Prefill){.is_reasoning = block.is_open};
    const Slice content = slice_of_buffer(&message->content), reasoning = slice_of_buffer(&message->reasoning);
    const Slice trimmed = slice_trim(content);
    if (slice_starts_with(trimmed, THINK_OPEN)) {
        open_anew(rendered, block, reasoning.length ? THINK_OPEN "\n" : THINK_OPEN);
        jinja_output_append(rendered, reasoning, ORIGIN_AUTHOR);
        return append_thought(rendered, text_from(content, trimmed.data + strlen(THINK_OPEN)));
    }
    const bool shows_reasoning =
        reasoning.length && (!content.length || can_reason || block.start < rendered->text.length);
    if (shows_reasoning) {
        open_anew(rendered, block, THINK_OPEN "\n");
        const Prefill thought = append_thought(rendered, reasoning);
        if (!content.length)
            return thought;
    }
    if (shows_reasoning || block.is_open) {
        if (!reasoning.length && memmem(content.data, content.length, THINK_CLOSE, strlen(THINK_CLOSE)))
            return append_thought(rendered, content);
        jinja_output_append(rendered, slice_of("\n" THINK_CLOSE "\n\n"), ORIGIN_TEMPLATE);
    }
    jinja_output_append(rendered, content, ORIGIN_AUTHOR);
    return (Prefill){.is_answering = true, .answer = content};
}
