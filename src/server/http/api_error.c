#include "server/http/api_error.h"

#include "base/sizes.h"
#include "server/core/wire.h"

#define OVERFLOW_CODE "\"context_length_exceeded\""

static const char *openai_type(const ApiError *error) {
    return api_error_status(error) < 500 ? "invalid_request_error" : "server_error";
}

static const char *openai_code(const ApiError *error) {
    if (error->status == 401)
        return "\"invalid_api_key\"";
    if (error->cause.code == ERROR_CONTEXT)
        return OVERFLOW_CODE;
    if (error->field[0])
        return error->cause.code == ERROR_UNSUPPORTED ? "\"unsupported_value\"" : "\"invalid_value\"";
    return "null";
}

static void write_openai_members(const ApiError *error, Buffer *out) {
    if (error->field[0])
        wire_member(",\"param\":", slice_of(error->field), out);
    else
        buffer_append_string(out, ",\"param\":null");
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s", openai_type(error), openai_code(error));
}

static const char *llama_type(const ApiError *error) {
    switch (api_error_status(error)) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 501:
        return "not_supported_error";
    case 503:
        return "unavailable_error";
    default:
        return error->cause.code == ERROR_CONTEXT ? "exceed_context_size_error" : openai_type(error);
    }
}

static void write_llama_members(const ApiError *error, Buffer *out) {
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%d", llama_type(error), api_error_status(error));
    if (error->cause.code == ERROR_CONTEXT)
        buffer_printf(out, ",\"n_prompt_tokens\":%d,\"n_ctx\":%d", error->prompt_tokens, error->context);
}

// An overflow keeps its code, which agents wait for before they shorten a conversation.
static void write_crane_members(const ApiError *error, Buffer *out) {
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s", openai_type(error),
                  error->cause.code == ERROR_CONTEXT ? OVERFLOW_CODE : "null");
}

static const char *anthropic_type(const ApiError *error) {
    const int status = api_error_status(error);
    if (status >= 500)
        return status == 503 ? "overloaded_error" : "api_error";
    if (status == 413)
        return "request_too_large";
    return status == 401 || status == 403 || status == 404 ? llama_type(error) : "invalid_request_error";
}

// Anthropic's clients know an overflow by these words. A prompt that just fills the context leaves no room to reply.
static void write_message(const ApiError *error, Buffer *out) {
    if (error->cause.code == ERROR_CONTEXT && error->shape == SHAPE_ANTHROPIC)
        buffer_printf(out, "\"prompt is too long: %d tokens > %d maximum\"",
                      MAX(error->prompt_tokens, error->context + 1), error->context);
    else
        wire_string(slice_of(error->cause.message), out);
}

void api_error_write(const ApiError *error, Dialect dialect, Buffer *out) {
    static void (*const WRITE_MEMBERS[DIALECTS])(const ApiError *error, Buffer *out) = {
        [DIALECT_HERON] = write_openai_members,
        [DIALECT_LLAMA_SERVER] = write_llama_members,
        [DIALECT_CRANE_SERVE] = write_crane_members,
    };
    const bool is_anthropic = error->shape == SHAPE_ANTHROPIC;
    buffer_printf(out, "{%s\"error\":{\"message\":", is_anthropic ? "\"type\":\"error\"," : "");
    write_message(error, out);
    if (is_anthropic)
        buffer_printf(out, ",\"type\":\"%s\"", anthropic_type(error));
    else
        WRITE_MEMBERS[error->shape == SHAPE_OPENAI ? DIALECT_HERON : dialect](error, out);
    buffer_append_string(out, "}}");
}
