// Carries one request's events from the instance's threads, which must not block, to a thread that may.
#pragma once

#include <pthread.h>

#include "runtime/instance.h"

typedef struct {
    pthread_mutex_t lock;
    Buffer waiting; // events not yet taken, each a header and its text
    bool lost;      // an event did not fit in memory, so the request ends in an error
    bool ended;
    Event end;
    JobResult result;
    void (*wake)(void *user); // tells the reader to call inbox_take; runs on the instance's threads
    void *user;
} Inbox;

void inbox_init(Inbox *inbox, void (*wake)(void *user), void *user);

// Only once inbox_take has returned true, or if the request was never submitted.
void inbox_free(Inbox *inbox);

// For Request.on_event, with the inbox as Request.user.
void inbox_put(void *inbox, const Event *event);

// Hands each waiting event to `handle`, in order, on the caller's thread. True once EVENT_END was among them.
bool inbox_take(Inbox *inbox, void (*handle)(void *user, const Event *event));
