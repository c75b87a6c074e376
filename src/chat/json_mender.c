#include "chat/json_mender.h"

#include <string.h>

#include "base/json.h"

static void take_in_string(JsonMender *mender, char byte, Buffer *out) {
    const bool escaped = mender->after_backslash;
    if (escaped)
        buffer_append_string(out, byte && strchr("\"\\/bfnrtu", byte) ? "\\" : "\\\\");
    mender->after_backslash = !escaped && byte == '\\';
    mender->in_string = escaped || byte != '"';
    if ((unsigned char)byte < ' ')
        json_write_escaped((Slice){&byte, 1}, out);
    else if (!mender->after_backslash)
        buffer_append(out, &byte, 1);
}

static void take_outside(JsonMender *mender, char byte, Buffer *out) {
    Buffer *closers = &mender->closers;
    if (byte == '{' || byte == '[')
        buffer_append_string(closers, byte == '{' ? "}" : "]");
    else if ((byte == '}' || byte == ']') && closers->length)
        buffer_truncate(closers, closers->length - 1);
    mender->in_string = byte == '"';
    buffer_append(out, &byte, 1);
    out->failed |= closers->failed;
}

size_t json_mender_feed(JsonMender *mender, Slice text, Buffer *out) {
    for (size_t at = 0; at < text.length; at++) {
        if (mender->in_string)
            take_in_string(mender, text.data[at], out);
        else if (text.data[at] == '<')
            return at;
        else
            take_outside(mender, text.data[at], out);
        if (!json_mender_is_open(mender))
            return at + 1;
    }
    return text.length;
}

void json_mender_close(JsonMender *mender, Buffer *out) {
    buffer_append_string(out, mender->after_backslash ? "\\\\\"" : mender->in_string ? "\"" : "");
    for (size_t i = mender->closers.length; i--;)
        buffer_append(out, &mender->closers.data[i], 1);
    buffer_truncate(&mender->closers, 0);
    mender->in_string = mender->after_backslash = false;
}

void json_mender_free(JsonMender *mender) {
    buffer_free(&mender->closers);
}
