// Repairs a conversation into the messages that one template can take. Nothing moves to the top, so a conversation that
// grows keeps its prefix.
#pragma once

#include "base/error.h"
#include "chat/conversation.h"
#include "chat/prompt/template_traits.h"

typedef struct {
    Role role;
    bool is_system_in_disguise; // shown as the user's, for fit_unmask to rename
    JinjaOutput content;
    const Message *source; // the first that it was made from; NULL for one that heron added
    bool has_reasoning;    // the source's
    const ToolCall *calls;
    size_t call_count;
} FittedMessage;

// Borrows from its conversation.
typedef struct {
    FittedMessage *messages;
    size_t count, capacity;
    bool lists_tools; // the template is given them
} Fitted;

// Leaves out a last message that is unfinished. Free `out`, whatever the result.
bool fit_conversation(const Conversation *conversation, const TemplateTraits *traits, Fitted *out, Error *err);
void fitted_free(Fitted *fitted);

// Takes the disguises out of what the template wrote. Sets `text.failed` when out of memory.
void fit_unmask(JinjaOutput *rendered);
