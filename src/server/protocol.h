// A wire protocol is a translation: from a JSON body to a Query, and from events to bytes. It touches no socket.
#pragma once

#include <time.h>

#include "chat/session.h"
#include "server/field.h"
#include "server/refusal.h"
#include "server/scores.h"

enum { MAX_STOP_TOKENS = 256 };

// What a client asks for. Its slices point into the body, which outlives it.
typedef struct {
    Conversation conversation; // empty when the prompt is raw
    Slice raw_prompt;
    int vocabulary; // the model's, which token ids are checked against
    Sampling sampling;
    LogitBias *biases; // owned; `sampling` borrows them
    int max_tokens;
    Slice stops[MAX_STOP_STRINGS];
    int stop_count;
    int32_t stop_tokens[MAX_STOP_TOKENS];
    int stop_token_count;
    bool ignore_eos, logprobs;
    int top_logprobs;
    bool stream, stream_usage;
} Query;

typedef struct {
    const Query *query;
    const char *model_name;
    char id[33]; // 128 random bits, in hexadecimal
    time_t created;
    Buffer reasoning, text; // gathered for a reply that is not streamed
    Scores scores;          // of the whole reply, or in a stream of the tokens since the last event
} Answer;

// The writers append to `out`, whose `failed` the caller checks.
typedef struct {
    // `query` arrives holding the server's defaults.
    bool (*read_query)(const Field *body, Query *query, Refusal *refusal);

    // `result` and an EVENT_END's have the reason FINISH_STOP or FINISH_LENGTH: any other end is a refusal.
    // An EVENT_TOKEN is not written by itself, but joins the answer's scores.
    void (*write_whole)(const Answer *answer, const JobResult *result, Buffer *out);
    void (*write_event)(const Answer *answer, const Event *event, Buffer *out);

    // As a body, or as the last event of a stream that has begun.
    void (*write_refusal)(const Refusal *refusal, bool in_stream, Buffer *out);
} Protocol;
