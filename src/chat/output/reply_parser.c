// Bytes become whole characters, lose the newlines that frame the reasoning, and in the answer are parted into calls
// and text, which passes the stop strings.
#include "chat/output/reply_parser.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

bool reply_reader_init(ReplyReader *reader, const Request *request, ReplyStart start, Error *err) {
    *reader = (ReplyReader){.request = request,
                            .phase = start.phase,
                            .after_marker = start.phase == PHASE_REASONING && !start.is_resumed,
                            .spells_markers = start.spells_markers};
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
    free(reader->controls);
}

static bool has_failed(const ReplyReader *reader) {
    return reader->ready.failed || reader->answer.failed || reader->withheld.failed ||
           call_reader_failed(&reader->calls) || call_reader_failed(&reader->calls_in_reasoning);
}

static void send_text(const ReplyReader *reader, EventKind kind, Slice text) {
    if (text.length && !has_failed(reader))
        reader->request->on_event(reader->request->user, &(Event){.kind = kind, .text = text});
}

// Those that have come past the stop strings were part of none.
static void hide_controls(ReplyReader *reader) {
    Buffer *answer = &reader->answer;
    for (size_t i = reader->control_count; answer->length && i--;) {
        const Slice control = reader->controls[i];
        char *at = memmem(answer->data, answer->length, control.data, control.length);
        if (!at)
            continue;
        memmove(at, at + control.length, answer->length - (size_t)(at - answer->data) - control.length);
        buffer_truncate(answer, answer->length - control.length);
        reader->controls[i] = reader->controls[--reader->control_count];
    }
}

static void send_answer(ReplyReader *reader) {
    hide_controls(reader);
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
void reply_reader_expect_calls(ReplyReader *reader, CallFormat format, CallCheck check, Slice before) {
    const Toolset *tools = &reader->request->conversation->tools;
    const CallSyntax syntax = {tools, format, check.allows != NULL, reader->request->answer_schema != NULL};
    call_reader_init(&reader->calls,
                     (CallReading){syntax, check, !slice_trim(before).length, before, take_piece, reader});
    if (!syntax.is_checked)
        call_reader_init(&reader->calls_in_reasoning,
                         (CallReading){.syntax = {.tools = tools, .format = format}, .give = ignore_piece});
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
    if (reader->request->inline_reasoning) {
        take_piece(reader, PIECE_TEXT, text);
        send_answer(reader);
        return;
    }
    buffer_append(&reader->withheld, text.data, text.length);
    if (call_reader_is_active(&reader->calls_in_reasoning))
        call_reader_feed(&reader->calls_in_reasoning, text);
    release_reasoning(reader, call_reader_pending(&reader->calls_in_reasoning));
}

static void pass_answer(ReplyReader *reader, Slice text) {
    if (call_reader_is_active(&reader->calls))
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

static void put_character(ReplyReader *reader, Slice character) {
    const bool is_newline = character.data[0] == '\n';
    if (is_newline && reader->after_marker) {
        put(reader, reader->request->inline_reasoning ? character : slice_of(""));
    } else if (is_newline && reader->phase != PHASE_ANSWER) {
        reader->held_newlines++;
    } else {
        reader->after_marker = false;
        release_newlines(reader);
        put(reader, character);
    }
}

// One that would mark something here, or NULL. Some models repeat the marker that the prompt ended with.
static const char *marker_starting_with(const ReplyReader *reader, Slice start) {
    const bool is_reasoning = reader->phase == PHASE_REASONING;
    const bool may_open = reader->phase == PHASE_UNDECIDED || (is_reasoning && reader->after_marker);
    if (may_open && start.length <= strlen(THINK_OPEN) && memcmp(start.data, THINK_OPEN, start.length) == 0)
        return THINK_OPEN;
    if (is_reasoning && start.length <= strlen(THINK_CLOSE) && memcmp(start.data, THINK_CLOSE, start.length) == 0)
        return THINK_CLOSE;
    return NULL;
}

static void cross_marker(ReplyReader *reader, const char *marker) {
    if (reader->request->inline_reasoning) {
        reader->phase = PHASE_REASONING;
        release_newlines(reader);
        put(reader, slice_of(marker));
    }
    send_ready(reader);
    if (!reply_reader_holds_call(reader))
        release_reasoning(reader, 0);
    reader->phase = strcmp(marker, THINK_OPEN) == 0 ? PHASE_REASONING : PHASE_ANSWER;
    reader->after_marker = true;
    reader->held_newlines = 0;
}

// What looked like the start of one was text.
static void release_marker(ReplyReader *reader) {
    if (*reader->marker)
        put_character(reader, slice_of(reader->marker));
    memset(reader->marker, 0, sizeof reader->marker);
}

static bool extend_marker(ReplyReader *reader, char byte) {
    const size_t length = strlen(reader->marker);
    reader->marker[length] = byte;
    const char *marker = marker_starting_with(reader, (Slice){reader->marker, length + 1});
    if (!marker) {
        reader->marker[length] = '\0';
    } else if (strcmp(reader->marker, marker) == 0) {
        memset(reader->marker, 0, sizeof reader->marker);
        cross_marker(reader, marker);
    }
    return marker != NULL;
}

static void take_character(ReplyReader *reader, Slice character) {
    if (*reader->marker && extend_marker(reader, *character.data))
        return;
    release_marker(reader);
    if (!reader->spells_markers || !extend_marker(reader, *character.data))
        put_character(reader, character);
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

// Outside an argument a control token is not shown, but a stop string may spell it: alone, or with text around it.
static bool find_stop_string(const ReplyReader *reader, Slice token, bool is_all, Slice *out) {
    for (const Slice *stop = reader->request->stops; stop < reader->request->stops + reader->request->stop_count;
         stop++)
        if (token.length && stop->length >= token.length && (!is_all || stop->length == token.length) &&
            memmem(stop->data, stop->length, token.data, token.length)) {
            *out = *stop;
            return true;
        }
    return false;
}

// Whether the control token must go to the stop strings as text. It is then noted, to be hidden after them.
static bool lend_to_stop_strings(ReplyReader *reader, Slice token) {
    if (!find_stop_string(reader, token, false, &(Slice){0}))
        return false;
    if (ARRAY_RESERVE(reader->controls, reader->control_capacity, reader->control_count + 1))
        reader->controls[reader->control_count++] = token;
    else
        reader->answer.failed = true;
    return true;
}

bool reply_reader_take(ReplyReader *reader, ReplyToken token) {
    const bool is_hidden = token.ends_reply || token.kind == TOKEN_CONTROL;
    const bool may_stop = is_hidden && reader->phase != PHASE_REASONING && reader->calls.parser.state == IN_TEXT;
    if ((may_stop && find_stop_string(reader, token.bytes, true, &reader->stop_token)) || token.ends_reply)
        return false;
    if (token.kind != TOKEN_TEXT && (slice_equals(token.bytes, THINK_OPEN) || slice_equals(token.bytes, THINK_CLOSE)))
        abandon_partial(reader);
    const char *marker = token.kind == TOKEN_TEXT ? NULL : marker_starting_with(reader, token.bytes);
    if (marker && slice_equals(token.bytes, marker))
        cross_marker(reader, marker);
    else if (!is_hidden || call_reader_is_in_argument(&reader->calls) ||
             (may_stop && lend_to_stop_strings(reader, token.bytes)))
        for (size_t i = 0; i < token.bytes.length; i++)
            take_byte(reader, token.bytes.data[i]);
    send_ready(reader);
    return !reader->stops.found && !reader->calls.is_over && !has_failed(reader);
}

void reply_reader_finish(ReplyReader *reader, JobResult *result) {
    const bool was_cut = result->reason != FINISH_STOP;
    abandon_partial(reader);
    release_marker(reader);
    release_newlines(reader);
    send_ready(reader);
    if (!was_cut && reply_reader_holds_call(reader))
        pass_answer(reader, slice_of_buffer(&reader->withheld));
    else
        release_reasoning(reader, 0);
    if (call_reader_is_active(&reader->calls))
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
