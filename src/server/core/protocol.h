// A wire protocol is a translation: from a JSON body to a Query, and from events to bytes. It touches no socket.
#pragma once

#include "server/core/answer.h"
#include "server/core/dialect.h"

enum { HEARTBEAT_SECONDS = 4 }; // of silence in a stream, before its protocol writes a heartbeat

// The writers append to `out`, whose `failed` the caller checks.
typedef struct {
    QueryReader *read_query; // may be NULL if there is no body
    bool has_no_body;
    const char *id_prefix; // NULL if its replies have no id

    // write_whole is called at the end of each choice, with the same `out`. An EVENT_END's result has the reason
    // FINISH_STOP, FINISH_LENGTH or, if another request aborted this one, FINISH_CANCELLED: any other end is an error.
    void (*write_whole)(const Answer *answer, const Event *end, Buffer *out);
    void (*write_event)(Answer *answer, const Event *event, Buffer *out);
    bool streams_draws; // write_event gets an EVENT_DRAW for each token, in place of events of text

    void (*write_heartbeat)(Answer *answer, Buffer *out);                      // may be NULL
    void (*write_failure)(Answer *answer, const ApiError *error, Buffer *out); // ends a stream; NULL for the usual
    ErrorWriter *write_error; // for an API whose clients know one shape of error; NULL for the dialect's

    int probe_seconds; // if not 0, a reply that fails or takes longer is a 503

    // In place of the writers: makes the whole body, on the instance's thread, once the query's embeddings are made
    // if it has any.
    bool (*run_task)(const Answer *answer, Buffer *out, Error *err);
} Protocol;

// `protocol` is NULL for a request that has none.
static inline ErrorWriter *protocol_error_writer(const Protocol *protocol, const Dialect *dialect) {
    return protocol && protocol->write_error ? protocol->write_error : dialect->write_error;
}
