// A conversation as every front end hands it over: wire formats and the terminal translate to this one type.
#pragma once

#include "chat/toolset.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } Role;

typedef struct {
    Buffer id, name;
    json_object *arguments; // parsed
} ToolCall;

// All text is valid UTF-8.
typedef struct {
    Role role;
    Buffer content;
    Buffer reasoning; // assistant only
    ToolCall *calls;  // assistant only
    size_t call_count, call_capacity;
    Buffer call_id; // tool only: the call that it answers
    Buffer name;    // optional
    bool is_aside;  // user only: it came with tools' results, and is no new question
    int place;      // its index in the client's own list, for the log; -1 if it is not from there
} Message;

// Owns everything in it. A zeroed Conversation is empty and ready.
typedef struct {
    Message *messages;
    size_t count, capacity;
    Toolset tools;
    json_object *template_arguments; // an object of further template variables such as enable_thinking, or NULL
    bool is_closed;     // the assistant's next turn is not opened, so it can be shown or counted but not answered
    bool is_unfinished; // the last message is the start of the assistant's reply
} Conversation;

// Each of these two appends an empty element and returns it, valid until the next; NULL when out of memory.
Message *conversation_add(Conversation *conversation, Role role);
ToolCall *message_add_call(Message *message);

// Keeps the first `count` messages.
void conversation_truncate(Conversation *conversation, size_t count);
void conversation_free(Conversation *conversation);

// Whether the reply that is to be continued has more than reasoning.
static inline bool conversation_has_begun_answer(const Conversation *conversation) {
    return conversation->is_unfinished && conversation->messages[conversation->count - 1].content.length;
}

// Whether enable_thinking is false. Where that is not set, an effort of "none" says so too, as does Qwen3's /no_think
// at the end of the system text or of the last question.
bool conversation_forbids_reasoning(const Conversation *conversation);

#define UNPARSED_ARGUMENTS "unparsed"

// A call's arguments as an object, from their JSON text. Blank text is an empty object. Any other that is no object, as
// from a reply that was cut short, is kept under that key. NULL when out of memory.
json_object *call_arguments_parse(Slice text);

// "system", "user", "assistant" or "tool".
const char *role_name(Role role);
