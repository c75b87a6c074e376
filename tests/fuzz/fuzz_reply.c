// Settings, a tool's definition, a stop string, then what a model writes. Its events must be whole characters, and the
// same however the text is cut into tokens.
#include <string.h>

#include "base/sizes.h"
#include "chat/reply_reader.h"
#include "harness.h"

typedef struct {
    Request request;
    ReplyPhase phase;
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

static ReplyToken first_token(Slice text, size_t longest) {
    if (marker_length(text))
        return (ReplyToken){.kind = TOKEN_MARKER, .bytes = {text.data, marker_length(text)}};
    size_t length = 1;
    while (length < MIN(longest, text.length) && !marker_length((Slice){text.data + length, text.length - length}))
        length++;
    return (ReplyToken){.kind = TOKEN_TEXT, .bytes = {text.data, length}};
}

static Buffer read_reply(Setting setting, Slice text, size_t token_bytes) {
    Transcript transcript = {0};
    setting.request.on_event = record_event;
    setting.request.user = &transcript;
    ReplyReader reader;
    Error err;
    REQUIRE(reply_reader_init(&reader, &setting.request, setting.phase, &err));
    reply_reader_expect_calls(&reader, setting.format, setting.is_checked);
    JobResult result = {.reason = setting.reason};
    while (text.length) {
        const ReplyToken token = first_token(text, token_bytes);
        text = (Slice){text.data + token.bytes.length, text.length - token.bytes.length};
        if (!reply_reader_take(&reader, token)) {
            result.reason = FINISH_STOP;
            break;
        }
    }
    reply_reader_finish(&reader, &result);
    REQUIRE(result.reason != FINISH_ERROR);
    // JSON that the model wrote passes with its faults, but that which is made from tags has none.
    const bool is_from_tags = transcript.arguments.length && !reader.calls.mender.closers.data;
    if (is_from_tags && setting.reason == FINISH_STOP)
        REQUIRE(is_json(slice_of_buffer(&transcript.arguments)));
    reply_reader_free(&reader);
    buffer_free(&transcript.arguments);
    return transcript.events;
}

bool fuzz_one(Slice input) {
    Slice settings = take_part(&input);
    Conversation conversation = {.tools.one_call = take_choice(&settings, 2)};
    const Tool tool = {.definition = take_json(&input)};
    const Slice stop = take_part(&input);
    Setting setting = {.request = {.conversation = &conversation, .stops = &stop, .stop_count = is_utf8(stop)}};
    setting.phase = take_choice(&settings, PHASE_ANSWER + 1);
    setting.format = take_choice(&settings, CALLS_BARE + 1);
    setting.is_checked = take_choice(&settings, 2);
    setting.reason = take_choice(&settings, 2) ? FINISH_LENGTH : FINISH_STOP;
    if (!tool_name(&tool).length) {
        json_object_put(tool.definition);
        return false;
    }
    REQUIRE(toolset_add(&conversation.tools, &tool));
    Buffer bytewise = read_reply(setting, input, 1);
    Buffer in_pieces = read_reply(setting, input, 2 + take_choice(&settings, 256));
    REQUIRE(same_bytes(slice_of_buffer(&bytewise), slice_of_buffer(&in_pieces)));
    buffer_free(&bytewise);
    buffer_free(&in_pieces);
    conversation_free(&conversation);
    return true;
}
