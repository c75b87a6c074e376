// A connection's bytes. How they are cut into reads must change nothing, a request must stay within its limits, and the
// head that is passed on must be a whole request with no body.
#include "base/sizes.h"
#include "harness.h"
#include "server/http/framing.h"

enum { MAX_BODY = 1000 };

void fuzz_setup(void) {
}

static void check_head(Slice head) {
    Frame frame;
    ApiError error = {0};
    frame_init(&frame);
    const Framed framed = frame_take(&frame, &head, 0, &error);
    REQUIRE(framed == FRAMED_REQUEST ? !head.length : error.cause.code == ERROR_LIMIT); // it has one more header
    frame_free(&frame);
}

// Writes out each request, and the fault that ends them. Returns how many there were.
static int transcribe(Slice input, size_t read_bytes, Buffer *out) {
    Frame frame;
    ApiError error = {0};
    int requests = 0;
    frame_init(&frame);
    for (Framed framed = FRAMED_NOTHING; input.length && framed != FRAMED_FAULT;) {
        Slice read = {input.data, MIN(input.length, read_bytes)};
        framed = frame_take(&frame, &read, MAX_BODY, &error);
        REQUIRE(read.data > input.data && frame.body.length <= MAX_BODY && frame.line.length <= MAX_HEAD_BYTES);
        input = (Slice){read.data, input.length - (size_t)(read.data - input.data)};
        if (accepted(framed != FRAMED_FAULT, &error.cause) && framed == FRAMED_REQUEST) {
            const size_t start = out->length;
            frame_write_head(&frame, out);
            check_head((Slice){out->data + start, out->length - start});
            buffer_append(out, frame.body.data, frame.body.length);
            frame_free(&frame);
            requests++;
        }
    }
    buffer_append_string(out, error.cause.message);
    frame_free(&frame);
    return requests;
}

bool fuzz_one(Slice input) {
    const size_t read_bytes = 1 + take_choice(&input, 16);
    Buffer whole = {0}, cut = {0};
    const int requests = transcribe(input, SIZE_MAX, &whole);
    transcribe(input, read_bytes, &cut);
    REQUIRE(same_bytes(slice_of_buffer(&whole), slice_of_buffer(&cut)));
    buffer_free(&whole);
    buffer_free(&cut);
    return requests > 0;
}
