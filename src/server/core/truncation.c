// Shortens a conversation that overflows the context, for a request that allows it.
#include "base/sizes.h"
#include "server/core/query.h"

enum { FRAME_BYTES = 16 }; // about what a template puts around a message or a call

// Bytes stand in for tokens. A prompt that is still too long comes here again.
static size_t message_bytes(const Message *message) {
    Buffer arguments = {0};
    for (size_t i = 0; i < message->call_count; i++)
        json_write(message->calls[i].arguments, &arguments);
    const size_t length = arguments.length;
    buffer_free(&arguments);
    return length + message->content.length + message->reasoning.length + (1 + message->call_count) * FRAME_BYTES;
}

// The amount grows in steps, so that the next few requests are cut at the same place and find their prefix cached.
static size_t bytes_to_drop(const Conversation *conversation, int tokens, int context) {
    size_t total = 0, step = 1;
    for (size_t i = 0; i < conversation->count; i++)
        total += message_bytes(&conversation->messages[i]);
    const size_t kept = total * (size_t)context / 4 * 3 / (size_t)MAX(tokens, context);
    while (step <= kept / 8)
        step *= 2;
    return ROUND_UP(total - kept, step);
}

static bool is_question(const Message *message) {
    return message->role == ROLE_USER && !message->is_aside;
}

bool truncation_drop_oldest(Conversation *conversation, int tokens, int context) {
    Message *messages = conversation->messages;
    size_t question = SIZE_MAX;
    for (size_t i = 0; i < conversation->count; i++)
        question = is_question(&messages[i]) ? i : question;
    // What stays begins with a question, or after the last of them with the assistant, so no result loses its call.
    const size_t wanted = bytes_to_drop(conversation, tokens, context);
    size_t cut = 0;
    for (size_t i = 0, passed = 0, dropped = 0; i < conversation->count && dropped < wanted; i++) {
        const bool may_begin =
            question != SIZE_MAX && i <= question ? is_question(&messages[i]) : messages[i].role == ROLE_ASSISTANT;
        if (passed && may_begin) {
            cut = i;
            dropped = passed;
        }
        passed += messages[i].role == ROLE_SYSTEM || i == question ? 0 : message_bytes(&messages[i]);
    }
    size_t kept = 0;
    for (size_t i = 0; i < conversation->count; i++)
        if (i >= cut || i == question || messages[i].role == ROLE_SYSTEM) {
            const Message displaced = messages[kept];
            messages[kept++] = messages[i];
            messages[i] = displaced;
        }
    conversation_truncate(conversation, kept);
    return cut > 0;
}
