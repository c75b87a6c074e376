// OpenAI's Embeddings.
#include <math.h>
#include <nettle/base64.h>

#include "server/apis/openai/openai.h"
#include "server/core/unsupported.h"
#include "server/core/wire.h"

enum { MAX_INPUTS = 2048 }; // as OpenAI has it

// llama.cpp's and vLLM's extensions.
static const Unsupported REFUSED[] = {{"embd_normalize", "2"},
                                      {"normalize", "true"},
                                      {"add_special_tokens", "true"},
                                      {"truncate_prompt_tokens", NULL},
                                      {"use_activation", "true"},
                                      {"embed_dtype", "\"float32\""},
                                      {"lora_path", NULL},
                                      {0}};

// An array with a token id in it is one input, and any other is a list of them.
static bool is_list(json_object *value) {
    for (size_t i = 0; i < json_length(value); i++)
        if (json_object_is_type(json_object_array_get_idx(value, i), json_type_int))
            return false;
    return json_object_is_type(value, json_type_array);
}

static bool read_inputs(Field input, Query *query, ApiError *error) {
    if (!is_list(input.value))
        return query_add_prompt(query, input, error);
    const size_t count = json_length(input.value);
    if (count < 1 || count > MAX_INPUTS)
        return REFUSE(input, error, ERROR_LIMIT, "must hold from 1 to %d inputs, not %zu", MAX_INPUTS, count);
    for (size_t i = 0; i < count; i++)
        if (!query_add_prompt(query, field_item(&input, i), error))
            return false;
    return true;
}

static bool read_encoding(Field format, Query *query, ApiError *error) {
    query->in_base64 = field_is(format, "base64");
    return !format.value || query->in_base64 || field_is(format, "float") ||
           REFUSE(format, error, ERROR_INVALID, "must be \"float\" or \"base64\"");
}

bool openai_read_embeddings(const Field *body, Query *query, ApiError *error) {
    const Field input = field_member(body, "input"), content = field_member(body, "content");
    const Field size = field_member(body, "dimensions");
    int dimensions = 0;
    if (!unsupported_check(body, REFUSED, error) ||
        !field_allow(field_member(body, "model"), json_type_string, error) ||
        !read_inputs(content.value && !input.value ? content : input, query, error) ||
        !read_encoding(field_member(body, "encoding_format"), query, error) ||
        !field_read_int(size, 1, MAX_WIDTH, &dimensions, error))
        return false;
    if (dimensions > query->width)
        return REFUSE(size, error, ERROR_INVALID, "is %d, but the model's vectors have only %d", dimensions,
                      query->width);
    query->request.kind = REQUEST_EMBED;
    query->request.embeddings = embeddings_new(query->prompts.count, dimensions);
    if (!query->request.embeddings)
        return FAIL_MEMORY(&error->cause);
    for (size_t i = 0; i < query->prompts.count; i++)
        embeddings_set_input(query->request.embeddings, i, query_prompt(query, i));
    return true;
}

// Nine digits bring any float back exactly. printf takes several times as long, which a small model's batch would show.
static void write_entry(char before, float value, Buffer *out) {
    double scaled = fabs((double)value) * 1e9;
    if (!(scaled >= 1e4 && scaled < 1e9)) {
        buffer_printf(out, "%c%.9g", before, value);
        return;
    }
    int places = 9;
    for (; scaled < 1e8; places++)
        scaled *= 10;
    char text[24], *end = text + sizeof text, *at = end;
    for (uint32_t digits = (uint32_t)lrint(scaled); places--; digits /= 10)
        *--at = (char)('0' + digits % 10);
    *--at = '.';
    *--at = '0';
    if (value < 0)
        *--at = '-';
    *--at = before;
    buffer_append(out, at, (size_t)(end - at));
}

void openai_write_vector(const Embeddings *embeddings, size_t index, Buffer *out) {
    const float *vector = embeddings_vector(embeddings, index);
    for (int i = 0, count = embeddings_dimensions(embeddings); i < count; i++)
        write_entry(i ? ',' : '[', vector[i], out);
    buffer_append_string(out, "]");
}

static void write_base64(const Embeddings *embeddings, size_t index, Buffer *out) {
    const size_t bytes = sizeof(float) * embeddings_dimensions(embeddings);
    buffer_append_string(out, "\"");
    char *text = buffer_extend(out, BASE64_ENCODE_RAW_LENGTH(bytes));
    if (text)
        base64_encode_raw(text, bytes, (const uint8_t *)embeddings_vector(embeddings, index));
    buffer_append_string(out, "\"");
}

static bool write_embeddings(const Answer *answer, Buffer *out, Error *err) {
    const Embeddings *embeddings = answer->query->request.embeddings;
    buffer_append_string(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < embeddings_count(embeddings); i++) {
        buffer_printf(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        (answer->query->in_base64 ? write_base64 : openai_write_vector)(embeddings, i, out);
        buffer_append_string(out, "}");
    }
    wire_member("],\"model\":", slice_of(answer->model_name), out);
    buffer_printf(out, ",\"usage\":{\"prompt_tokens\":%d,\"total_tokens\":%d}}", answer->total.prompt_tokens,
                  answer->total.prompt_tokens);
    return !out->failed || FAIL_MEMORY(err);
}

const Protocol OPENAI_EMBEDDINGS = {openai_read_embeddings, .run_task = write_embeddings};
