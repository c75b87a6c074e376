// A loaded model that takes requests and answers with events. The server and the terminal are both built on this.
#pragma once

#include "base/error.h"
#include "chat/conversation.h"
#include "engine/engine.h"

typedef struct {
    const char *name;
    EngineInfo engine;
    Sampling sampling; // the model's recommended values, else heron's; the seed is 0
} SessionInfo;

typedef enum {
    EVENT_START, // the prompt is accepted and queued; a request that is refused gets EVENT_END alone
    EVENT_REASONING,
    EVENT_TEXT,
    EVENT_END, // always the last
} EventKind;

// Valid during the callback only.
typedef struct {
    EventKind kind;
    Slice text;              // for EVENT_REASONING and EVENT_TEXT: not empty, whole characters of valid UTF-8
    const JobResult *result; // for EVENT_END
} Event;

enum { MAX_STOP_STRINGS = 64 };

typedef struct {
    // A conversation, or else a raw prompt in which added tokens are recognised. Borrowed until EVENT_END, and read on
    // another thread.
    const Conversation *conversation;
    Slice raw_prompt;

    Sampling sampling;
    int max_tokens;     // negative for no limit but the context
    const Slice *stops; // strings that end the answer and are left out of it; borrowed likewise
    int stop_count;

    // Called on the session's threads, one event at a time, perhaps before session_submit returns. Must not block.
    void (*on_event)(void *user, const Event *event);
    void *user;
} Request;

typedef struct Session Session;
typedef struct Reply Reply;

// Returns when the model is loaded and has been seen to run.
Session *session_open(const char *model_path, const EngineOptions *options, Error *err);

// Ends every request that is left, as cancelled, before it returns.
void session_close(Session *session);

const SessionInfo *session_info(const Session *session);

// Whether the model can take conversations; if not, `err` says why.
bool session_can_chat(const Session *session, Error *err);

// Never waits: rendering and tokenising happen on the session's own thread. Fails only for want of memory.
Reply *session_submit(Session *session, const Request *request, Error *err);

// Asks for an early EVENT_END. Safe from any thread and from a signal handler, until reply_free.
void reply_cancel(Reply *reply);

// Call it once EVENT_END has been delivered; inside that callback is allowed.
void reply_free(Reply *reply);

// For requests that name no seed.
uint64_t random_seed(void);
