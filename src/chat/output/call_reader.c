#include "chat/output/call_reader.h"

#include <string.h>

#include "base/sizes.h"

void call_reader_init(CallReader *reader, CallReading reading) {
    const CallSyntax *syntax = &reading.syntax;
    *reader = (CallReader){.reading = reading,
                           .may_be_untagged = reading.is_whole_answer && syntax->format->write_call &&
                                              !syntax->only_at_start && toolset_is_offered(syntax->tools),
                           .parser.syntax = *syntax};
    quotes_feed(&reader->quotes, reading.before);
}

static void give_pieces(CallReader *reader) {
    Buffer *pieces = &reader->parser.pieces;
    const size_t length = reader->is_undecided ? reader->decided : pieces->length;
    for (size_t at = 0, end; at < length && !call_reader_failed(reader); at = end) {
        if (pieces->data[at] == PIECE_MARK) {
            reader->given = (PieceKind)pieces->data[at + 1];
            reader->is_over |= reader->given == PIECE_NAME && reader->calls++ && reader->reading.syntax.tools->one_call;
            at += 2;
        }
        const char *next = memchr(pieces->data + at, PIECE_MARK, length - at);
        end = next ? (size_t)(next - pieces->data) : length;
        if (end > at && !reader->is_over)
            reader->reading.give(reader->reading.user, reader->given, (Slice){pieces->data + at, end - at});
    }
    if (length)
        buffer_drop_front(pieces, length);
    reader->decided = 0;
}

static bool is_allowed(const CallReader *reader, Slice calls) {
    const CallReading *reading = &reader->reading;
    return !reading->syntax.is_checked || reading->check.allows(reading->check.user, slice_trim(calls));
}

static void decide(CallReader *reader, Quoting verdict) {
    const Slice text = slice_of_buffer(&reader->undecided);
    if (verdict == QUOTED || !is_allowed(reader, (Slice){text.data, reader->calls_end}))
        call_parser_retract(&reader->parser, reader->decided, text);
    reader->is_undecided = false;
    reader->calls_end = 0;
    buffer_truncate(&reader->undecided, 0);
}

static void decide_if_known(CallReader *reader) {
    if (reader->is_undecided && reader->quotes.watched != PERHAPS_QUOTED)
        decide(reader, reader->quotes.watched);
}

static bool argument_holds_end_of_quote(const CallReader *reader) {
    return reader->is_undecided && reader->literal.watched == QUOTED;
}

// An example that breaks off inside an argument would otherwise take in all that follows it.
static void end_broken_example(CallReader *reader) {
    reader->quotes = reader->literal;
    decide(reader, QUOTED);
}

// A call's opening takes the white space before it, which may be what ends a quote.
static void show_quotes_next_word(CallReader *reader, Slice text) {
    size_t *ahead = &reader->quotes_ahead;
    while (*ahead < text.length && (!*ahead || is_white_space(text.data[*ahead - 1])))
        quotes_feed(&reader->quotes, (Slice){text.data + (*ahead)++, 1});
    decide_if_known(reader);
}

// Calls that wait together share one verdict, so if any is quoted, all are text.
static void watch_opening(CallReader *reader, size_t pieces_before) {
    if (quotes_watch(&reader->quotes) != UNQUOTED && !reader->is_undecided) {
        reader->is_undecided = true;
        reader->decided = pieces_before;
        if (!toolset_is_offered(reader->reading.syntax.tools))
            reader->quotes.watched = QUOTED;
    }
    reader->literal = reader->quotes;
}

static void show_quotes(CallReader *reader, Slice taken, bool is_argument) {
    const size_t known = MIN(reader->quotes_ahead, taken.length);
    const Slice fresh = {taken.data + known, taken.length - known};
    reader->quotes_ahead -= known;
    if (reader->is_undecided) {
        buffer_append(&reader->undecided, taken.data, taken.length);
        reader->calls_end = reader->parser.claimed ? reader->undecided.length : reader->calls_end;
        quotes_feed(&reader->literal, fresh);
    }
    quotes_feed(&reader->quotes, is_argument ? slice_of("a") : fresh);
}

static size_t step(CallReader *reader, Lookahead *look) {
    CallParser *parser = &reader->parser;
    if (parser->state && argument_holds_end_of_quote(reader) &&
        lookahead_sees_any(look, parser->syntax.format->restarts))
        end_broken_example(reader);
    if (look->waits)
        return 0;
    if (!parser->state)
        show_quotes_next_word(reader, look->text);
    const bool was_in_text = !parser->state, was_in_argument = call_parser_is_in_argument(parser);
    const size_t pieces_before = parser->pieces.length, length = call_parser_step(parser, look);
    const bool is_in_text = !parser->state;
    if (was_in_text && !is_in_text)
        watch_opening(reader, pieces_before);
    show_quotes(reader, (Slice){look->text.data, length},
                reader->is_undecided ? was_in_argument : !was_in_text || !is_in_text);
    if (!was_in_text && is_in_text && !parser->is_whole && argument_holds_end_of_quote(reader))
        end_broken_example(reader);
    decide_if_known(reader);
    return length;
}

static void read_text(CallReader *reader, Slice more, bool has_ended) {
    buffer_append(&reader->held, more.data, more.length);
    size_t at = 0;
    Lookahead look = {0};
    while (at < reader->held.length && !look.waits && !call_reader_failed(reader)) {
        look = (Lookahead){{reader->held.data + at, reader->held.length - at},
                           .has_ended = has_ended,
                           .marks_tokens = reader->reading.syntax.marks_tokens};
        at += step(reader, &look);
    }
    buffer_drop_front(&reader->held, at);
}

void call_reader_feed(CallReader *reader, Slice text) {
    if (reader->may_be_untagged) {
        reader->may_be_untagged = untagged_calls_feed(&reader->untagged, &reader->reading.syntax, text);
        text = reader->may_be_untagged ? slice_of("") : slice_of_buffer(&reader->untagged.answer);
    }
    read_text(reader, text, false);
    give_pieces(reader);
}

static void finish_untagged(CallReader *reader, bool was_cut) {
    UntaggedCalls *untagged = &reader->untagged;
    const bool is_calls = !was_cut && untagged_calls_finish(untagged, &reader->reading.syntax) &&
                          is_allowed(reader, slice_of_buffer(&untagged->calls));
    reader->may_be_untagged = false;
    read_text(reader, slice_of_buffer(is_calls ? &untagged->calls : &untagged->answer), false);
}

// What is held after a cut is half a tag, unless it is in the text.
void call_reader_finish(CallReader *reader, bool was_cut) {
    CallParser *parser = &reader->parser;
    if (reader->may_be_untagged)
        finish_untagged(reader, was_cut);
    if (!was_cut || reader->is_undecided || (!parser->state && !parser->claimed))
        read_text(reader, slice_of(""), true);
    quotes_feed(&reader->quotes, slice_of("\n"));
    quotes_feed(&reader->literal, slice_of("\n"));
    const bool is_broken_example = parser->state && argument_holds_end_of_quote(reader);
    call_parser_finish(parser, was_cut);
    if (reader->is_undecided)
        decide(reader, was_cut || is_broken_example ? QUOTED : reader->quotes.watched);
    give_pieces(reader);
}

static bool holds_only_white_space(const CallReader *reader) {
    return !slice_trim(slice_of_buffer(&reader->held)).length;
}

bool call_reader_ends_in_call(const CallReader *reader) {
    return reader->parser.is_whole && !reader->parser.state && holds_only_white_space(reader);
}

bool call_reader_is_in_value(const CallReader *reader) {
    Quotes literal = reader->literal;
    quotes_feed(&literal, slice_of("\n"));
    return call_parser_is_in_bare_value(&reader->parser) && holds_only_white_space(reader) &&
           !(reader->is_undecided && literal.watched == QUOTED);
}

// A call that must fill the answer cannot stand in a quote.
bool call_reader_is_quoting(const CallReader *reader) {
    if (!call_reader_is_active(reader) || reader->reading.syntax.format->fills_answer)
        return false;
    if (reader->may_be_untagged)
        return reader->untagged.fence || slice_ends_with(slice_of_buffer(&reader->untagged.answer), "`");
    if (reader->is_undecided || reader->parser.state)
        return reader->is_undecided;
    Quotes quotes = reader->quotes;
    quotes_feed(&quotes, slice_of(reader->reading.syntax.marks_tokens ? CONTROL_MARK_TEXT : "<"));
    return quotes_watch(&quotes) != UNQUOTED;
}

bool call_reader_failed(const CallReader *reader) {
    return reader->held.failed || reader->undecided.failed || call_parser_failed(&reader->parser) ||
           untagged_calls_failed(&reader->untagged);
}

void call_reader_free(CallReader *reader) {
    buffer_free(&reader->held);
    buffer_free(&reader->undecided);
    call_parser_free(&reader->parser);
    untagged_calls_free(&reader->untagged);
}
