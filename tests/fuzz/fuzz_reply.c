// Settings, a tool's definition, a stop string, then what a model writes. Its pieces must be whole characters, and the
// same however the text is cut into tokens. In a closed code fence it must make no call, and stay whole.
#include <string.h>

#include "base/sizes.h"
#include "chat/output/reply_parser.h"
#include "harness.h"

typedef struct {
    ReplyOptions options;
    ReplyStart start;
    bool is_checked;
    FinishReason reason;
} Setting;

typedef struct {
    Buffer events; // each run of one kind, after a byte that is no UTF-8
    Buffer arguments;
    PieceKind last;
} Transcript;

void fuzz_setup(void) {
}

static void record_piece(void *user, PieceKind kind, Slice piece) {
    Transcript *transcript = user;
    REQUIRE(piece.length && is_utf8(piece));
    REQUIRE(kind != PIECE_ARGUMENTS || transcript->last == PIECE_NAME || transcript->last == PIECE_ARGUMENTS);
    REQUIRE(kind != PIECE_REASONING || transcript->last == PIECE_REASONING);
    if (kind != transcript->last || kind == PIECE_NAME)
        buffer_printf(&transcript->events, "\xff%d", kind);
    buffer_append(&transcript->events, piece.data, piece.length);
    if (kind == PIECE_NAME)
        buffer_truncate(&transcript->arguments, 0);
    if (kind == PIECE_ARGUMENTS)
        buffer_append(&transcript->arguments, piece.data, piece.length);
    transcript->last = kind;
}

// The added token that the text starts with, or one of no bytes. A vocabulary that spells its markers has none.
static ReplyToken added_token(Slice text, const ReplyFormat *format) {
    for (const PhaseMarker *marker = format->reasoning->markers; !format->spells_markers && marker->text; marker++)
        if (slice_starts_with(text, marker->text))
            return (ReplyToken){.kind = TOKEN_MARKER, .bytes = slice_of(marker->text)};
    for (const char *const *token = format->calls->control_tokens; format->marks_tokens && *token; token++)
        if (slice_starts_with(text, *token))
            return (ReplyToken){.kind = TOKEN_CONTROL, .bytes = slice_of(*token)};
    return (ReplyToken){0};
}

static ReplyToken first_token(Slice text, size_t longest, const ReplyFormat *format) {
    size_t length = 0;
    while (length < MIN(longest, text.length) &&
           !added_token((Slice){text.data + length, text.length - length}, format).bytes.length)
        length++;
    return length ? (ReplyToken){.kind = TOKEN_TEXT, .bytes = {text.data, length}} : added_token(text, format);
}

// Stands in for a grammar, which allows some calls and not others.
static bool has_even_length(void *user, Slice calls) {
    (void)user;
    return calls.length % 2 == 0;
}

static Buffer read_reply(Setting setting, Slice text, size_t token_bytes) {
    const bool is_from_tags = !memchr(text.data, '{', text.length);
    Transcript transcript = {.last = PIECE_REASONING};
    setting.options.give = record_piece;
    setting.options.user = &transcript;
    ReplyParser parser;
    Error err;
    const CallCheck check = {.allows = setting.is_checked ? has_even_length : NULL};
    REQUIRE(reply_parser_init(&parser, &setting.options, &setting.start, check, &err));
    JobResult result = {.reason = setting.reason};
    while (text.length) {
        const ReplyToken token = first_token(text, token_bytes, &setting.start.format);
        text = (Slice){text.data + token.bytes.length, text.length - token.bytes.length};
        if (!reply_parser_take(&parser, token)) {
            result.reason = FINISH_STOP;
            break;
        }
    }
    reply_parser_finish(&parser, &result);
    REQUIRE(result.reason != FINISH_ERROR);
    // JSON that the model wrote passes with its faults, but that which is made from tags has none.
    if (is_from_tags && transcript.arguments.length && setting.reason == FINISH_STOP)
        REQUIRE(is_json(slice_of_buffer(&transcript.arguments)));
    reply_parser_free(&parser);
    buffer_free(&transcript.arguments);
    return transcript.events;
}

static void check_quoted(Setting setting, Slice text, char mark) {
    size_t marks = 3;
    for (size_t i = 0; i < text.length; i++)
        marks += text.data[i] == mark;
    Buffer quoted = {0}, expected = {0};
    buffer_append_string(&quoted, "So:\n");
    memset(buffer_extend(&quoted, marks), mark, marks);
    buffer_append_string(&quoted, "\n");
    buffer_append(&quoted, text.data, text.length);
    buffer_append_string(&quoted, "\n");
    memset(buffer_extend(&quoted, marks), mark, marks);
    buffer_printf(&expected, "\xff%d", PIECE_TEXT);
    buffer_append(&expected, quoted.data, quoted.length);
    setting.start.phase = PHASE_ANSWER;
    setting.options.stop_count = 0;
    Buffer events = read_reply(setting, slice_of_buffer(&quoted), 7);
    REQUIRE(same_bytes(slice_of_buffer(&events), slice_of_buffer(&expected)));
    buffer_free(&quoted);
    buffer_free(&expected);
    buffer_free(&events);
}

// Repairs must not touch what needs none.
static void check_mending(Slice text) {
    if (!is_json(text) || (*text.data != '{' && *text.data != '['))
        return;
    JsonMender mender = {0};
    Buffer mended = {0};
    json_mender_feed(&mender, text, &mended);
    REQUIRE(!mender.has_respelled && same_bytes(slice_of_buffer(&mended), slice_trim(text)));
    json_mender_free(&mender);
    buffer_free(&mended);
}

bool fuzz_one(Slice input) {
    Slice settings = take_part(&input);
    Toolset tools = {.one_call = take_choice(&settings, 2)};
    const Tool tool = {.definition = take_json(&input)};
    const Slice stop = take_part(&input);
    Setting setting = {.options = {.tools = &tools, .stops = &stop, .stop_count = is_utf8(stop)}};
    setting.start.phase = take_choice(&settings, PHASE_REASONING + 1);
    ReplyFormat *format = &setting.start.format;
    format->calls = take_format(&settings);
    format->reasoning = format->calls->reasoning;
    setting.is_checked = take_choice(&settings, 2);
    setting.reason = take_choice(&settings, 2) ? FINISH_LENGTH : FINISH_STOP;
    if (!tool_name(&tool).length) {
        json_object_put(tool.definition);
        return false;
    }
    REQUIRE(toolset_add(&tools, &tool));
    const size_t token_bytes = 2 + take_choice(&settings, 256);
    format->spells_markers = take_choice(&settings, 2);
    format->marks_tokens = format->calls->control_tokens && !format->spells_markers;
    setting.options.inline_reasoning = take_choice(&settings, 2);
    if (is_utf8(input))
        check_quoted(setting, input, take_choice(&settings, 2) ? '~' : '`');
    check_mending(input);
    Buffer bytewise = read_reply(setting, input, 1);
    Buffer in_pieces = read_reply(setting, input, token_bytes);
    REQUIRE(same_bytes(slice_of_buffer(&bytewise), slice_of_buffer(&in_pieces)));
    buffer_free(&bytewise);
    buffer_free(&in_pieces);
    toolset_free(&tools);
    return true;
}
