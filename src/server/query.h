// What a client asks for, in the terms of no protocol.
#pragma once

#include "chat/embeddings.h"
#include "chat/session.h"
#include "server/dialect.h"
#include "server/field.h"

enum { MAX_STOP_TOKENS = 256, MAX_PROMPTS = 1024 };

// Raw prompts, which are answered one after another.
typedef struct {
    PromptPart *parts;
    size_t part_count, part_capacity;
    size_t *ends; // for each prompt, where its parts end
    size_t count, capacity;
    Buffer joined; // the text of one that came in pieces
    bool omits_bos, control_is_plain;
} Prompts;

// Its slices point into the body, which outlives it.
typedef struct {
    Dialect dialect;
    int vocabulary; // the model's, which token ids are checked against
    Slice id;       // the client's own name for the request, or no bytes

    Conversation conversation; // empty when the prompts are raw
    Prompts prompts;
    bool recomputes;
    Embeddings *embeddings; // owned; to be made of the prompts, if the query asks for that and not for replies
    bool in_base64;

    Sampling sampling;
    LogitBias *biases; // owned; `sampling` borrows them
    int max_tokens;
    Slice stops[MAX_STOP_STRINGS];
    int stop_count;
    int32_t stop_tokens[MAX_STOP_TOKENS];
    int stop_token_count;
    bool ignore_eos;

    bool logprobs, scores_last; // the second includes the token that ends the turn
    int top_logprobs;
    bool inline_reasoning;
    bool lists_tokens, lists_pieces; // the ids of a reply, and the text of each id
    bool stream, stream_usage;
} Query;

void query_free(Query *query);

// Has no parts if there is no such prompt.
RawText query_prompt(const Query *query, size_t index);

bool query_read_token(const Query *query, Field field, int32_t *token, Refusal *refusal);

// Each of these three adds one prompt. The last takes a string, or an array of strings and token ids.
bool query_add_text(Query *query, Slice text, Refusal *refusal);
bool query_add_tokens(Query *query, Field field, Refusal *refusal);
bool query_add_prompt(Query *query, Field field, Refusal *refusal);

// One prompt, or an array of several.
bool query_add_prompts(Query *query, Field field, Refusal *refusal);
