#include "server/lobby.h"

#include <event2/buffer.h>
#include <stdlib.h>

#include "server/http.h"
#include "server/service.h"

typedef struct Guest {
    STAILQ_ENTRY(Guest) link;
    struct evhttp_request *request;
    Connection *connection; // NULL after a hang-up
    size_t body_bytes;
} Guest;

void lobby_init(Lobby *lobby) {
    *lobby = (Lobby){0};
    STAILQ_INIT(&lobby->guests);
}

static void on_hang_up(void *user) {
    Guest *guest = user;
    guest->connection = NULL;
}

static void leave(Lobby *lobby, Guest *guest) {
    if (!guest->connection) // only a reply frees its request
        http_send(guest->request, HTTP_SERVUNAVAIL, JSON_TYPE, &(Buffer){0});
    STAILQ_REMOVE(&lobby->guests, guest, Guest, link);
    lobby->count--;
    lobby->body_bytes -= guest->body_bytes;
    free(guest);
}

// Clients that give up and try again during a long download would otherwise fill the lobby.
static void drop_departed(Lobby *lobby) {
    for (Guest *guest = STAILQ_FIRST(&lobby->guests), *next; guest; guest = next) {
        next = STAILQ_NEXT(guest, link);
        if (!guest->connection)
            leave(lobby, guest);
    }
}

bool lobby_enter(Lobby *lobby, size_t room, struct evhttp_request *request, Connection *connection, Refusal *refusal) {
    drop_departed(lobby);
    const size_t body_bytes = evbuffer_get_length(evhttp_request_get_input_buffer(request));
    if (lobby->count == MAX_HELD_REQUESTS || lobby->body_bytes + body_bytes > room) {
        refusal->status = HTTP_SERVUNAVAIL;
        return FAIL(&refusal->error, ERROR_LIMIT, "the queue is full, with %d requests that wait for the model to load",
                    lobby->count);
    }
    Guest *guest = malloc(sizeof *guest);
    if (!guest)
        return FAIL_MEMORY(&refusal->error);
    *guest = (Guest){.request = request, .connection = connection, .body_bytes = body_bytes};
    STAILQ_INSERT_TAIL(&lobby->guests, guest, link);
    lobby->count++;
    lobby->body_bytes += body_bytes;
    connection_watch(connection, on_hang_up, guest);
    return true;
}

void lobby_empty(Lobby *lobby, void (*answer)(void *user, struct evhttp_request *request, Connection *connection),
                 void *user) {
    for (Guest *guest = STAILQ_FIRST(&lobby->guests), *next; guest; guest = next) {
        next = STAILQ_NEXT(guest, link);
        if (guest->connection) {
            connection_watch(guest->connection, NULL, NULL);
            answer(user, guest->request, guest->connection);
        }
        leave(lobby, guest);
    }
}
