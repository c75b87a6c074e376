#include "chat/json_mender.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"

// A backslash that starts no escape stands for itself.
static void release_escape(JsonMender *mender, bool is_whole, Buffer *out) {
    buffer_append_string(out, mender->escape_length && !is_whole ? "\\" : "");
    buffer_append(out, mender->escape, mender->escape_length);
    mender->escape_length = 0;
}

static void take_in_string(JsonMender *mender, char byte, Buffer *out) {
    const size_t held = mender->escape_length;
    if (held && (held == 1 ? byte && strchr("\"\\/bfnrtu", byte) : isxdigit((unsigned char)byte))) {
        mender->escape[mender->escape_length++] = byte;
        if (mender->escape[1] != 'u' || mender->escape_length == sizeof mender->escape)
            release_escape(mender, true, out);
        return;
    }
    release_escape(mender, false, out);
    mender->in_string = byte != '"';
    if (byte == '\\')
        mender->escape[mender->escape_length++] = byte;
    else if ((unsigned char)byte < ' ')
        json_write_escaped((Slice){&byte, 1}, out);
    else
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
    release_escape(mender, false, out);
    buffer_append_string(out, mender->in_string ? "\"" : "");
    for (size_t i = mender->closers.length; i--;)
        buffer_append(out, &mender->closers.data[i], 1);
    buffer_truncate(&mender->closers, 0);
    mender->in_string = false;
}

void json_mender_free(JsonMender *mender) {
    buffer_free(&mender->closers);
}

static bool is_standard_word(Slice word) {
    return slice_equals(word, "true") || slice_equals(word, "false") || slice_equals(word, "null") ||
           json_is_number(word);
}

// The parser checks the structure, and this the words and strings.
bool json_is_standard(Slice text, bool *out_of_memory) {
    json_object *value;
    Error err = {0};
    bool ok = json_parse(text.data, text.length, &value, &err), in_string = false;
    *out_of_memory |= err.code == ERROR_MEMORY;
    json_object_put(value);
    for (size_t at = 0, word = 0; ok && at <= text.length; at++) {
        const char byte = at < text.length ? text.data[at] : (char)' ';
        if (in_string) {
            ok = (unsigned char)byte >= ' ';
            in_string = byte != '"';
            at += byte == '\\';
        } else if (strchr("{}[],:\" \t\r\n", byte)) {
            ok = word == at || is_standard_word((Slice){text.data + word, at - word});
            in_string = byte == '"';
        } else {
            continue;
        }
        word = at + 1;
    }
    return ok;
}
