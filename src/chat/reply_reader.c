// Bytes become whole characters, lose the newlines that frame the reasoning, and in the answer are parted into calls
// and text, which passes the stop strings.
#include "chat/reply_reader.h"

#include <string.h>

#include "base/sizes.h"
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
    call_reader_free(&reader->calls);
    call_reader_free(&reader->calls_in_reasoning);
    buffer_free(&reader->ready);
    buffer_free(&reader->answer);
    buffer_free(&reader->withheld);
}

static bool has_failed(const ReplyReader *reader) {
    return reader->ready.failed || reader->answer.failed || reader->withheld.failed ||
           call_reader_failed(&reader->calls) || call_reader_failed(&reader->calls_in_reasoning);
}

static void send_text(const ReplyReader *reader, EventKind kind, Slice text) {
    if (text.length && !has_failed(reader))
        reader->request->on_event(reader->request->user, &(Event){.kind = kind, .text = text});
}

static void send_answer(ReplyReader *reader) {
    send_text(reader, EVENT_TEXT, slice_of_buffer(&reader->answer));
    buffer_truncate(&reader->answer, 0);
}

static void take_piece(void *user, PieceKind kind, Slice piece) {
    ReplyReader *reader = user;
    if (kind == PIECE_TEXT) {
        stop_strings_feed(&reader->stops, piece, &reader->answer);
    } else if (!reader->stops.found) {
        stop_strings_finish(&reader->stops, &reader->answer);
        send_answer(reader);
        send_text(reader, kind == PIECE_NAME ? EVENT_CALL : EVENT_ARGUMENTS, piece);
    }
}

static void ignore_piece(void *user, PieceKind kind, Slice piece) {
    (void)user, (void)kind, (void)piece;
}

// A call in the reasoning has passed no grammar, so it is not looked for where there is one.
void reply_reader_expect_calls(ReplyReader *reader, CallFormat format, bool is_checked) {
    const Toolset *tools = &reader->request->conversation->tools;
    const bool has_schema = reader->request->answer_schema != NULL;
    reader->calls.reading = (CallReading){tools, format, is_checked, has_schema, tools->one_call, take_piece, reader};
    if (!is_checked)
        reader->calls_in_reasoning.reading = (CallReading){tools, format, .give = ignore_piece};
}

bool reply_reader_holds_call(const ReplyReader *reader) {
    return reader->withheld.length && call_reader_ends_in_call(&reader->calls_in_reasoning);
}

// All but the last `kept` bytes.
static void release_reasoning(ReplyReader *reader, size_t kept) {
    const size_t length = reader->withheld.length - MIN(kept, reader->withheld.length);
    send_text(reader, EVENT_REASONING, (Slice){reader->withheld.data, length});
    if (length)
        buffer_drop_front(&reader->withheld, length);
}

static void pass_reasoning(ReplyReader *reader, Slice text) {
    buffer_append(&reader->withheld, text.data, text.length);
    if (reader->calls_in_reasoning.reading.tools)
        call_reader_feed(&reader->calls_in_reasoning, text);
    release_reasoning(reader, call_reader_pending(&reader->calls_in_reasoning));
}

static void pass_answer(ReplyReader *reader, Slice text) {
    if (reader->calls.reading.tools && !reader->in_inline_reasoning)
        call_reader_feed(&reader->calls, text);
    else
        take_piece(reader, PIECE_TEXT, text);
    send_answer(reader);
}

static void send_ready(ReplyReader *reader) {
    const Slice text = slice_of_buffer(&reader->ready);
    if (reader->phase == PHASE_REASONING) {
        pass_reasoning(reader, text);
    } else if (text.length) {
        release_reasoning(reader, 0);
        pass_answer(reader, text);
    }
    buffer_truncate(&reader->ready, 0);
}

static void put(ReplyReader *reader, Slice text) {
    buffer_append(&reader->ready, text.data, text.length);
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
    if (!reply_reader_holds_call(reader))
        release_reasoning(reader, 0);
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
    return !reader->stops.found && !reader->calls.is_over && !has_failed(reader);
}

void reply_reader_finish(ReplyReader *reader, JobResult *result) {
    const bool was_cut = result->reason != FINISH_STOP;
    abandon_partial(reader);
    release_newlines(reader);
    send_ready(reader);
    if (!was_cut && reply_reader_holds_call(reader))
        pass_answer(reader, slice_of_buffer(&reader->withheld));
    else
        release_reasoning(reader, 0);
    if (reader->calls.reading.tools)
        call_reader_finish(&reader->calls, was_cut);
    stop_strings_finish(&reader->stops, &reader->answer);
    send_answer(reader);
    if (has_failed(reader)) {
        result->reason = FINISH_ERROR;
        error_out_of_memory(&result->error);
    } else if (reader->stops.found && result->reason == FINISH_LENGTH) {
        result->reason = FINISH_STOP;
    }
}
