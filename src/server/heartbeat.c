#include "server/heartbeat.h"

enum { MAX_STEP_SECONDS = 60 };

static void tick(evutil_socket_t descriptor, short what, void *user) {
    (void)descriptor, (void)what;
    Heartbeat *heartbeat = user;
    const uint64_t steps = instance_stats(heartbeat->instance).steps;
    heartbeat->stalled_seconds = steps == heartbeat->steps ? heartbeat->stalled_seconds + 1 : 0;
    heartbeat->steps = steps;
    if (++heartbeat->silent_seconds >= HEARTBEAT_SECONDS && heartbeat->stalled_seconds < MAX_STEP_SECONDS)
        heartbeat->beat(heartbeat->user);
}

bool heartbeat_start(Heartbeat *heartbeat, struct event_base *loop) {
    heartbeat->timer = event_new(loop, -1, EV_PERSIST, tick, heartbeat);
    return heartbeat->timer && event_add(heartbeat->timer, &(struct timeval){.tv_sec = 1}) == 0;
}

void heartbeat_stop(Heartbeat *heartbeat) {
    if (heartbeat->timer)
        event_free(heartbeat->timer);
}
