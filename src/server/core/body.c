#include "server/core/body.h"

#include <event2/buffer.h>

#include "base/utf8.h"
#include "server/core/field.h"
#include "server/http/respond.h"

// Parsed, "{}" takes hundreds of times its two bytes, so size alone would not bound memory. Most of that is the hash
// table that json-c gives every object.
enum { MAX_VALUES = 1000000, BYTES_PER_VALUE = 128, BYTES_PER_TABLE = 640, BYTES_PER_TOOL = 2048 };

typedef struct {
    size_t values, objects;
} Census;

// Every value but the outermost follows one of these marks.
static Census count_values(Slice text) {
    Census census = {0};
    bool in_string = false;
    for (size_t i = 0; i < text.length; i++) {
        const char byte = text.data[i];
        if (byte == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += byte == '\\';
        } else {
            census.values += byte == ',' || byte == '[' || byte == '{';
            census.objects += byte == '{';
        }
    }
    return census;
}

static bool add_weight(BodyLoad *load, size_t weight, ApiError *error) {
    if (load->weight + weight > load->room + load->others) { // no wait would make room for it
        error->status = HTTP_ENTITYTOOLARGE;
        return FAIL(
            &error->cause, ERROR_LIMIT,
            "the request body would take more than %zu MiB once parsed, which is all that the memory plan allows",
            (load->room + load->others) >> 20);
    }
    if (load->weight + weight > load->room) {
        error->status = HTTP_SERVUNAVAIL;
        return FAIL(&error->cause, ERROR_LIMIT,
                    "the queue is full: the requests in it leave no room for a body of this size");
    }
    load->weight += weight;
    return true;
}

bool body_weigh(BodyLoad *load, Slice text, ApiError *error) {
    const Census census = count_values(text);
    load->values += census.values;
    if (load->values > MAX_VALUES) {
        error->status = HTTP_ENTITYTOOLARGE;
        return FAIL(&error->cause, ERROR_LIMIT, "the request body holds more than %d JSON values", MAX_VALUES);
    }
    return add_weight(load, text.length + census.values * BYTES_PER_VALUE + census.objects * BYTES_PER_TABLE, error);
}

bool body_weigh_tools(BodyLoad *load, json_object *list, ApiError *error) {
    return add_weight(load, json_length(list) * BYTES_PER_TOOL, error);
}

static bool parse(struct evbuffer *input, BodyLoad *load, json_object **body, ApiError *error) {
    Error *err = &error->cause;
    const size_t length = evbuffer_get_length(input);
    if (!length)
        return FAIL(err, ERROR_INVALID, "the request body is empty; it must be a JSON object");
    const char *text = (const char *)evbuffer_pullup(input, -1);
    if (!text)
        return FAIL_MEMORY(err);
    if (!body_weigh(load, (Slice){text, length}, error))
        return false;
    const size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return FAIL(err, ERROR_INVALID, "the request body is not UTF-8 at byte %zu", valid);
    return json_parse(text, length, body, err) && field_require((Field){.value = *body}, json_type_object, error);
}

bool body_parse(struct evhttp_request *request, BodyLoad *load, json_object **body, ApiError *error) {
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    const bool ok = parse(input, load, body, error);
    http_drop_body(request);
    return ok;
}
