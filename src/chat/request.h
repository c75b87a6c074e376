// What is asked of a model, and the events that answer it.
#pragma once

#include "chat/conversation.h"
#include "chat/output/answer_grammar.h"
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

enum { MAX_TEMPERATURE = 100, MAX_REPETITION_PENALTY = 100 };

typedef struct {
    // A conversation, or else a raw prompt in which added tokens are recognised. Borrowed until EVENT_END, and read on
    // another thread.
    const Conversation *conversation;
    Slice raw_prompt;
    RawText raw_parts; // in place of raw_prompt, if it has any

    size_t weight; // roughly its size in memory, if known; large requests are prepared one at a time
    CacheScope scope;
    Sampling sampling;  // its biases are borrowed likewise, as are the stops
    int max_tokens;     // negative for no limit but the context
    const Slice *stops; // strings that end the answer and are left out of it
    int stop_count;
    const int32_t *stop_tokens; // end the reply as the model's own do
    int stop_token_count;
    bool ignore_eos; // the model's own stop tokens are never drawn
    bool logprobs;
    int top_logprobs;           // up to MAX_TOP_LOGPROBS
    bool scores_last;           // the token that ends the turn gets an EVENT_TOKEN too, with no bytes
    bool reports_draws, logits; // an Inbox carries no logits
    bool recomputes;            // none of the prompt is taken from the cache
    bool inline_reasoning;      // it is part of the answer, with its markers

    bool has_reasoning_budget;
    int reasoning_budget;        // after so many tokens, the reasoning is closed
    bool ensures_answer;         // it is also closed in time to leave room, and in place of an end of turn inside it
    const Schema *answer_schema; // borrowed, or NULL
    GrammarLimits grammar_limits;

    // Runs on one of the instance's threads in place of all the above, for work that is too long for the caller's. The
    // only event is then EVENT_END, with FINISH_STOP if it went well.
    bool (*task)(void *task_user, Error *err);
    void *task_user;

    // Likewise in place of the above, and with EVENT_END alone: inputs to embed. Borrowed until reply_free.
    struct Embeddings *embeddings;

    // Called on the instance's threads, one event at a time, perhaps before instance_submit returns. Must not block.
    void (*on_event)(void *user, const Event *event);
    void *user;
} Request;
