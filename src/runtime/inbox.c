#include "runtime/inbox.h"

#include <string.h>

typedef struct {
    EventKind kind;
    int prompt_tokens;
    size_t grammar_bytes;
    size_t length; // of the payload that follows
} Header;

void inbox_init(Inbox *inbox, void (*wake)(void *user), void *user) {
    *inbox = (Inbox){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = wake, .user = user};
}

void inbox_free(Inbox *inbox) {
    pthread_mutex_destroy(&inbox->lock);
    buffer_free(&inbox->waiting);
}

static Slice payload_of(const Event *event) {
    switch (event->kind) {
    case EVENT_TOKEN:
        return (Slice){(const char *)event->tokens, sizeof *event->tokens * event->token_count};
    case EVENT_DRAW:
        return (Slice){(const char *)event->drawn, offsetof(DrawnToken, logits)};
    default:
        return event->text;
    }
}

static bool append_event(Buffer *waiting, const Event *event) {
    const Slice payload = payload_of(event);
    const Header header = {event->kind, event->prompt_tokens, event->grammar_bytes, payload.length};
    char *record = buffer_extend(waiting, sizeof header + header.length);
    if (!record)
        return false;
    memcpy(record, &header, sizeof header);
    if (header.length)
        memcpy(record + sizeof header, payload.data, header.length);
    return true;
}

void inbox_put(void *inbox_pointer, const Event *event) {
    Inbox *inbox = inbox_pointer;
    pthread_mutex_lock(&inbox->lock);
    if (event->kind == EVENT_END) {
        inbox->ended = true;
        inbox->result = *event->result;
        inbox->end = *event;
        inbox->end.result = &inbox->result;
        if (inbox->lost) {
            inbox->result.reason = FINISH_ERROR;
            error_out_of_memory(&inbox->result.error);
        }
    } else if (!inbox->lost) {
        inbox->lost = !append_event(&inbox->waiting, event);
    }
    inbox->wake(inbox->user); // under the lock: a reader that has seen the end frees everything
    pthread_mutex_unlock(&inbox->lock);
}

bool inbox_take(Inbox *inbox, void (*handle)(void *user, const Event *event)) {
    pthread_mutex_lock(&inbox->lock);
    Buffer taken = inbox->waiting;
    const bool ended = inbox->ended;
    inbox->waiting = (Buffer){0};
    pthread_mutex_unlock(&inbox->lock);

    for (size_t at = 0; at < taken.length;) {
        Header header;
        memcpy(&header, taken.data + at, sizeof header);
        at += sizeof header;
        ScoredToken tokens[1 + MAX_TOP_LOGPROBS];
        DrawnToken drawn = {0};
        Event event = {
            .kind = header.kind, .prompt_tokens = header.prompt_tokens, .grammar_bytes = header.grammar_bytes};
        if (header.kind == EVENT_DRAW) {
            event.drawn = memcpy(&drawn, taken.data + at, header.length);
        } else if (header.kind == EVENT_TOKEN) {
            event.tokens = memcpy(tokens, taken.data + at, header.length);
            event.token_count = (int)(header.length / sizeof *tokens);
        } else {
            event.text = (Slice){taken.data + at, header.length};
        }
        handle(inbox->user, &event);
        at += header.length;
    }
    buffer_free(&taken);
    if (ended)
        handle(inbox->user, &inbox->end);
    return ended;
}
