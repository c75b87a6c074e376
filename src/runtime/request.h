// What is asked of a model, and the events that answer it.
#pragma once

#include "chat/conversation.h"
#include "chat/output/reply_parser.h"
#include "chat/output/stop_strings.h"
#include "chat/raw_text.h"
#include "engine/job.h"

typedef enum {
    EVENT_START, // the prompt is accepted and queued; a request that is refused gets EVENT_END alone
    EVENT_REASONING,
    EVENT_TEXT,
    EVENT_CALL,      // opens a tool call; the text is its name
    EVENT_ARGUMENTS, // more of that call's JSON object, which is left unfinished if the reply is cut short
    EVENT_TOKEN,     // with logprobs: each token but the one that ends the turn, before the text that it gives
    EVENT_DRAW,      // with reports_draws: every token, after the text that it gives
    EVENT_END,       // always the last
} EventKind;

typedef struct {
    int32_t id;
    float logprob;
    Slice bytes; // perhaps part of a character; they live as long as the instance
} ScoredToken;

typedef struct {
    int32_t id;
    bool is_reasoning;   // or one of its markers
    bool is_stop;        // one of the model's stop tokens, or of the request's
    bool is_last;        // only text that was held back may come before EVENT_END
    const float *logits; // one for each of InstanceInfo.vocabulary, if the request asks for them
} DrawnToken;

// Valid during the callback only.
typedef struct {
    EventKind kind;

    // From EVENT_REASONING to EVENT_ARGUMENTS: not empty, whole characters of valid UTF-8. For EVENT_START: the paths
    // of what a schema asks for and is not enforced, if any, as a short line of printable ASCII.
    Slice text;

    const ScoredToken *tokens; // for EVENT_TOKEN: the one that was chosen, then the likeliest, best first
    int token_count;

    const DrawnToken *drawn; // for EVENT_DRAW
    int prompt_tokens;       // for EVENT_START
    size_t grammar_bytes;    // for EVENT_START: what its schemas and tools take, compiled

    const JobResult *result; // for EVENT_END
    int diverged_message;    // for EVENT_END: the index of the message that holds result->diverged_at, or -1
    Slice stop_string;       // for EVENT_END: the one of the request's that ended the reply, or no bytes
    int reasoning_tokens;    // for EVENT_END: of result->reply_tokens
    bool blames_field;       // for EVENT_END: the error's message starts with a path from a Schema, and a space
} Event;

// How a reply is generated. Start from PLAIN_OPTIONS. What the members point to is borrowed until EVENT_END.
typedef struct {
    JobOptions job;     // for the engine
    ReplyOptions reply; // the runtime sets its tools and its callback; a negative reasoning_budget is none
    bool needs_seed;    // the sampling's seed is yet to be drawn, by options_settle_seed

    const int32_t *stop_tokens; // end the reply as the model's own do
    int stop_token_count;

    bool scores_last;   // with logprobs, the token that ends the turn gets an EVENT_TOKEN too, with no bytes
    bool reports_draws; // every token gets an EVENT_DRAW; an Inbox does not carry its logits
} GenerateOptions;

// The likeliest token each time, until the model stops or the context is full.
#define PLAIN_OPTIONS                                                                         \
    ((GenerateOptions){{.sampling = {.repetition_window = -1, .top_p = 1}, .max_tokens = -1}, \
                       .reply.reasoning_budget = -1})

// A request of any kind but the first gets EVENT_END alone, with FINISH_STOP if it went well.
typedef enum {
    REQUEST_GENERATE,
    REQUEST_EMBED,
    REQUEST_TASK, // work that is too long for the caller's thread, such as tokenising a large text
} RequestKind;

// The server, the terminal and the library all ask in this form. Only the members of its kind are read.
typedef struct {
    RequestKind kind;
    size_t weight; // roughly its size in memory, if known; large requests are prepared one at a time
    CacheScope scope;

    // For REQUEST_GENERATE. The input is borrowed until EVENT_END, and read on another thread.
    const Conversation *conversation;
    RawText prompt; // if there is no conversation
    GenerateOptions options;

    struct Embeddings *embeddings; // for REQUEST_EMBED: its inputs and vectors; borrowed until reply_free

    bool (*task)(void *task_user, Error *err); // for REQUEST_TASK; it runs on one of the instance's threads
    void *task_user;

    // Called on the instance's threads, one event at a time, perhaps before instance_submit returns. Must not block.
    void (*on_event)(void *user, const Event *event);
    void *user;
} Request;
