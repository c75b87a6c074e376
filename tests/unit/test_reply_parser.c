// Tokens to events, with each reply cut into tokens at every possible set of places.
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "chat/formats/hermes.h"
#include "chat/output/reply_parser.h"
#include "check.h"

#define BAD "\xef\xbf\xbd"

// In a script, '[' and ']' are the reasoning markers, '@' is <tool_call>, '#' a control token and '$' a stop token.
typedef struct {
    ReplyPhase phase;
    const char *script, *reasoning, *answer;
    const char *stops[3];
    bool stopped, spells_markers, is_inline, drops_space;
} Case;

typedef struct {
    Slice stops[3];
    ReplyParser parser;
    Buffer reasoning, answer;
} Reading;

static void keep_piece(void *user, PieceKind kind, Slice piece) {
    Reading *reading = user;
    assert_true(piece.length > 0);
    assert_int_equal(utf8_valid_length(piece.data, piece.length), piece.length);
    assert_true(kind == PIECE_TEXT || (kind == PIECE_REASONING && !reading->answer.length));
    buffer_append(kind == PIECE_TEXT ? &reading->answer : &reading->reasoning, piece.data, piece.length);
}

static void begin(Reading *reading, const Case *test) {
    *reading = (Reading){0};
    ReplyOptions options = {
        .stops = reading->stops, .inline_reasoning = test->is_inline, .give = keep_piece, .user = reading};
    for (size_t i = 0; i < COUNT_OF(test->stops) && test->stops[i]; i++)
        reading->stops[options.stop_count++] = slice_of(test->stops[i]);
    const ReplyStart start = {
        {&HERMES, &THINK_TAGS, .spells_markers = test->spells_markers}, test->phase, .drops_space = test->drops_space};
    Error err;
    assert_ok(reply_parser_init(&reading->parser, &options, &start, (CallCheck){0}, &err), err);
}

static void end(Reading *reading) {
    reply_parser_free(&reading->parser);
    buffer_free(&reading->reasoning);
    buffer_free(&reading->answer);
}

static ReplyToken token_for(Slice script) {
    switch (script.data[0]) {
    case '[':
        return (ReplyToken){TOKEN_MARKER, slice_of("<think>"), false};
    case ']':
        return (ReplyToken){TOKEN_MARKER, slice_of("</think>"), false};
    case '@':
        return (ReplyToken){TOKEN_MARKER, slice_of("<tool_call>"), false};
    case '#':
        return (ReplyToken){TOKEN_CONTROL, slice_of("<|im_start|>"), false};
    case '$':
        return (ReplyToken){TOKEN_CONTROL, slice_of("<|im_end|>"), true};
    default:
        return (ReplyToken){TOKEN_TEXT, script, false};
    }
}

static bool take(Reading *reading, const char *text) {
    return reply_parser_take(&reading->parser, token_for(slice_of(text)));
}

// Bit i of `cuts` ends a token after byte i.
static void check_cut(const Case *test, uint32_t cuts) {
    Reading reading;
    begin(&reading, test);
    bool running = true;
    for (size_t start = 0, at = 0; running && test->script[at]; at++) {
        if ((cuts >> at & 1) || strcspn(test->script + at, "[]@#$") < 2) {
            running = reply_parser_take(&reading.parser, token_for((Slice){test->script + start, at + 1 - start}));
            start = at + 1;
        }
    }
    JobResult result = {.reason = running ? FINISH_LENGTH : FINISH_STOP};
    reply_parser_finish(&reading.parser, &result);
    assert_string_equal(buffer_string(&reading.reasoning), test->reasoning);
    assert_string_equal(buffer_string(&reading.answer), test->answer);
    assert_int_equal(result.reason, test->stopped ? FINISH_STOP : FINISH_LENGTH);
    end(&reading);
}

static void check_all(const Case *cases, size_t count) {
    for (const Case *test = cases; test < cases + count; test++)
        for (uint32_t cuts = 0; cuts < 1U << (strlen(test->script) - 1); cuts++)
            check_cut(test, cuts);
}

static void test_characters(UNUSED void **state) {
    // The answers are those of Python's decode(errors="replace").
    static const char *const PAIRS[][2] = {
        {"aé中🦙", "aé中🦙"},
        {"\xe0\xa0\x80\xed\x9f\xbf\xf4\x8f\xbf\xbf", "\xe0\xa0\x80\xed\x9f\xbf\xf4\x8f\xbf\xbf"},
        {"x\xf0\x9f\xa6", "x" BAD},
        {"\xe4\xb8x\xc3中", BAD "x" BAD "中"},
        {"\x80\xbf\xff", BAD BAD BAD},
        {"\xc0\x80\xe0\x80", BAD BAD BAD BAD},
        {"\xed\xa0\x80\xf4\x90", BAD BAD BAD BAD BAD},
        {"x#y\xc3#\xa9", "xyé"},
        {"\xc3@\n{", BAD "<tool_call>\n{"},
    };
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
        check_all(&(Case){.phase = PHASE_ANSWER, .script = PAIRS[i][0], .reasoning = "", .answer = PAIRS[i][1]}, 1);
}

static void test_reasoning(UNUSED void **state) {
    static const Case CASES[] = {
        {PHASE_UNDECIDED, "[\nh\n\nm\n]\n\nok$x", "h\n\nm", "ok", .stopped = true},
        {PHASE_UNDECIDED, "\n[\n\n]\n\n  a\n", "", "  a\n", .stopped = false},
        {PHASE_UNDECIDED, "\n\nhi[a]", "", "\n\nhi<think>a</think>", .stopped = false},
        {PHASE_UNDECIDED, "<think>a", "", "<think>a", .stopped = false},
        {PHASE_UNDECIDED, "\xc3[a", "", BAD "<think>a", .stopped = false},
        {PHASE_UNDECIDED, "\n$", "", "\n", .stopped = true},
        {PHASE_REASONING, "é \n]\n\n@\na]", "é ", "<tool_call>\na</think>", .stopped = false},
        {PHASE_REASONING, "[\na[@#\n]b", "a<think><tool_call>", "b", .stopped = false},
        {PHASE_REASONING, "a</think>b\n", "a</think>b\n", "", .stopped = false},
        {PHASE_REASONING, "a\xc3]\xa9", "a" BAD, BAD, .stopped = false},
        {PHASE_UNDECIDED, "\n[\na\n]\n\nb", "", "\n<think>\na\n</think>\n\nb", .is_inline = true},
        {PHASE_UNDECIDED, "\n<think>\n<a", "<a", "", .spells_markers = true},
        {PHASE_UNDECIDED, "<thi<think>", "", "<thi<think>", .spells_markers = true},
        {PHASE_UNDECIDED, "\n<th", "", "\n<th", .spells_markers = true},
        {PHASE_REASONING, "<\n</think>\nb", "<", "b", .spells_markers = true},
        {PHASE_REASONING, "a\n</</think>", "a\n</", "", .spells_markers = true},
        {PHASE_UNDECIDED, "\n]\nb]", "", "b</think>", .stopped = false},
        {PHASE_REASONING, "a]\n]\nb]", "a", "b</think>", .stopped = false},
        {PHASE_REASONING, "a]\n]\nb", "", "a</think>\n</think>\nb", .is_inline = true},
        {PHASE_REASONING, "a</think><b", "a", "<b", .spells_markers = true},
        {PHASE_UNDECIDED, "  a b", "", " a b", .drops_space = true},
        {PHASE_UNDECIDED, " [ a] b", " a", " b", .drops_space = true},
        {PHASE_ANSWER, "[\na\n]\n\nb", "", "<think>\na\n</think>\n\nb", .stopped = false},
    };
    check_all(CASES, COUNT_OF(CASES));
}

// Markers of several tokens, and phases that come again, as in a format with channels.
static void test_markers_are_a_table(UNUSED void **state) {
    const ReasoningFormat channels = {
        .markers = (const PhaseMarker[]){{"<|im_start|>a:", PHASE_UNDECIDED, PHASE_REASONING},
                                         {"<|im_start|>f:", PHASE_UNDECIDED, PHASE_ANSWER},
                                         {"</think><|im_start|>", PHASE_REASONING, PHASE_UNDECIDED},
                                         {0}}};
    Reading reading;
    begin(&reading, &(Case){.phase = PHASE_UNDECIDED});
    reading.parser.format.reasoning = &channels;
    const char *const tokens[] = {"#", "a", ":one", "]", "#", "#", "a:", " two", "]", "!", "]", "#", "#", "f:ok"};
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        assert_true(take(&reading, tokens[i]));
    assert_string_equal(buffer_string(&reading.reasoning), "one two</think>!");
    assert_string_equal(buffer_string(&reading.answer), "ok");
    end(&reading);
}

static void test_stop_strings(UNUSED void **state) {
    static const Case CASES[] = {
        {PHASE_ANSWER, "one END two", "", "one ", {"END"}, .stopped = true},
        {PHASE_ANSWER, "xaaaabz", "", "xaa", {"aab"}, .stopped = true},
        {PHASE_ANSWER, "a EN$", "", "a EN", {"END"}, .stopped = true},
        {PHASE_ANSWER, "a EN", "", "a EN", {"END", ""}, .stopped = false},
        {PHASE_ANSWER, "xabcd", "", "xa", {"abcd", "bc"}, .stopped = true},
        {PHASE_ANSWER, "xabcd", "", "x", {"bc", "abc"}, .stopped = true},
        {PHASE_ANSWER, "丁中丁文x", "", "丁中", {"丁文"}, .stopped = true},
        {PHASE_ANSWER, "a E#ND", "", "a ", {"END"}, .stopped = true},
        {PHASE_ANSWER, "a E#b", "", "a E", {"END", "<|im_start|>"}, .stopped = true},
        {PHASE_ANSWER, "a\n#user:", "", "a", {"\n<|im_start|>user"}, .stopped = true},
        {PHASE_ANSWER, "a#b$", "", "ab", {"start", "<|im_end|>\n"}, .stopped = true},
        {PHASE_REASONING, "a#b]c#d", "ab", "c", {"<|im_start|>"}, .stopped = true},
        {PHASE_ANSWER, "a\n@b", "", "a", {"\n<tool"}, .stopped = true},
        {PHASE_ANSWER, "a\xc3", "", "a", {BAD}, .stopped = true},
        {PHASE_REASONING, "a.\nb\n]\n\nc\nd.", "a.\nb", "c", {".", "\n"}, .stopped = true},
        {PHASE_REASONING, "E]ND", "E", "ND", {"END"}, .stopped = false},
        {PHASE_UNDECIDED, "\n\na", "", "", {"\n\n"}, .stopped = true},
    };
    check_all(CASES, COUNT_OF(CASES));
}

static void test_only_what_could_match_is_held_back(UNUSED void **state) {
    static const char *const STEPS[][2] = {
        {"x", "x"}, {"ab", "x"}, {"a", "x"}, {"b", "xab"}, {"\n", "xabab\n"}, {"\xc3", "xabab\n"}, {"\xa9", "xabab\né"},
    };
    Reading reading;
    begin(&reading, &(Case){.phase = PHASE_UNDECIDED, .stops = {"abac"}});
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        assert_true(take(&reading, STEPS[i][0]));
        assert_string_equal(buffer_string(&reading.answer), STEPS[i][1]);
    }
    assert_false(take(&reading, "abac"));
    end(&reading);
}

static void fill_randomly(char *text, int length, uint64_t *seed) {
    for (int i = 0; i < length; i++)
        text[i] = (char)('a' + random_below(seed, 2));
    text[length] = '\0';
}

static void test_stop_strings_against_strstr(UNUSED void **state) {
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        char script[32], answer[32], stops[3][10];
        fill_randomly(script, 31, &seed);
        Case test = {.phase = PHASE_ANSWER, .script = script, .reasoning = "", .answer = answer};
        size_t start = strlen(script), stop_end = SIZE_MAX;
        for (int i = 0; i < 3; i++) {
            fill_randomly(stops[i], 3 + random_below(&seed, 7), &seed);
            test.stops[i] = stops[i];
            const char *found = strstr(script, stops[i]);
            if (!found)
                continue;
            const size_t at = (size_t)(found - script), until = at + strlen(stops[i]);
            if (until < stop_end || (until == stop_end && at < start))
                start = at, stop_end = until;
            test.stopped = true;
        }
        memcpy(answer, script, start);
        answer[start] = '\0';
        check_cut(&test, random_next(&seed));
    }
}

// Searching or moving the held text at each token would take hours.
static void test_a_long_near_match(UNUSED void **state) {
    enum { LENGTH = 1 << 19 };
    Buffer stop = {0};
    memset(buffer_extend(&stop, LENGTH), 'a', LENGTH);
    buffer_append_string(&stop, "b");
    Reading reading;
    begin(&reading, &(Case){.phase = PHASE_ANSWER, .stops = {stop.data}});
    for (int i = 0; i < 2 * LENGTH; i++)
        assert_true(take(&reading, "a"));
    assert_false(take(&reading, "b"));
    assert_int_equal(reading.answer.length, LENGTH);
    end(&reading);
    buffer_free(&stop);
}

static void test_bad_stop_strings(UNUSED void **state) {
    const Slice stops[MAX_STOP_STRINGS + 1] = {slice_of("a"), slice_of("\xa9")};
    ReplyParser parser;
    Error err;
    assert_false(reply_parser_init(&parser, &(ReplyOptions){.stops = stops, .stop_count = 2}, &(ReplyStart){0},
                                   (CallCheck){0}, &err));
    assert_int_equal(err.code, ERROR_INVALID);
    reply_parser_free(&parser);
    const ReplyOptions too_many = {.stops = stops, .stop_count = COUNT_OF(stops)};
    assert_false(reply_parser_init(&parser, &too_many, &(ReplyStart){0}, (CallCheck){0}, &err));
    assert_int_equal(err.code, ERROR_LIMIT);
    reply_parser_free(&parser);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_characters),
        cmocka_unit_test(test_reasoning),
        cmocka_unit_test(test_markers_are_a_table),
        cmocka_unit_test(test_stop_strings),
        cmocka_unit_test(test_only_what_could_match_is_held_back),
        cmocka_unit_test(test_stop_strings_against_strstr),
        cmocka_unit_test(test_a_long_near_match),
        cmocka_unit_test(test_bad_stop_strings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
