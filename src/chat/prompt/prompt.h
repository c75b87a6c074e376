// Conversation to prompt, through the model's own chat template.
#pragma once

#include "base/error.h"
#include "chat/conversation.h"
#include "chat/prompt/template_source.h"
#include "chat/prompt/template_traits.h"
#include "model/checkpoint.h"
#include "text/tokenizer.h"

typedef struct ChatTemplate ChatTemplate;

// Finds and compiles the model's template. A model with none, or with one that does not compile, still loads, for raw
// prompts: rendering then fails with the reason. The tokenizer must outlive the template.
ChatTemplate *chat_template_load(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Error *err);
void chat_template_free(ChatTemplate *template);

// Puts this template in place of all that the model has. Fails if it does not compile.
bool chat_template_replace(ChatTemplate *template, Slice source, Error *err);

// The text of a template, which is empty if the model has none of that kind.
Slice chat_template_source(const ChatTemplate *template, TemplateKind kind);

// The traits of the template that renders conversations with tools, or those without.
const TemplateTraits *chat_template_traits(const ChatTemplate *template, bool has_tools);

// Whether conversations can be rendered; if not, `err` says why.
bool chat_template_usable(const ChatTemplate *template, Error *err);

// Where the model goes on from a prompt. Zeroed, as after a raw prompt, the reply is plain text.
typedef struct {
    ReplyFormat format;
    ReplyPhase phase;
    bool is_resumed;        // the reasoning already has words, or the client opened it, so a newline is no framing
    bool forbids_reasoning; // the request switched reasoning off, whatever the template made of that
    bool drops_space;       // a space that opens the reply is framing, and no part of the answer
    Slice answer;           // as much of it as the prompt has, borrowed from the conversation
} ReplyStart;

typedef struct {
    TokenList tokens;
    int *turns; // where each turn opens; the last is the assistant's next, which a later prompt will repeat up to there
    int *sources; // for each turn, the index of its first message; -1 for the last, and where that cannot be told
    int turn_count;
    ReplyStart start;
} Prompt;

void prompt_free(Prompt *prompt);

// The index of the message that a token of the prompt came from, or -1.
int prompt_message_at(const Prompt *prompt, int position);

// Repairs the conversation, and renders it up to where the model goes on. Free `out`, whatever the result.
bool chat_template_render(const ChatTemplate *template, const Conversation *conversation, Prompt *out, Error *err);

// Renders a conversation, but stops soon after `token_limit` tokens, as a TokenList does.
bool chat_template_render_within(const ChatTemplate *template, const Conversation *conversation, size_t token_limit,
                                 Prompt *out, Error *err);

// Appends the rendered conversation as text, in which a message's spelling of a control token can no longer be told
// from the template's.
bool chat_template_write(const ChatTemplate *template, const Conversation *conversation, Buffer *out, Error *err);
