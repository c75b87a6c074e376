// Text to calls, with each text cut in two at every place, and into single characters.
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "chat/call_reader.h"
#include "check.h"

#define OPEN(name) "<tool_call>\n<function=" name ">\n"
#define VALUE(key, text) "<parameter=" key ">\n" text "\n</parameter>\n"
#define CLOSE "</function>\n</tool_call>"
#define ONE(key, text) OPEN("f") VALUE(key, text) CLOSE
#define JSON(text) "<tool_call>\n" text "\n</tool_call>"

// In `read`, a call is [NAME] and then its arguments, and text that follows a call starts with '|'.
typedef struct {
    const char *text, *read;
} Case;

static const char TOOL[] =
    "{\"function\": {\"name\": \"f\", \"parameters\": {\"allOf\": [{\"$ref\": \"#/$defs/all\"}], \"$defs\": {"
    "\"loop\": {\"anyOf\": [{\"$ref\": \"#/$defs/loop\"}, {\"$ref\": \"#/$defs/loop\"}]}, \"count\": {\"type\": "
    "\"integer\"}, \"all\": {\"properties\": {\"s\": {\"type\": \"string\"}, \"t\": {\"enum\": [\"1\", \"true\"]},"
    "\"n\": {\"$ref\": \"#/$defs/count\"}, \"b\": {\"type\": \"boolean\"}, \"list\": {\"type\": \"array\"},"
    "\"maybe\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]}, \"loop\": {\"$ref\": \"#/$defs/loop\"},"
    "\"either\": {\"type\": [\"string\", \"number\"]}}}}}}}";

static Toolset tools;

typedef struct {
    Buffer read;
    PieceKind last;
} Record;

static void record_piece(void *user, PieceKind kind, Slice piece) {
    Record *record = user;
    assert_true(piece.length > 0);
    assert_int_equal(utf8_valid_length(piece.data, piece.length), piece.length);
    assert_true(kind != PIECE_ARGUMENTS || record->last != PIECE_TEXT);
    buffer_append_string(&record->read, kind == PIECE_NAME                           ? "["
                                        : kind == PIECE_TEXT && record->last != kind ? "|"
                                                                                     : "");
    buffer_append(&record->read, piece.data, piece.length);
    buffer_append_string(&record->read, kind == PIECE_NAME ? "]" : "");
    record->last = kind;
}

// The first piece has about `first` bytes, and each other about `step`.
static Buffer read_in_pieces(CallReading reading, const char *text, size_t first, size_t step, bool was_cut) {
    Record record = {0};
    reading.tools = &tools;
    reading.give = record_piece;
    reading.user = &record;
    CallReader reader = {.reading = reading};
    const size_t length = strlen(text);
    for (size_t start = 0, end = first; start < length; start = end, end = MIN(length, end + step)) {
        while ((text[end] & 0xc0) == 0x80)
            end++;
        call_reader_feed(&reader, (Slice){text + start, end - start});
    }
    call_reader_finish(&reader, was_cut);
    assert_false(call_reader_failed(&reader));
    call_reader_free(&reader);
    return record.read;
}

static void check_all(CallReading reading, bool was_cut, const Case *cases, size_t count) {
    for (const Case *test = cases; test < cases + count; test++)
        for (size_t first = 0; first <= strlen(test->text); first++) {
            Buffer read = read_in_pieces(reading, test->text, first, first ? SIZE_MAX / 2 : 1, was_cut);
            assert_string_equal(buffer_string(&read), test->read);
            buffer_free(&read);
        }
}

static void test_tagged_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {"Hi é \n\n" ONE("s", "中") "\n" OPEN("g") CLOSE "\n", "Hi é[f]{\"s\":\"中\"}[g]{}"},
        {ONE("s", "\n\t\"a\\\"\r\n\n"), "[f]{\"s\":\"\\n\\t\\\"a\\\\\\\"\\r\\n\\n\"}"},
        {ONE("s", "1</parameter><parameter=b2>2"), "[f]{\"s\":\"1</parameter><parameter=b2>2\"}"},
        {ONE("s", "a\n" CLOSE "\nb"), "[f]{\"s\":\"a\\n</function>\\n</tool_call>\\nb\"}"},
        {ONE("s", ""), "[f]{\"s\":\"\"}"},
        {ONE("s", "a\n</parameter> b</function>\n<parameter=s>"),
         "[f]{\"s\":\"a\\n</parameter> b</function>\\n<parameter=s>\"}"},
        {ONE("s", "<tool_call>\n</tool_call> x"), "[f]{\"s\":\"<tool_call>\\n</tool_call> x\"}"},
        {ONE("s", "a") "\nDone.", "[f]{\"s\":\"a\"}|Done."},
        {"So " ONE("s", "a") "\nDone. ", "So[f]{\"s\":\"a\"}|\nDone. "},
        {" a < b <tool_call> c <function=g> <<tool ", " a < b <tool_call> c <function=g> <<tool "},
    };
    check_all((CallReading){.format = CALLS_TAGGED}, false, CASES, COUNT_OF(CASES));
}

static void test_slips_in_tagged_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {"<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</parameter></function></tool_call>",
         "[f]{\"s\":\"a\",\"n\":1}"},
        {OPEN("f") "<parameter=s>\na\n<parameter=n>\n1\n" CLOSE, "[f]{\"s\":\"a\",\"n\":1}"},
        {OPEN("f") VALUE("s", "a") "</tool_call>", "[f]{\"s\":\"a\"}"},
        {OPEN("f") "<parameter=s>\na\n</tool_call>\n" ONE("n", "1"), "[f]{\"s\":\"a\"}[f]{\"n\":1}"},
        {OPEN("f") "<parameter=s>\na\n", "[f]{\"s\":\"a\"}"},
        {OPEN("f") "<parameter=n>\n1\n</parameter>", "[f]{\"n\":1}"},
        {OPEN("f"), "[f]{}"},
        {OPEN("f") "Hm", "[f]{}|Hm"},
        {"<function=f>\n" VALUE("s", "a") CLOSE, "[f]{\"s\":\"a\"}"},
        {OPEN("f") "{\"n\": 1}\n" CLOSE, "[f]{\"n\": 1}"},
        {JSON("{\"name\": \"f\", \"arguments\": {}}"), "[f]{}"},
    };
    check_all((CallReading){.format = CALLS_TAGGED}, false, CASES, COUNT_OF(CASES));
}

static void test_the_schema_gives_values_their_types(UNUSED void **state) {
#define TYPED(key, text, json) {ONE(key, text), "[f]{\"" key "\":" json "}"}
    static const Case CASES[] = {
        TYPED("s", "12", "\"12\""),
        TYPED("s", "{}", "\"{}\""),
        TYPED("t", "true", "\"true\""),
        TYPED("n", " -1.50e+3 ", "-1.50e+3"),
        TYPED("n", "007", "\"007\""),
        TYPED("n", "1.", "\"1.\""),
        TYPED("n", "NaN", "\"NaN\""),
        TYPED("n", "", "\"\""),
        TYPED("n", "None", "null"),
        TYPED("n", "123456789012345678901234567890", "123456789012345678901234567890"),
        TYPED("b", "False", "false"),
        TYPED("b", "yes", "\"yes\""),
        TYPED("list", "[1.0, \"a\nb\"]", "[1.0, \"a\\nb\"]"),
        TYPED("list", "[NaN, 1.]", "\"[NaN, 1.]\""),
        TYPED("list", "['a']", "\"['a']\""),
        TYPED("list", "[99999999999999999999]", "[99999999999999999999]"),
        TYPED("list", "[] x", "\"[] x\""),
        TYPED("list", "[1,", "\"[1,\""),
        TYPED("maybe", "null", "null"),
        TYPED("maybe", "1", "\"1\""),
        TYPED("either", "1", "1"),
        TYPED("either", "true", "\"true\""),
        TYPED("loop", "1", "1"),
        TYPED("unknown", "{\"a\": 1}", "{\"a\": 1}"),
        TYPED("unknown", "a", "\"a\""),
    };
    check_all((CallReading){.format = CALLS_TAGGED}, false, CASES, COUNT_OF(CASES));
}

static void test_a_checked_value_ends_only_as_the_grammar_says(UNUSED void **state) {
    static const Case CASES[] = {
        {ONE("s", "a\n" CLOSE "\n<parameter=n>"), "[f]{\"s\":\"a\\n</function>\\n</tool_call>\\n<parameter=n>\"}"},
        {ONE("maybe", "None"), "[f]{\"maybe\":\"None\"}"},
        {ONE(" a<\\", "b"), "[f]{\" a<\\\\\":\"b\"}"},
        {"<function=f>", "<function=f>"},
    };
    static const Case FREE_TEXT = {"{\"parameters\": {}, \"name\": \"f\"}", "{\"parameters\": {}, \"name\": \"f\"}"};
    check_all((CallReading){.format = CALLS_BARE, .is_checked = true}, false, &FREE_TEXT, 1);
    check_all((CallReading){.format = CALLS_TAGGED, .is_checked = true}, false, CASES, COUNT_OF(CASES));
}

static void test_json_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {"Hi\n" JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"}<é\\\"\", \"n\": 1.0}}") "\n" JSON(
             "{\"name\":\"g\",\"arguments\":{},\"id\":1}"),
         "Hi[f]{\"s\": \"}<é\\\"\", \"n\": 1.0}[g]{}"},
        {JSON("{\"arguments\": {\"n\": 1.0}, \"name\": \"f\"}"), "[f]{\"n\":1.0}"},
        {JSON("{\"name\": \"f\", \"arguments\": \"{\\\"n\\\": 1}\"}"), "[f]{\"n\":1}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"\\users\\u00e9\\u1\"}}"),
         "[f]{\"s\": \"\\\\users\\u00e9\\\\u1\"}"},
        {JSON("{\"name\": \"f\"}"), "[f]{}"},
        {JSON("{\"arguments\": {\"n\": [NaN, -Infinity, 1., 2.e1, 1e999, 0.10]}, \"name\": \"f\"}"),
         "[f]{\"n\":[null,null,1.0,20.0,1e999,0.10]}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"a\n\\d\"}}"), "[f]{\"s\": \"a\\n\\\\d\"}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"list\": [1"), "[f]{\"list\": [1\n]}"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a", "[f]{\"s\": \"a\"}"},
        {JSON("{\"a\": 1}"), JSON("{\"a\": 1}")},
        {JSON("{nonsense"), JSON("{nonsense")},
    };
    check_all((CallReading){.format = CALLS_JSON}, false, CASES, COUNT_OF(CASES));
}

static void test_bare_calls(UNUSED void **state) {
#define BARE "{\"name\": \"f\", \"parameters\": {\"n\": 1}}"
    static const Case CASES[] = {
        {"\n" BARE "; " BARE, "[f]{\"n\": 1}[f]{\"n\": 1}"},
        {"{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}}", "[f]{}"},
        {"Like " BARE, "Like " BARE},
        {"{\"name\": \"g\", \"parameters\": {}}", "{\"name\": \"g\", \"parameters\": {}}"},
        {" {\"name\": \"f\"} ", " {\"name\": \"f\"} "},
    };
    check_all((CallReading){.format = CALLS_BARE}, false, CASES, COUNT_OF(CASES));
}

static void test_a_cut_closes_nothing(UNUSED void **state) {
    static const Case CASES[] = {
        {OPEN("f") "<parameter=s>\nab\n</par", "[f]{\"s\":\"ab"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1", "[f]{\"n\": 1"},
        {OPEN("f") "</function>\n</tool_", "[f]{}"},
        {"a <tool_call>\n<function=f", "a <tool_call>\n<function=f"},
        {"<tool_call>{\"arguments\": {}, \"name\": \"f\"", "<tool_call>{\"arguments\": {}, \"name\": \"f\""},
    };
    check_all((CallReading){.format = CALLS_TAGGED}, true, CASES, COUNT_OF(CASES));
}

static void test_any_jumble_reads_the_same_however_it_is_cut(UNUSED void **state) {
    static const char *const WORDS[] = {
        "<tool_call>",
        "</tool_call>",
        "<function=f>",
        "</function>",
        "<parameter=s>",
        "<parameter=n>",
        "</parameter>",
        "\n",
        "\n",
        " ",
        "é",
        "1",
        "<",
        "{",
        "}",
        "\"",
        "\\",
        "{\"name\":\"f\",",
        "\"arguments\":{",
        "\"parameters\":{",
    };
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        Buffer text = {0};
        for (int i = 0; i < 14; i++)
            buffer_append_string(&text, WORDS[random_below(&seed, COUNT_OF(WORDS))]);
        const CallReading reading = {.format = (CallFormat)(round % 3)};
        Buffer whole = read_in_pieces(reading, buffer_string(&text), text.length, 1, round % 5 == 0);
        Buffer cut = read_in_pieces(reading, buffer_string(&text), 0, 1 + round % 4, round % 5 == 0);
        assert_string_equal(buffer_string(&whole), buffer_string(&cut));
        buffer_free(&text);
        buffer_free(&whole);
        buffer_free(&cut);
    }
}

// Looking through all that is held at each character would take minutes.
static void test_a_long_run_of_white_space(UNUSED void **state) {
    enum { LENGTH = 1 << 17 };
    Buffer text = {0};
    buffer_append_string(&text, OPEN("f") "<parameter=maybe>\n</parameter>");
    memset(buffer_extend(&text, LENGTH), ' ', LENGTH);
    buffer_append_string(&text, "x");
    Buffer read = read_in_pieces((CallReading){.format = CALLS_TAGGED}, text.data, 0, 1, false);
    assert_int_equal(read.length, strlen("[f]{\"maybe\":\"</parameter>x\"}") + LENGTH);
    buffer_free(&text);
    buffer_free(&read);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tagged_calls),
        cmocka_unit_test(test_slips_in_tagged_calls),
        cmocka_unit_test(test_the_schema_gives_values_their_types),
        cmocka_unit_test(test_a_checked_value_ends_only_as_the_grammar_says),
        cmocka_unit_test(test_json_calls),
        cmocka_unit_test(test_bare_calls),
        cmocka_unit_test(test_a_cut_closes_nothing),
        cmocka_unit_test(test_any_jumble_reads_the_same_however_it_is_cut),
        cmocka_unit_test(test_a_long_run_of_white_space),
    };
    if (!toolset_add(&tools, &(Tool){.definition = json_tokener_parse(TOOL)}))
        return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    toolset_free(&tools);
    return failures;
}
