#include "server/http/framing.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/sizes.h"
#include "base/units.h"

enum { BYTES_PER_HEADER = 128 }; // beside its text

static const char LENGTH[] = "Content-Length", ENCODING[] = "Transfer-Encoding";

#define FAULT(error, code, ...) (error_set(&(error)->cause, code, __VA_ARGS__), FRAMED_FAULT)

void frame_init(Frame *frame) {
    *frame = (Frame){0};
    TAILQ_INIT(&frame->headers);
}

void frame_free(Frame *frame) {
    buffer_free(&frame->line);
    buffer_free(&frame->request_line);
    buffer_free(&frame->body);
    evhttp_clear_headers(&frame->headers);
    frame_init(frame);
}

static Framed out_of_memory(ApiError *error) {
    error_out_of_memory(&error->cause);
    return FRAMED_FAULT;
}

static Framed too_large(size_t max_body, ApiError *error) {
    error->status = HTTP_ENTITYTOOLARGE;
    if (max_body >= MAX_BODY_BYTES)
        return FAULT(error, ERROR_LIMIT, "the request body is larger than %d MiB", MAX_BODY_BYTES >> 20);
    return FAULT(error, ERROR_LIMIT, "the request body is larger than the %s that the server's memory plan allows",
                 size_text(max_body).text);
}

static Framed take_request_line(Frame *frame, char *line, ApiError *error) {
    if (!*line) // some clients end a body with one
        return FRAMED_NOTHING;
    if (!strstr(line, " HTTP/"))
        return FAULT(error, ERROR_INVALID, "the request is not HTTP");
    frame->part = FRAME_HEADERS;
    buffer_append_string(&frame->request_line, line);
    return frame->request_line.failed ? out_of_memory(error) : FRAMED_NOTHING;
}

static Framed take_header(Frame *frame, char *line, ApiError *error) {
    const size_t name_length = strcspn(line, ": \t");
    if (!name_length || line[name_length] != ':')
        return FAULT(error, ERROR_INVALID, "a header does not start with its name and a colon");
    if (++frame->header_count > MAX_HEADERS)
        return FAULT(error, ERROR_LIMIT, "the request has more than %d headers", MAX_HEADERS);
    const Slice value = slice_trim(slice_of(line + name_length + 1));
    line[name_length] = line[value.data + value.length - line] = '\0';
    return evhttp_add_header(&frame->headers, line, value.data) == 0 ? FRAMED_NOTHING : out_of_memory(error);
}

// A proxy in front might read an ambiguous length in another way, and so let one client's body become a request.
static Framed end_head(Frame *frame, size_t max_body, ApiError *error) {
    const char *length = evhttp_find_header(&frame->headers, LENGTH);
    const char *encoding = evhttp_find_header(&frame->headers, ENCODING);
    frame->part = encoding ? FRAME_CHUNK_SIZE : FRAME_BODY;
    const struct evkeyval *header;
    TAILQ_FOREACH (header, &frame->headers, next)
        if ((!strcasecmp(header->key, LENGTH) && (encoding || strcmp(header->value, length) != 0)) ||
            (!strcasecmp(header->key, ENCODING) && header->value != encoding))
            return FAULT(error, ERROR_INVALID, "the headers give the body's length in more than one way");
    if (encoding)
        return strcasecmp(encoding, "chunked") == 0
                   ? FRAMED_HEAD
                   : FAULT(error, ERROR_UNSUPPORTED, "the only %s that is supported is chunked", ENCODING);
    if (length && (!*length || length[strspn(length, "0123456789")]))
        return FAULT(error, ERROR_INVALID, "%s is not a number", LENGTH);
    frame->remaining = length ? strtoull(length, NULL, 10) : 0;
    return frame->remaining > max_body ? too_large(max_body, error) : frame->remaining ? FRAMED_HEAD : FRAMED_REQUEST;
}

static Framed take_chunk_size(Frame *frame, char *line, size_t max_body, ApiError *error) {
    const size_t digits = strspn(line, "0123456789abcdefABCDEF");
    const char next = line[digits + strspn(line + digits, " \t")];
    if (!digits || (next && next != ';'))
        return FAULT(error, ERROR_INVALID, "a chunk's size is not a hexadecimal number");
    frame->remaining = strtoull(line, NULL, 16);
    frame->part = frame->remaining ? FRAME_CHUNK : FRAME_TRAILERS;
    return frame->remaining > max_body - MIN(max_body, frame->body.length) ? too_large(max_body, error)
                                                                           : FRAMED_NOTHING;
}

static Framed take_line(Frame *frame, char *line, size_t max_body, ApiError *error) {
    switch (frame->part) {
    case FRAME_REQUEST_LINE:
        return take_request_line(frame, line, error);
    case FRAME_HEADERS:
        return *line ? take_header(frame, line, error) : end_head(frame, max_body, error);
    case FRAME_CHUNK_SIZE:
        return take_chunk_size(frame, line, max_body, error);
    case FRAME_CHUNK_END:
        frame->part = FRAME_CHUNK_SIZE;
        return *line ? FAULT(error, ERROR_INVALID, "a chunk is longer than its size") : FRAMED_NOTHING;
    default:
        return *line ? FRAMED_NOTHING : FRAMED_REQUEST;
    }
}

static Slice take_front(Slice *bytes, size_t length) {
    const Slice front = {bytes->data, length};
    *bytes = (Slice){bytes->data + length, bytes->length - length};
    return front;
}

static Framed continue_line(Frame *frame, Slice *bytes, size_t max_body, ApiError *error) {
    Buffer *line = &frame->line;
    const char *end = memchr(bytes->data, '\n', bytes->length);
    const Slice taken = take_front(bytes, end ? (size_t)(end + 1 - bytes->data) : bytes->length);
    const bool in_chunks = frame->part == FRAME_CHUNK_SIZE || frame->part == FRAME_CHUNK_END;
    frame->head_bytes += in_chunks ? 0 : taken.length;
    if (in_chunks && line->length + taken.length > MAX_CHUNK_LINE_BYTES)
        return FAULT(error, ERROR_LIMIT, "the line between two chunks is longer than %d KiB",
                     MAX_CHUNK_LINE_BYTES >> 10);
    if (frame->head_bytes > MAX_HEAD_BYTES)
        return FAULT(error, ERROR_LIMIT, "the request line and headers are larger than %d KiB", MAX_HEAD_BYTES >> 10);
    buffer_append(line, taken.data, taken.length);
    if (line->failed)
        return out_of_memory(error);
    if (!end)
        return FRAMED_NOTHING;
    buffer_truncate(line, line->length - 1 - slice_ends_with(slice_of_buffer(line), "\r\n"));
    const Framed framed = strcspn(line->data, "\r") < line->length
                              ? FAULT(error, ERROR_INVALID, "a line of the request holds a NUL or a carriage return")
                              : take_line(frame, line->data, max_body, error);
    buffer_truncate(line, 0);
    return framed;
}

static Framed continue_body(Frame *frame, Slice *bytes, ApiError *error) {
    const Slice taken = take_front(bytes, MIN(bytes->length, frame->remaining));
    buffer_append(&frame->body, taken.data, taken.length);
    frame->remaining -= taken.length;
    if (frame->body.failed)
        return out_of_memory(error);
    if (!frame->remaining && frame->part == FRAME_BODY)
        return FRAMED_REQUEST;
    if (!frame->remaining)
        frame->part = FRAME_CHUNK_END;
    return FRAMED_NOTHING;
}

Framed frame_take(Frame *frame, Slice *bytes, size_t max_body, ApiError *error) {
    Framed framed = FRAMED_NOTHING;
    while (bytes->length && framed == FRAMED_NOTHING)
        framed = frame->part == FRAME_BODY || frame->part == FRAME_CHUNK ? continue_body(frame, bytes, error)
                                                                         : continue_line(frame, bytes, max_body, error);
    return framed;
}

bool frame_expects_continue(const Frame *frame) {
    return strcasecmp(evhttp_find_header(&frame->headers, "Expect") ?: "", "100-continue") == 0 &&
           !slice_ends_with(slice_of_buffer(&frame->request_line), "/1.0");
}

size_t frame_weight(const Frame *frame) {
    return frame->head_bytes + (size_t)frame->header_count * BYTES_PER_HEADER + frame->body.length;
}

void frame_write_head(const Frame *frame, Buffer *out) {
    buffer_printf(out, "%s\r\n%s: 0\r\n", frame->request_line.data, LENGTH);
    const struct evkeyval *header;
    TAILQ_FOREACH (header, &frame->headers, next)
        if (strcasecmp(header->key, LENGTH) != 0 && strcasecmp(header->key, ENCODING) != 0)
            buffer_printf(out, "%s: %s\r\n", header->key, header->value);
    buffer_append_string(out, "\r\n");
}
