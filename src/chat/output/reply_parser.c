// Bytes become whole characters, lose the newlines that frame the reasoning, and in the answer are parted into calls
// and text, which passes the stop strings.
#include "chat/output/reply_parser.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

void reply_parser_free(ReplyParser *parser) {
    stop_strings_free(&parser->stops);
    call_reader_free(&parser->calls);
    call_reader_free(&parser->calls_in_reasoning);
    buffer_free(&parser->ready);
    buffer_free(&parser->answer);
    buffer_free(&parser->withheld);
    free(parser->controls);
}

static bool has_failed(const ReplyParser *parser) {
    return parser->ready.failed || parser->answer.failed || parser->withheld.failed ||
           call_reader_failed(&parser->calls) || call_reader_failed(&parser->calls_in_reasoning);
}

// Control tokens that were no part of a call lose their marks here, and are shown as they are spelled.
static void send_text(const ReplyParser *parser, PieceKind kind, Slice text) {
    for (size_t at = 0, end; at < text.length && !has_failed(parser); at = end + 1) {
        const char *mark = memchr(text.data + at, CONTROL_MARK, text.length - at);
        end = mark ? (size_t)(mark - text.data) : text.length;
        if (end > at)
            parser->options.give(parser->options.user, kind, (Slice){text.data + at, end - at});
    }
}

// Takes out the lent control tokens that have come past the stop strings, and so were part of none.
static void hide_controls(ReplyParser *parser) {
    Buffer *answer = &parser->answer;
    for (size_t i = parser->control_count; answer->length && i--;) {
        const Slice control = parser->controls[i];
        char *at = memmem(answer->data, answer->length, control.data, control.length);
        if (!at)
            continue;
        memmove(at, at + control.length, answer->length - (size_t)(at - answer->data) - control.length);
        buffer_truncate(answer, answer->length - control.length);
        parser->controls[i] = parser->controls[--parser->control_count];
    }
}

static void send_answer(ReplyParser *parser) {
    hide_controls(parser);
    send_text(parser, PIECE_TEXT, slice_of_buffer(&parser->answer));
    buffer_truncate(&parser->answer, 0);
}

static void take_piece(void *user, PieceKind kind, Slice piece) {
    ReplyParser *parser = user;
    if (kind == PIECE_TEXT) {
        stop_strings_feed(&parser->stops, piece, &parser->answer);
    } else if (!parser->stops.found) {
        stop_strings_finish(&parser->stops, &parser->answer);
        send_answer(parser);
        send_text(parser, kind, piece);
    }
}

static void ignore_piece(void *user, PieceKind kind, Slice piece) {
    (void)user, (void)kind, (void)piece;
}

// A call in the reasoning has passed no grammar, so it is not looked for where there is one.
static void expect_calls(ReplyParser *parser, CallCheck check, Slice before) {
    const CallSyntax free_syntax = {
        .tools = parser->options.tools, .format = parser->format.calls, .marks_tokens = parser->format.marks_tokens};
    CallSyntax syntax = free_syntax;
    syntax.is_checked = check.allows != NULL;
    syntax.only_at_start = parser->options.answer_schema != NULL;
    call_reader_init(&parser->calls, (CallReading){.syntax = syntax,
                                                   .check = check,
                                                   .is_whole_answer = !slice_trim(before).length,
                                                   .before = before,
                                                   .give = take_piece,
                                                   .user = parser});
    if (!syntax.is_checked)
        call_reader_init(&parser->calls_in_reasoning, (CallReading){.syntax = free_syntax, .give = ignore_piece});
}

bool reply_parser_init(ReplyParser *parser, const ReplyOptions *options, const ReplyStart *start, CallCheck check,
                       Error *err) {
    *parser = (ReplyParser){.options = *options,
                            .format = start->format,
                            .phase = start->phase,
                            .after_marker = start->phase == PHASE_REASONING && !start->is_resumed,
                            .drops_space = start->drops_space};
    // Where no call is allowed in free text, the constraint still needs to know what is quoted.
    const Toolset *tools = options->tools;
    if (tools && tools->count && (toolset_is_offered(tools) || !options->answer_schema))
        expect_calls(parser, check, start->answer);
    if (options->stop_count > MAX_STOP_STRINGS)
        return FAIL(err, ERROR_LIMIT, "%d stop strings are more than the limit of %d", options->stop_count,
                    MAX_STOP_STRINGS);
    return stop_strings_init(&parser->stops, options->stops, options->stop_count, err);
}

void reply_parser_begin(ReplyParser *parser) {
    if (parser->options.inline_reasoning && parser->after_marker)
        send_text(parser, PIECE_TEXT, slice_of(parser->format.reasoning->opening));
}

static bool holds_call(const ReplyParser *parser) {
    return parser->withheld.length && call_reader_ends_in_call(&parser->calls_in_reasoning);
}

// Gives out the withheld reasoning, but for its last `kept` bytes.
static void release_reasoning(ReplyParser *parser, size_t kept) {
    const size_t length = parser->withheld.length - MIN(kept, parser->withheld.length);
    send_text(parser, PIECE_REASONING, (Slice){parser->withheld.data, length});
    if (length)
        buffer_drop_front(&parser->withheld, length);
}

static void pass_reasoning(ReplyParser *parser, Slice text) {
    if (parser->options.inline_reasoning) {
        take_piece(parser, PIECE_TEXT, text);
        send_answer(parser);
        return;
    }
    buffer_append(&parser->withheld, text.data, text.length);
    if (call_reader_is_active(&parser->calls_in_reasoning))
        call_reader_feed(&parser->calls_in_reasoning, text);
    release_reasoning(parser, call_reader_pending(&parser->calls_in_reasoning));
}

static void pass_answer(ReplyParser *parser, Slice text) {
    if (call_reader_is_active(&parser->calls))
        call_reader_feed(&parser->calls, text);
    else
        take_piece(parser, PIECE_TEXT, text);
    send_answer(parser);
}

static void send_ready(ReplyParser *parser) {
    const Slice text = slice_of_buffer(&parser->ready);
    if (parser->phase == PHASE_REASONING) {
        pass_reasoning(parser, text);
    } else if (text.length) {
        release_reasoning(parser, 0);
        pass_answer(parser, text);
    }
    buffer_truncate(&parser->ready, 0);
}

static void put(ReplyParser *parser, Slice text) {
    buffer_append(&parser->ready, text.data, text.length);
}

// No marker came, so the newlines were text.
static void release_newlines(ReplyParser *parser) {
    if (parser->phase == PHASE_UNDECIDED)
        parser->phase = PHASE_ANSWER;
    for (; parser->held_newlines; parser->held_newlines--)
        put(parser, slice_of("\n"));
}

static void put_character(ReplyParser *parser, Slice character) {
    const bool is_newline = character.data[0] == '\n', is_framing = parser->drops_space && character.data[0] == ' ';
    parser->drops_space = false;
    if (is_framing)
        return;
    if (is_newline && parser->after_marker) {
        put(parser, parser->options.inline_reasoning ? character : slice_of(""));
    } else if (is_newline && parser->phase != PHASE_ANSWER) {
        parser->held_newlines++;
    } else {
        parser->after_marker = false;
        release_newlines(parser);
        put(parser, character);
    }
}

// The marker that the text under way and then `more` would be the start of, or NULL. Some models repeat the marker that
// they or the prompt last wrote, so one that leads to this phase counts again until the phase has text.
static const PhaseMarker *find_marker(const ReplyParser *parser, Slice more) {
    const size_t known = parser->marker_length;
    const ReasoningFormat *reasoning = parser->format.reasoning;
    for (const PhaseMarker *marker = reasoning ? reasoning->markers : NULL; marker && marker->text; marker++) {
        const bool is_repeated = parser->after_marker && marker->to == parser->phase;
        if ((marker->from == parser->phase || is_repeated) && more.length &&
            strlen(marker->text) >= known + more.length &&
            (!known || memcmp(marker->text, parser->marker->text, known) == 0) &&
            memcmp(marker->text + known, more.data, more.length) == 0)
            return marker;
    }
    return NULL;
}

static void cross_marker(ReplyParser *parser, const PhaseMarker *marker) {
    if (parser->options.inline_reasoning) {
        parser->phase = PHASE_REASONING;
        release_newlines(parser);
        put(parser, slice_of(marker->text));
    }
    send_ready(parser);
    if (!holds_call(parser))
        release_reasoning(parser, 0);
    parser->phase = marker->to;
    parser->last.is_reasoning |= marker->to == PHASE_REASONING || marker->from == PHASE_REASONING;
    parser->last.ends_reasoning = marker->from == PHASE_REASONING && marker->to != PHASE_REASONING;
    parser->after_marker = true;
    parser->drops_space = false;
    parser->held_newlines = 0;
}

// What looked like the start of a marker was text.
static void release_marker(ReplyParser *parser) {
    if (parser->marker_length)
        put_character(parser, (Slice){parser->marker->text, parser->marker_length});
    parser->marker_length = 0;
}

// Takes a character or an added token as part of a marker, if it can be.
static bool extend_marker(ReplyParser *parser, Slice more) {
    const PhaseMarker *marker = find_marker(parser, more);
    if (!marker)
        return false;
    parser->marker = marker;
    parser->marker_length += more.length;
    if (!marker->text[parser->marker_length]) {
        parser->marker_length = 0;
        cross_marker(parser, marker);
    }
    return true;
}

static void take_character(ReplyParser *parser, Slice character) {
    if (parser->marker_length && extend_marker(parser, character))
        return;
    release_marker(parser);
    if (!parser->format.spells_markers || !extend_marker(parser, character))
        put_character(parser, character);
}

// Whether more bytes could make a character of these. Every lead byte accepts one end of the continuation range.
static bool starts_character(const char *bytes, size_t length) {
    char lowest[] = "\x80\x80\x80\x80", highest[] = "\xbf\xbf\xbf\xbf";
    memcpy(lowest, bytes, length);
    memcpy(highest, bytes, length);
    return utf8_valid_length(lowest, 4) >= length || utf8_valid_length(highest, 4) >= length;
}

static void abandon_partial(ReplyParser *parser) {
    if (parser->partial_length)
        take_character(parser, slice_of(REPLACEMENT_CHARACTER));
    parser->partial_length = 0;
}

// One U+FFFD stands for each broken start of a character and each stray byte, as Unicode recommends.
static void take_byte(ReplyParser *parser, char byte) {
    parser->partial[parser->partial_length] = byte;
    if (!starts_character(parser->partial, parser->partial_length + 1))
        abandon_partial(parser);
    parser->partial[parser->partial_length++] = byte;
    if (utf8_valid_length(parser->partial, parser->partial_length) == parser->partial_length) {
        take_character(parser, (Slice){parser->partial, parser->partial_length});
        parser->partial_length = 0;
    } else if (!starts_character(parser->partial, parser->partial_length)) {
        abandon_partial(parser);
    }
}

static void take_text(ReplyParser *parser, Slice text) {
    for (size_t i = 0; i < text.length; i++) {
        const bool had_ended = parser->last.ends_reasoning;
        take_byte(parser, text.data[i]);
        if (parser->last.ends_reasoning && !had_ended)
            parser->last.answer_start = (Slice){text.data + i + 1, text.length - i - 1};
    }
}

static bool take_marker_token(ReplyParser *parser, Slice token) {
    if (!find_marker(parser, token))
        return false;
    abandon_partial(parser); // which is text, and may so begin the answer
    return extend_marker(parser, token);
}

static void take_call_token(ReplyParser *parser, Slice token) {
    abandon_partial(parser);
    if (parser->format.marks_tokens)
        take_character(parser, slice_of(CONTROL_MARK_TEXT));
    take_text(parser, token);
}

// Outside an argument a control token is not shown, but a stop string may spell it: alone, or with text around it.
static bool find_stop_string(const ReplyParser *parser, Slice token, bool is_all, Slice *out) {
    for (int i = 0; token.length && i < parser->options.stop_count; i++) {
        const Slice stop = parser->options.stops[i];
        if (stop.length >= token.length && (!is_all || stop.length == token.length) &&
            memmem(stop.data, stop.length, token.data, token.length)) {
            *out = stop;
            return true;
        }
    }
    return false;
}

// Whether the control token must go to the stop strings as text. It is then noted, to be hidden after them.
static bool lend_to_stop_strings(ReplyParser *parser, Slice token) {
    if (!find_stop_string(parser, token, false, &(Slice){0}))
        return false;
    if (ARRAY_RESERVE(parser->controls, parser->control_capacity, parser->control_count + 1))
        parser->controls[parser->control_count++] = token;
    else
        parser->answer.failed = true;
    return true;
}

static void take_added_token(ReplyParser *parser, ReplyToken token, bool may_stop) {
    const ChatFormat *format = parser->format.calls;
    parser->last.opens_call = format && format->call_open && slice_equals(token.bytes, format->call_open);
    if (take_marker_token(parser, token.bytes))
        return;
    if (format && is_listed(format->control_tokens, token.bytes))
        take_call_token(parser, token.bytes);
    else if (token.kind != TOKEN_CONTROL || call_reader_is_in_argument(&parser->calls) ||
             (may_stop && lend_to_stop_strings(parser, token.bytes)))
        take_text(parser, token.bytes);
}

bool reply_parser_take(ReplyParser *parser, ReplyToken token) {
    parser->last = (TokenRole){.is_reasoning = parser->phase == PHASE_REASONING, .answer_start = slice_of("")};
    const bool is_hidden = token.ends_reply || token.kind == TOKEN_CONTROL;
    const bool may_stop = is_hidden && parser->phase != PHASE_REASONING && !call_reader_is_in_call(&parser->calls);
    if ((may_stop && find_stop_string(parser, token.bytes, true, &parser->stop_token)) || token.ends_reply)
        return false;
    if (token.kind == TOKEN_TEXT)
        take_text(parser, token.bytes);
    else
        take_added_token(parser, token, may_stop);
    send_ready(parser);
    return !parser->stops.found && !parser->calls.is_over && !has_failed(parser);
}

void reply_parser_finish(ReplyParser *parser, JobResult *result) {
    const bool was_cut = result->reason != FINISH_STOP;
    abandon_partial(parser);
    release_marker(parser);
    release_newlines(parser);
    send_ready(parser);
    if (!was_cut && holds_call(parser))
        pass_answer(parser, slice_of_buffer(&parser->withheld));
    else
        release_reasoning(parser, 0);
    if (call_reader_is_active(&parser->calls))
        call_reader_finish(&parser->calls, was_cut);
    stop_strings_finish(&parser->stops, &parser->answer);
    send_answer(parser);
    if (has_failed(parser)) {
        result->reason = FINISH_ERROR;
        error_out_of_memory(&result->error);
    } else if (parser->stops.found && result->reason == FINISH_LENGTH) {
        result->reason = FINISH_STOP;
    }
}

// What the closing marker still lacks, if the text under way is its start.
static const char *rest_of_closing(const ReplyParser *parser) {
    if (!parser->marker_length)
        return NULL;
    const char *close = parser->format.reasoning->close;
    return strncmp(close, parser->marker->text, parser->marker_length) == 0 ? close + parser->marker_length : NULL;
}

ReplyPlace reply_parser_place(const ReplyParser *parser) {
    const size_t marker_bytes = parser->marker_length ? strlen(parser->format.reasoning->close) : 0;
    return (ReplyPlace){.phase = parser->phase,
                        .unfinished = parser->partial_length ? sizeof parser->partial - 1 : marker_bytes,
                        .closing = rest_of_closing(parser),
                        .holds_call = holds_call(parser),
                        .has_call = parser->calls.calls > 0,
                        .is_in_value = call_reader_is_in_value(&parser->calls),
                        .is_quoting = call_reader_is_quoting(&parser->calls)};
}

void reply_parser_unsettled(const ReplyParser *parser, Buffer *out) {
    buffer_append(out, parser->calls.held.data, parser->calls.held.length);
    buffer_append(out, parser->partial, parser->partial_length);
}
