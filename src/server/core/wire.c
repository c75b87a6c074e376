#include "server/core/wire.h"

#include "base/json.h"
#include "base/utf8.h"
#include "chat/conversation.h"
#include "chat/output/json_mender.h"

static void write_valid(Slice text, Buffer *out) {
    buffer_append_string(out, "\"");
    json_write_escaped(text, out);
    buffer_append_string(out, "\"");
}

void wire_string(Slice text, Buffer *out) {
    if (utf8_valid_length(text.data, text.length) == text.length) {
        write_valid(text, out);
        return;
    }
    Buffer mended = {0};
    buffer_append(&mended, text.data, text.length);
    if (!mended.failed)
        utf8_make_printable(mended.data);
    write_valid(slice_of(buffer_string(&mended)), out);
    out->failed |= mended.failed;
    buffer_free(&mended);
}

void wire_member(const char *opening, Slice text, Buffer *out) {
    buffer_append_string(out, opening);
    wire_string(text, out);
}

// Good text is copied, so that numbers keep their spelling. An event is one line.
void wire_arguments(Slice text, Buffer *out) {
    text = slice_trim(text).length ? text : slice_of("{}");
    if (!json_is_standard(text, &out->failed)) {
        wire_member("{\"" UNPARSED_ARGUMENTS "\":", text, out);
        buffer_append_string(out, "}");
        return;
    }
    char *copy = buffer_extend(out, text.length);
    for (size_t i = 0; copy && i < text.length; i++)
        copy[i] = is_white_space(text.data[i]) ? (char)' ' : text.data[i];
}

void wire_bytes(Slice bytes, Buffer *out) {
    buffer_append_string(out, "[");
    for (size_t i = 0; i < bytes.length; i++)
        buffer_printf(out, "%s%d", i ? "," : "", (unsigned char)bytes.data[i]);
    buffer_append_string(out, "]");
}

bool wire_text_object(const char *key, Buffer *text, Buffer *out, Error *err) {
    buffer_printf(out, "{\"%s\":", key);
    wire_string(slice_of_buffer(text), out);
    buffer_append_string(out, "}");
    const bool ok = !text->failed || FAIL_MEMORY(err);
    buffer_free(text);
    return ok;
}
