#include "server/refusal.h"

#include "base/sizes.h"
#include "server/wire.h"

#define OVERFLOW_CODE "\"context_length_exceeded\""

static const char *openai_type(const Refusal *refusal) {
    return refusal_status(refusal) < 500 ? "invalid_request_error" : "server_error";
}

static const char *openai_code(const Refusal *refusal) {
    if (refusal->status == 401)
        return "\"invalid_api_key\"";
    if (refusal->error.code == ERROR_CONTEXT)
        return OVERFLOW_CODE;
    if (refusal->field[0])
        return refusal->error.code == ERROR_UNSUPPORTED ? "\"unsupported_value\"" : "\"invalid_value\"";
    return "null";
}

static void write_openai_members(const Refusal *refusal, Buffer *out) {
    if (refusal->field[0])
        wire_member(",\"param\":", slice_of(refusal->field), out);
    else
        buffer_append_string(out, ",\"param\":null");
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s", openai_type(refusal), openai_code(refusal));
}

static const char *llama_type(const Refusal *refusal) {
    switch (refusal_status(refusal)) {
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
        return refusal->error.code == ERROR_CONTEXT ? "exceed_context_size_error" : openai_type(refusal);
    }
}

static void write_llama_members(const Refusal *refusal, Buffer *out) {
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%d", llama_type(refusal), refusal_status(refusal));
    if (refusal->error.code == ERROR_CONTEXT)
        buffer_printf(out, ",\"n_prompt_tokens\":%d,\"n_ctx\":%d", refusal->prompt_tokens, refusal->context);
}

// An overflow keeps its code, which agents wait for before they shorten a conversation.
static void write_crane_members(const Refusal *refusal, Buffer *out) {
    buffer_printf(out, ",\"type\":\"%s\",\"code\":%s", openai_type(refusal),
                  refusal->error.code == ERROR_CONTEXT ? OVERFLOW_CODE : "null");
}

static const char *anthropic_type(const Refusal *refusal) {
    const int status = refusal_status(refusal);
    if (status >= 500)
        return status == 503 ? "overloaded_error" : "api_error";
    if (status == 413)
        return "request_too_large";
    return status == 401 || status == 403 || status == 404 ? llama_type(refusal) : "invalid_request_error";
}

// Anthropic's clients know an overflow by these words. A prompt that just fills the context leaves no room to reply.
static void write_message(const Refusal *refusal, Buffer *out) {
    if (refusal->error.code == ERROR_CONTEXT && refusal->shape == SHAPE_ANTHROPIC)
        buffer_printf(out, "\"prompt is too long: %d tokens > %d maximum\"",
                      MAX(refusal->prompt_tokens, refusal->context + 1), refusal->context);
    else
        wire_string(slice_of(refusal->error.message), out);
}

void refusal_write(const Refusal *refusal, Dialect dialect, Buffer *out) {
    static void (*const WRITE_MEMBERS[DIALECTS])(const Refusal *refusal, Buffer *out) = {
        [DIALECT_HERON] = write_openai_members,
        [DIALECT_LLAMA_SERVER] = write_llama_members,
        [DIALECT_CRANE_SERVE] = write_crane_members,
    };
    const bool is_anthropic = refusal->shape == SHAPE_ANTHROPIC;
    buffer_printf(out, "{%s\"error\":{\"message\":", is_anthropic ? "\"type\":\"error\"," : "");
    write_message(refusal, out);
    if (is_anthropic)
        buffer_printf(out, ",\"type\":\"%s\"", anthropic_type(refusal));
    else
        WRITE_MEMBERS[refusal->shape == SHAPE_OPENAI ? DIALECT_HERON : dialect](refusal, out);
    buffer_append_string(out, "}}");
}
