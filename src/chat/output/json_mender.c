#include "chat/output/json_mender.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"

static bool is_among(char byte, const char *bytes) {
    return byte && strchr(bytes, byte);
}

static void respell(JsonMender *mender, const char *text, Buffer *out) {
    mender->has_respelled = true;
    buffer_append_string(out, text);
}

// A backslash that starts no escape stands for itself.
static void abandon_escape(JsonMender *mender, Buffer *out) {
    buffer_append_string(out, mender->escape_length ? "\\" : "");
    buffer_append(out, mender->escape, mender->escape_length);
    mender->escape_length = 0;
}

// Python's strings also have \' and \xNN.
static bool take_in_escape(JsonMender *mender, char byte, Buffer *out) {
    const char *letters = mender->quote == '"' ? "\"\\/bfnrtu" : "\"\\/bfnrtu'x";
    if (!(mender->escape_length == 1 ? is_among(byte, letters) : isxdigit((unsigned char)byte)))
        return false;
    mender->escape[mender->escape_length++] = byte;
    const char letter = mender->escape[1];
    if (mender->escape_length < (letter == 'u' ? 6U : letter == 'x' ? 4U : 2U))
        return true;
    if (letter == 'x')
        buffer_printf(out, "\\u00%.2s", mender->escape + 2);
    else
        buffer_append(out, letter == '\'' ? "'" : mender->escape, letter == '\'' ? 1 : mender->escape_length);
    mender->escape_length = 0;
    return true;
}

static void take_in_string(JsonMender *mender, char byte, Buffer *out) {
    if (byte == CONTROL_MARK || (mender->escape_length && take_in_escape(mender, byte, out)))
        return;
    abandon_escape(mender, out);
    if (byte == mender->quote) {
        mender->quote = 0;
        buffer_append_string(out, "\"");
    } else if (byte == '\\') {
        mender->escape[mender->escape_length++] = byte;
    } else if ((unsigned char)byte < ' ' || byte == '"') {
        json_write_escaped((Slice){&byte, 1}, out);
    } else {
        buffer_append(out, &byte, 1);
    }
}

// The closer of an open bracket, counted from the innermost, or 0.
static char closer_at(const JsonMender *mender, size_t outwards) {
    const Buffer *closers = &mender->closers;
    return (char)(outwards < closers->length ? closers->data[closers->length - 1 - outwards] : 0);
}

static void close_innermost(JsonMender *mender, Buffer *out) {
    mender->last = (char)(closer_at(mender, 0) == '}' ? '}' : ']');
    buffer_append(out, &mender->last, 1);
    buffer_truncate(&mender->closers, mender->closers.length - 1);
}

static void release_word(JsonMender *mender, Buffer *out) {
    const Slice word = slice_of_buffer(&mender->word);
    if (!word.length)
        return;
    const char *constant = slice_equals(word, "True")    ? "true"
                           : slice_equals(word, "False") ? "false"
                           : slice_equals(word, "None")  ? "null"
                                                         : NULL;
    const char *border = closer_at(mender, 0) == '}' && mender->last != ':' ? "\"" : "";
    mender->has_respelled |= constant || *border;
    buffer_printf(out, "%s%s%s", border, constant && !*border ? constant : word.data, border);
    buffer_truncate(&mender->word, 0);
    mender->last = 'a';
}

// A wrong bracket closes all that is open inside its own kind. Where more follows and that would end the whole value,
// it was meant for the innermost.
static void settle_bracket(JsonMender *mender, char bracket, char next, Buffer *out) {
    const char *start = mender->closers.data, *own = memrchr(start, bracket, mender->closers.length);
    if (!own && (mender->closers.length > 1 || next == ',')) {
        buffer_append(out, &bracket, 1);
        return;
    }
    const size_t kept = own && (own > start || next != ',') ? (size_t)(own - start) : mender->closers.length - 1;
    while (mender->closers.length > kept)
        close_innermost(mender, out);
    mender->has_respelled = true;
}

// A comma before a closing bracket is dropped. One before a list's next object ends the object before.
static void settle_comma(JsonMender *mender, char next, Buffer *out) {
    if (next == '{' && closer_at(mender, 0) == '}' && closer_at(mender, 1) == ']') {
        close_innermost(mender, out);
        mender->has_respelled = true;
    }
    if (is_among(next, "}])"))
        mender->has_respelled = true;
    else
        buffer_append_string(out, ",");
    mender->last = ',';
}

static void settle_doubt(JsonMender *mender, char next, Buffer *out) {
    const Slice doubtful = slice_of_buffer(&mender->doubtful);
    if (!doubtful.length)
        return;
    if (*doubtful.data == ',')
        settle_comma(mender, next, out);
    else
        settle_bracket(mender, *doubtful.data, next, out);
    if (json_mender_is_open(mender))
        buffer_append(out, doubtful.data + 1, doubtful.length - 1);
    buffer_truncate(&mender->doubtful, 0);
}

static void take_mark(JsonMender *mender, char byte, Buffer *out) {
    const bool starts_value = !mender->last || is_among(mender->last, "{[(,:");
    if (starts_value && (isalpha((unsigned char)byte) || byte == '_')) {
        buffer_append(&mender->word, &byte, 1);
        return;
    }
    if (byte == '{' && mender->last == '}' && closer_at(mender, 0) == ']')
        respell(mender, ",", out);
    if (byte == '{' || byte == '[' || (byte == '(' && starts_value)) {
        buffer_append_string(&mender->closers, byte == '{' ? "}" : byte == '[' ? "]" : ")");
        buffer_append_string(out, byte == '{' ? "{" : "[");
        mender->has_respelled |= byte == '(';
    } else if (byte && byte == closer_at(mender, 0)) {
        close_innermost(mender, out);
    } else if ((byte == ',' && !starts_value) || byte == '}' || byte == ']') {
        buffer_append(&mender->doubtful, &byte, 1);
    } else if (byte == '"' || (byte == '\'' && starts_value)) {
        mender->quote = byte;
        mender->has_respelled |= byte == '\'';
        buffer_append_string(out, "\"");
    } else {
        buffer_append(out, &byte, 1);
    }
    mender->last = byte;
}

// False if the byte is no part of the value.
static bool take_outside(JsonMender *mender, char byte, Buffer *out) {
    if (mender->word.length && (isalnum((unsigned char)byte) || byte == '_')) {
        buffer_append(&mender->word, &byte, 1);
        return true;
    }
    release_word(mender, out);
    if (is_white_space(byte)) {
        buffer_append(mender->doubtful.length ? &mender->doubtful : out, &byte, 1);
        return true;
    }
    const bool was_open = json_mender_is_open(mender);
    settle_doubt(mender, byte, out);
    if (json_mender_stops_at(byte) || (was_open && !json_mender_is_open(mender)))
        return false;
    take_mark(mender, byte, out);
    return true;
}

size_t json_mender_feed(JsonMender *mender, Slice text, Buffer *out) {
    size_t taken = 0;
    while (taken < text.length && (!taken || json_mender_is_open(mender))) {
        if (mender->quote)
            take_in_string(mender, text.data[taken], out);
        else if (!take_outside(mender, text.data[taken], out))
            break;
        taken++;
    }
    out->failed |= mender->closers.failed || mender->word.failed || mender->doubtful.failed;
    return taken;
}

void json_mender_close(JsonMender *mender, Buffer *out) {
    abandon_escape(mender, out);
    buffer_append_string(out, mender->quote ? "\"" : "");
    release_word(mender, out);
    if (json_mender_is_open(mender))
        settle_doubt(mender, '}', out);
    while (json_mender_is_open(mender))
        close_innermost(mender, out);
    json_mender_free(mender);
}

void json_mender_cut(JsonMender *mender, Buffer *out) {
    buffer_append(out, mender->word.data, mender->word.length);
    buffer_append(out, mender->doubtful.data, mender->doubtful.length);
    json_mender_free(mender);
}

void json_mender_free(JsonMender *mender) {
    buffer_free(&mender->closers);
    buffer_free(&mender->word);
    buffer_free(&mender->doubtful);
    *mender = (JsonMender){0};
}

static bool is_standard_word(Slice word) {
    return slice_equals(word, "true") || slice_equals(word, "false") || slice_equals(word, "null") ||
           json_is_number(word);
}

// The parser checks the structure and the strings, and this the words between them.
bool json_is_standard(Slice text, bool *out_of_memory) {
    json_object *value;
    Error err = {0};
    bool ok = json_parse(text.data, text.length, &value, &err), in_string = false;
    *out_of_memory |= err.code == ERROR_MEMORY;
    json_object_put(value);
    for (size_t at = 0, word = 0; ok && at <= text.length; at++) {
        const char byte = at < text.length ? text.data[at] : (char)' ';
        if (in_string) {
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
