// Bytes become whole characters, lose the newlines that frame the reasoning, and in the answer pass the stop strings.
#include "chat/reply_reader.h"

#include <string.h>

#include "base/utf8.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

bool reply_reader_init(ReplyReader *reader, const Request *request, ReplyPhase phase, Error *err) {
    *reader = (ReplyReader){.request = request, .phase = phase, .after_marker = phase == PHASE_REASONING};
    if (request->stop_count > MAX_STOP_STRINGS)
        return FAIL(err, ERROR_LIMIT, "%d stop strings are more than the limit of %d", request->stop_count,
                    MAX_STOP_STRINGS);
    return stop_strings_init(&reader->stops, request->stops, request->stop_count, err);
}

void reply_reader_free(ReplyReader *reader) {
    stop_strings_free(&reader->stops);
    buffer_free(&reader->ready);
}

static void send_ready(ReplyReader *reader) {
    if (reader->ready.length && !reader->ready.failed) {
        const Event event = {.kind = reader->phase == PHASE_REASONING ? EVENT_REASONING : EVENT_TEXT,
                             .text = {reader->ready.data, reader->ready.length}};
        reader->request->on_event(reader->request->user, &event);
    }
    buffer_truncate(&reader->ready, 0);
}

static void put(ReplyReader *reader, Slice text) {
    if (reader->phase == PHASE_REASONING)
        buffer_append(&reader->ready, text.data, text.length);
    else
        stop_strings_feed(&reader->stops, text, &reader->ready);
}

// No marker came, so the newlines were text.
static void release_newlines(ReplyReader *reader) {
    if (reader->phase == PHASE_UNDECIDED)
        reader->phase = PHASE_ANSWER;
    for (; reader->held_newlines; reader->held_newlines--)
        put(reader, slice_of("\n"));
}

static void take_character(ReplyReader *reader, Slice character) {
    const bool is_newline = character.data[0] == '\n';
    if (is_newline && reader->after_marker)
        return;
    if (is_newline && reader->phase != PHASE_ANSWER) {
        reader->held_newlines++;
        return;
    }
    reader->after_marker = false;
    release_newlines(reader);
    put(reader, character);
}

// Whether more bytes could make a character of these. Every lead byte accepts one end of the continuation range.
static bool starts_character(const char *bytes, size_t length) {
    char lowest[] = "\x80\x80\x80\x80", highest[] = "\xbf\xbf\xbf\xbf";
    memcpy(lowest, bytes, length);
    memcpy(highest, bytes, length);
    return utf8_valid_length(lowest, 4) >= length || utf8_valid_length(highest, 4) >= length;
}

static void abandon_partial(ReplyReader *reader) {
    if (reader->partial_length)
        take_character(reader, slice_of(REPLACEMENT_CHARACTER));
    reader->partial_length = 0;
}

// One U+FFFD stands for each broken start of a character and each stray byte, as Unicode recommends.
static void take_byte(ReplyReader *reader, char byte) {
    reader->partial[reader->partial_length] = byte;
    if (!starts_character(reader->partial, reader->partial_length + 1))
        abandon_partial(reader);
    reader->partial[reader->partial_length++] = byte;
    if (utf8_valid_length(reader->partial, reader->partial_length) == reader->partial_length) {
        take_character(reader, (Slice){reader->partial, reader->partial_length});
        reader->partial_length = 0;
    } else if (!starts_character(reader->partial, reader->partial_length)) {
        abandon_partial(reader);
    }
}

static void enter_phase(ReplyReader *reader, ReplyPhase phase) {
    send_ready(reader);
    reader->phase = phase;
    reader->after_marker = true;
    reader->held_newlines = 0;
}

// False where the token marks nothing, and so is read like any other.
static bool take_marker(ReplyReader *reader, Slice text) {
    const bool opens = slice_equals(text, THINK_OPEN), closes = slice_equals(text, THINK_CLOSE);
    if (opens || closes)
        abandon_partial(reader);
    const bool reasoning = reader->phase == PHASE_REASONING;
    // Some models repeat the marker that the prompt ended with.
    if (opens && (reader->phase == PHASE_UNDECIDED || (reasoning && reader->after_marker)))
        enter_phase(reader, PHASE_REASONING);
    else if (closes && reasoning)
        enter_phase(reader, PHASE_ANSWER);
    else
        return false;
    return true;
}

bool reply_reader_take(ReplyReader *reader, ReplyToken token) {
    if (token.ends_reply)
        return false;
    const bool is_marker = token.kind != TOKEN_TEXT && take_marker(reader, token.bytes);
    if (!is_marker && token.kind != TOKEN_CONTROL)
        for (size_t i = 0; i < token.bytes.length; i++)
            take_byte(reader, token.bytes.data[i]);
    send_ready(reader);
    return !reader->stops.found && !reader->ready.failed;
}

void reply_reader_finish(ReplyReader *reader, JobResult *result) {
    abandon_partial(reader);
    release_newlines(reader);
    stop_strings_finish(&reader->stops, &reader->ready);
    send_ready(reader);
    if (reader->ready.failed) {
        result->reason = FINISH_ERROR;
        error_out_of_memory(&result->error);
    } else if (reader->stops.found && result->reason == FINISH_LENGTH) {
        result->reason = FINISH_STOP;
    }
}
