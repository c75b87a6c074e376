// Repairs a conversation into the messages that one template can take. Nothing moves to the top, so a conversation that
// grows keeps its prefix.
#pragma once

#include "base/error.h"
#include "chat/conversation.h"
#include "chat/prompt/template_traits.h"

enum { SHORT_ID_BYTES = 9 };

typedef struct {
    Role role;
    bool is_system_in_disguise; // shown as the user's, for remove_disguises to rename
    JinjaOutput content;
    const Message *source; // the first message that it was made from; NULL for one that heron added
    bool has_reasoning;    // the template is given the source's reasoning
    const ToolCall *calls;
    size_t call_count;
    Buffer short_ids; // if not empty, these stand for the ids of its calls, or of the call that it answers
} NormalMessage;

// Borrows from its conversation.
typedef struct {
    NormalMessage *messages;
    size_t count, capacity;
    bool lists_tools; // the template is given the tools
} NormalConversation;

// Leaves out a last message that is unfinished. Free `out`, whatever the result.
bool normalise(const Conversation *conversation, const TemplateTraits *traits, NormalConversation *out, Error *err);
void normal_conversation_free(NormalConversation *normal);

// Takes out of the rendered text what only the template was meant to see. `eos` is the text of its eos_token. Sets
// `text.failed` when out of memory.
void remove_disguises(JinjaOutput *rendered, Slice eos);
