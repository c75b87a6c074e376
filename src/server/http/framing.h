// Finds where a request's head and body end in a connection's bytes. evhttp would do that unseen: it keeps a whole body
// before it shows the headers, rescans a chunk's size line without limit, and takes no chunk extensions.
#pragma once

#include <event2/keyvalq_struct.h>
#include <stdint.h>

#include "base/buffer.h"
#include "server/http/api_error.h"

enum { MAX_BODY_BYTES = 32 << 20, MAX_HEAD_BYTES = 64 << 10, MAX_HEADERS = 1000, MAX_CHUNK_LINE_BYTES = 4 << 10 };

typedef enum {
    FRAME_REQUEST_LINE,
    FRAME_HEADERS,
    FRAME_BODY,
    FRAME_CHUNK_SIZE,
    FRAME_CHUNK,
    FRAME_CHUNK_END,
    FRAME_TRAILERS,
} FramePart;

// One request, as far as it has come.
typedef struct {
    FramePart part;      // that the next byte belongs to
    Buffer line;         // until it is whole
    Buffer request_line; // without its end
    struct evkeyvalq headers;
    int header_count;
    size_t head_bytes;  // with the trailers
    uint64_t remaining; // of the body, or of the chunk
    Buffer body;
} Frame;

// A frame must not move once it is initialised. Freeing it leaves it ready for the next request.
void frame_init(Frame *frame);
void frame_free(Frame *frame);

typedef enum {
    FRAMED_NOTHING, // all the bytes were taken
    FRAMED_HEAD,    // a body follows, none of which has been taken
    FRAMED_REQUEST,
    FRAMED_FAULT, // the next request cannot be found
} Framed;

// Takes bytes from the front of `*bytes`, until there is something to tell.
Framed frame_take(Frame *frame, Slice *bytes, size_t max_body, ApiError *error);

static inline bool frame_has_head(const Frame *frame) {
    return frame->part > FRAME_HEADERS;
}

// Whether the client waits for "100 Continue" before it sends the body.
bool frame_expects_continue(const Frame *frame);

// Roughly the memory that the frame holds.
size_t frame_weight(const Frame *frame);

// Appends the head, as that of a request with no body.
void frame_write_head(const Frame *frame, Buffer *out);
