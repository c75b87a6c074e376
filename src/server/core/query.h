// What a client asks for, in the terms of no protocol.
#pragma once

#include "chat/conversation.h"
#include "runtime/embeddings.h"
#include "runtime/instance.h"
#include "runtime/parameters.h"
#include "server/core/body.h"
#include "server/core/field.h"

enum { MAX_STOP_TOKENS = 256, MAX_PROMPTS = 1024, MAX_SAMPLES = 128 };

// What a request gets for the settings that it leaves out.
typedef struct {
    GenerateOptions options;
    json_object *template_arguments; // a borrowed object, or NULL
} RequestDefaults;

// Raw prompts, which are answered one after another.
typedef struct {
    PromptPart *parts;
    size_t part_count, part_capacity;
    size_t *ends; // for each prompt, where its parts end
    size_t count, capacity;
    Buffer joined; // the text of one that came in pieces
    bool omits_bos, control_is_plain;
} Prompts;

// Its slices point into the body, which outlives it. Its request points into it, so it must not move.
typedef struct {
    const struct Dialect *dialect;
    bool continues_messages; // the server's option
    int vocabulary;          // the model's, which token ids are checked against
    int width;               // the model's, which is the most that an embedding has

    // What all its choices share; query_request adds each one's input. The query owns the embeddings, if there are any.
    Request request;

    // What the request borrows.
    Conversation conversation; // empty when the prompts are raw
    Prompts prompts;
    Schema schema;
    char schema_path[64];
    LogitBias *biases;
    Slice stops[MAX_STOP_STRINGS];
    int32_t stop_tokens[MAX_STOP_TOKENS];

    // How it is answered.
    Slice id;    // the client's own name for the request, or no bytes
    int samples; // replies to each prompt
    bool stream, stream_usage;
    bool keeps_stop;                 // the stop string stays in the answer
    bool truncates;                  // a conversation that is too long loses its oldest turns
    bool lists_tokens, lists_pieces; // the ids of a reply, and the text of each id
    bool in_base64;                  // embeddings

    json_object *body;      // for what a reply repeats
    BodyLoad load;          // the body's, with the arguments of its calls
    ApiError unseen;        // for the first attachment in the last message that has one
    size_t unseen_message;  // that message's index + 1, or 0
    bool lacks_tool_search; // the tool that finds deferred ones was hosted, and so was dropped
    Buffer dropped;         // the paths of what heron passed over, for the log
} Query;

// `query` arrives holding the server's defaults.
typedef bool QueryReader(const Field *body, Query *query, ApiError *error);

// Fills a query whose members from `dialect` to `width` are set, and notes the members of the body that `read`, if
// there is one, never looked at.
bool query_read(Query *query, const RequestDefaults *defaults, json_object *body, QueryReader *read, ApiError *error);
void query_free(Query *query);

// Choices are answered one after another: each sample of the first prompt, and so on.
static inline size_t query_choice_count(const Query *query) {
    return (query->prompts.count ?: 1) * (size_t)query->samples;
}

// The instance's request for one choice, with no callback. It borrows from the query.
Request query_request(const Query *query, size_t choice);

// Sets the table's parameter of that name, unless the field is absent.
bool query_read_parameter(Query *query, Field field, const char *name, ApiError *error);

void query_note_dropped(Query *query, Field field);

typedef bool ItemReader(Field item, Query *query, ApiError *error);

// Reads each item of an array, which may be absent.
bool query_read_each(Query *query, Field list, ItemReader *read, ApiError *error);

// Refuses a conversation with no messages, and one whose text did not fit in memory.
bool query_check_messages(const Query *query, Field list, ApiError *error);

// The raw prompt at `index`, with no parts if there is none.
RawText query_prompt(const Query *query, size_t index);

bool query_read_token(const Query *query, Field field, int32_t *token, ApiError *error);

// Each adds one prompt. query_add_prompt takes a string, or an array of strings and token ids.
bool query_add_text(Query *query, Slice text, ApiError *error);
bool query_add_tokens(Query *query, Field field, ApiError *error);
bool query_add_prompt(Query *query, Field field, ApiError *error);

// One prompt, or an array of several.
bool query_add_prompts(Query *query, Field field, ApiError *error);

// Drops the oldest turns of a conversation whose prompt has at least `tokens`, aiming at three quarters of the context.
// System messages, the last question and the last turn stay. False if nothing else is left to drop.
bool truncation_drop_oldest(Conversation *conversation, int tokens, int context);
