// Settings, a tool's definition, a stop string, then what a model writes. Its events must be whole characters, and the
// same however the text is cut into tokens. In a closed code fence it must make no call, and stay whole.
#include <string.h>

#include "base/sizes.h"
#include "chat/output/reply_parser.h"
#include "harness.h"

typedef struct {
    Request request;
    ReplyStart start;
    CallFormat format;
    bool is_checked;
    FinishReason reason;
} Setting;

typedef struct {
    Buffer events; // each run of one kind, after a byte that is no UTF-8
    Buffer arguments;
    EventKind last;
} Transcript;

void fuzz_setup(void) {
}

static void record_event(void *user, const Event *event) {
    Transcript *transcript = user;
    REQUIRE(event->text.length && is_utf8(event->text));
    REQUIRE(event->kind != EVENT_ARGUMENTS || transcript->last == EVENT_CALL || transcript->last == EVENT_ARGUMENTS);
    REQUIRE(event->kind != EVENT_REASONING || transcript->last <= EVENT_REASONING);
    if (event->kind != transcript->last || event->kind == EVENT_CALL)
        buffer_printf(&transcript->events, "\xff%d", event->kind);
    buffer_append(&transcript->events, event->text.data, event->text.length);
    if (event->kind == EVENT_CALL)
        buffer_truncate(&transcript->arguments, 0);
    if (event->kind == EVENT_ARGUMENTS)
        buffer_append(&transcript->arguments, event->text.data, event->text.length);
    transcript->last = event->kind;
}

static size_t marker_length(Slice text) {
    return slice_starts_with(text, THINK_OPEN)    ? strlen(THINK_OPEN)
           : slice_starts_with(text, THINK_CLOSE) ? strlen(THINK_CLOSE)
                                                  : 0;
}

static ReplyToken first_token(Slice text, size_t longest, bool spells_markers) {
    if (spells_markers)
        return (ReplyToken){.kind = TOKEN_TEXT, .bytes = {text.data, MIN(longest, text.length)}};
    if (marker_length(text))
        return (ReplyToken){.kind = TOKEN_MARKER, .bytes = {text.data, marker_length(text)}};
    size_t length = 1;
    while (length < MIN(longest, text.length) && !marker_length((Slice){text.data + length, text.length - length}))
        length++;
    return (ReplyToken){.kind = TOKEN_TEXT, .bytes = {text.data, length}};
}

// Stands in for a grammar, which allows some calls and not others.
static bool has_even_length(void *user, Slice calls) {
    (void)user;
    return calls.length % 2 == 0;
}

static Buffer read_reply(Setting setting, Slice text, size_t token_bytes) {
    const bool is_from_tags = !memchr(text.data, '{', text.length);
    Transcript transcript = {0};
    setting.request.on_event = record_event;
    setting.request.user = &transcript;
    ReplyReader reader;
    Error err;
    REQUIRE(reply_reader_init(&reader, &setting.request, setting.start, &err));
    reply_reader_expect_calls(&reader, setting.format,
                              (CallCheck){.allows = setting.is_checked ? has_even_length : NULL}, slice_of(""));
    JobResult result = {.reason = setting.reason};
    while (text.length) {
        const ReplyToken token = first_token(text, token_bytes, setting.start.spells_markers);
        text = (Slice){text.data + token.bytes.length, text.length - token.bytes.length};
        if (!reply_reader_take(&reader, token)) {
            result.reason = FINISH_STOP;
            break;
        }
    }
    reply_reader_finish(&reader, &result);
    REQUIRE(result.reason != FINISH_ERROR);
    // JSON that the model wrote passes with its faults, but that which is made from tags has none.
    if (is_from_tags && transcript.arguments.length && setting.reason == FINISH_STOP)
        REQUIRE(is_json(slice_of_buffer(&transcript.arguments)));
    reply_reader_free(&reader);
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
    buffer_printf(&expected, "\xff%d", EVENT_TEXT);
    buffer_append(&expected, quoted.data, quoted.length);
    setting.start.phase = PHASE_ANSWER;
    setting.request.stop_count = 0;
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
    Conversation conversation = {.tools.one_call = take_choice(&settings, 2)};
    const Tool tool = {.definition = take_json(&input)};
    const Slice stop = take_part(&input);
    Setting setting = {.request = {.conversation = &conversation, .stops = &stop, .stop_count = is_utf8(stop)}};
    setting.start.phase = take_choice(&settings, PHASE_ANSWER + 1);
    setting.format = take_choice(&settings, CALLS_BARE + 1);
    setting.is_checked = take_choice(&settings, 2);
    setting.reason = take_choice(&settings, 2) ? FINISH_LENGTH : FINISH_STOP;
    if (!tool_name(&tool).length) {
        json_object_put(tool.definition);
        return false;
    }
    REQUIRE(toolset_add(&conversation.tools, &tool));
    const size_t token_bytes = 2 + take_choice(&settings, 256);
    setting.start.spells_markers = take_choice(&settings, 2);
    setting.request.inline_reasoning = take_choice(&settings, 2);
    if (is_utf8(input))
        check_quoted(setting, input, take_choice(&settings, 2) ? '~' : '`');
    check_mending(input);
    Buffer bytewise = read_reply(setting, input, 1);
    Buffer in_pieces = read_reply(setting, input, token_bytes);
    REQUIRE(same_bytes(slice_of_buffer(&bytewise), slice_of_buffer(&in_pieces)));
    buffer_free(&bytewise);
    buffer_free(&in_pieces);
    conversation_free(&conversation);
    return true;
}
