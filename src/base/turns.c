#include "base/turns.h"

#include "base/clock.h"

static const double LONG_TURN_SECONDS = 0.1;

void turns_take(Turns *turns) {
    if (!turns)
        return;
    pthread_mutex_lock(&turns->lock);
    const uint64_t own = turns->asked++;
    const bool waits = turns->finished < own;
    while (turns->finished < own)
        pthread_cond_wait(&turns->changed, &turns->lock);
    pthread_mutex_unlock(&turns->lock);
    turns->started = clock_seconds();
    turns->waited = waits;
}

void turns_give(Turns *turns) {
    if (!turns)
        return;
    pthread_mutex_lock(&turns->lock);
    turns->finished++;
    pthread_cond_broadcast(&turns->changed);
    pthread_mutex_unlock(&turns->lock);
}

bool turns_contended(Turns *turns) {
    if (!turns)
        return false;
    pthread_mutex_lock(&turns->lock);
    const bool awaited = turns->asked > turns->finished + 1;
    pthread_mutex_unlock(&turns->lock);
    return awaited || turns->waited;
}

void turns_pass(Turns *turns) {
    if (turns && clock_seconds() - turns->started > LONG_TURN_SECONDS) {
        turns_give(turns);
        turns_take(turns);
    }
}
