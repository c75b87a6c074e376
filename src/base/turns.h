// A lock that threads get in the order that they asked for it, so that one which gives it up and asks again goes behind
// all who were waiting. Every function takes NULL too, for a thread that shares with nobody.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    pthread_mutex_t lock; // guards the two counts
    pthread_cond_t changed;
    uint64_t asked, finished; // turns
    double started;           // the present turn, on the clock
    bool waited;              // the present turn did not come at once
} Turns;

#define TURNS_INITIALIZER {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

void turns_take(Turns *turns);
void turns_give(Turns *turns);

// Whether the caller had to wait for its turn, or another thread now waits for it to end.
bool turns_contended(Turns *turns);

// For long work, at a point where it may pause: if the caller's turn has lasted a while, those who wait get one each.
void turns_pass(Turns *turns);
