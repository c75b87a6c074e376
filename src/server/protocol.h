// A wire protocol is a translation: from a JSON body to a Query, and from events to bytes. It touches no socket.
#pragma once

#include <time.h>

#include "server/choice.h"
#include "server/query.h"

typedef struct {
    const Query *query;
    const Instance *instance;
    const char *model_name;
    int64_t number; // counts the server's requests
    Slice id;
    time_t created;
    Choice choice;
    JobResult total; // the figures of the choices that have ended, added up
    int reasoning_tokens;
    char nonce[33]; // random digits, so that no id comes again after a restart
    Owner owner;
    size_t max_bytes;       // of a reply that is not streamed
    int events, heartbeats; // for a protocol that counts them
} Answer;

static inline const Part *answer_part(const Answer *answer, size_t index) {
    return &answer->choice.parts.items[index];
}

// Marks the choice as ended, and adds its figures to the total. No other follows it if the request `was_ended`.
void answer_end_choice(Answer *answer, const Event *end, bool was_ended);

// The error object as a line of data.
void answer_write_failure(Answer *answer, const Refusal *refusal, Buffer *out);

// A JSON string that names one of the choice's parts.
void answer_write_id(const Answer *answer, const char *prefix, size_t part, Buffer *out);

// The writers append to `out`, whose `failed` the caller checks.
typedef struct {
    QueryReader *read_query; // may be NULL if there is no body
    bool has_no_body;
    const char *id_prefix; // NULL if its replies have no id

    // The first is called at the end of each choice, with the same `out`. An EVENT_END's result has the reason
    // FINISH_STOP, FINISH_LENGTH or, if another request aborted this one, FINISH_CANCELLED: any other end is a refusal.
    void (*write_whole)(const Answer *answer, const Event *end, Buffer *out);
    void (*write_event)(Answer *answer, const Event *event, Buffer *out);
    bool streams_draws; // write_event gets an EVENT_DRAW for each token, in place of events of text

    void (*write_heartbeat)(Answer *answer, Buffer *out);                       // may be NULL
    void (*write_failure)(Answer *answer, const Refusal *refusal, Buffer *out); // ends a stream; NULL for the usual
    ErrorShape error_shape;

    int probe_seconds; // if not 0, a reply that fails or takes longer is a 503

    // In place of the writers: makes the whole body, on the instance's thread, once the query's embeddings are made
    // if it has any.
    bool (*run_task)(const Answer *answer, Buffer *out, Error *err);
} Protocol;
