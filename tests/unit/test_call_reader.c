// Text to calls, with each text cut in two at every place, and into single characters.
#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "chat/output/call_reader.h"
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
    "\"rows\": {\"type\": \"array\", \"items\": {\"properties\": {\"n\": {\"type\": \"integer\"}}}},"
    "\"map\": {\"type\": \"object\"}, \"either\": {\"type\": [\"string\", \"number\"]}}}}}}}";

static Toolset tools;

typedef struct {
    Buffer read;
    PieceKind last;
} Recording;

static void record_piece(void *user, PieceKind kind, Slice piece) {
    Recording *record = user;
    assert_true(piece.length > 0);
    const size_t valid = utf8_valid_length(piece.data, piece.length);
    assert_true(valid == piece.length || (kind == PIECE_TEXT && piece.data[valid] == CONTROL_MARK));
    assert_true(kind != PIECE_ARGUMENTS || record->last != PIECE_TEXT);
    buffer_append_string(&record->read, kind == PIECE_NAME                           ? "["
                                        : kind == PIECE_TEXT && record->last != kind ? "|"
                                                                                     : "");
    buffer_append(&record->read, piece.data, piece.length);
    buffer_append_string(&record->read, kind == PIECE_NAME ? "]" : "");
    record->last = kind;
}

static bool allows_all_but_g(UNUSED void *user, Slice calls) {
    return !memmem(calls.data, calls.length, "=g>", 3);
}

// The first piece has about `first` bytes, and each other about `step`.
static Buffer read_in_pieces(CallSyntax syntax, const char *text, size_t first, size_t step, bool was_cut) {
    Recording record = {0};
    syntax.tools = &tools;
    CallReader reader;
    call_reader_init(&reader,
                     (CallReading){syntax, {.allows = allows_all_but_g}, true, .give = record_piece, .user = &record});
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

static void check_all(CallSyntax syntax, bool was_cut, const Case *cases, size_t count) {
    for (const Case *test = cases; test < cases + count; test++)
        for (size_t first = 0; first <= strlen(test->text); first++) {
            Buffer read = read_in_pieces(syntax, test->text, first, first ? SIZE_MAX / 2 : 1, was_cut);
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
    check_all((CallSyntax){.format = &QWEN_XML}, false, CASES, COUNT_OF(CASES));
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
        {OPEN("\"f\"") VALUE("\"s\"", "1") VALUE("'n'", "1") VALUE("b\"", "true") CLOSE,
         "[f]{\"s\":\"1\",\"n\":1,\"b\":true}"},
        {"<function name=\"f\">\n<parameter name=\"s\">\n1\n</parameter>\n<parameter name = 'n'>\n1\n<parameter = "
         "b>true" CLOSE,
         "[f]{\"s\":\"1\",\"n\":1,\"b\":true}"},
        {OPEN("f") VALUE("`s`", "1") "<parameter n>\n1\n</parameter>\n<parameter \"b\"\">\ntrue\n</parameter>\n" CLOSE,
         "[f]{\"s\":\"1\",\"n\":1,\"b\":true}"},
        {OPEN("f") "Hm", "[f]{}|Hm"},
        {"<function=f>\n" VALUE("s", "a") CLOSE, "[f]{\"s\":\"a\"}"},
        {OPEN("f") "{\"n\": 1}\n" CLOSE, "[f]{\"n\": 1}"},
        {JSON("{\"name\": \"f\", \"arguments\": {}}"), "[f]{}"},
    };
    check_all((CallSyntax){.format = &QWEN_XML}, false, CASES, COUNT_OF(CASES));
}

static void test_the_schema_gives_values_their_types(UNUSED void **state) {
#define TYPED(key, text, json) {ONE(key, text), "[f]{\"" key "\":" json "}"}
    static const Case CASES[] = {
        TYPED("s", "12", "\"12\""),
        TYPED("s", "{}", "\"{}\""),
        TYPED("t", "true", "\"true\""),
        TYPED("n", " -1.50e+3 ", "-1.50e+3"),
        TYPED("n", "007", "\"007\""),
        TYPED("n", "1.", "1.0"),
        TYPED("n", "+5", "5"),
        TYPED("n", "-.5", "-0.5"),
        TYPED("n", "'5'", "5"),
        TYPED("n", "1,000", "\"1,000\""),
        TYPED("n", "5 cats", "\"5 cats\""),
        TYPED("n", "NaN", "\"NaN\""),
        TYPED("n", "", "\"\""),
        TYPED("n", "None", "null"),
        TYPED("n", "123456789012345678901234567890", "123456789012345678901234567890"),
        TYPED("b", "False", "false"),
        TYPED("b", "yes", "true"),
        TYPED("b", "\"FALSE\"", "false"),
        TYPED("b", "maybe", "\"maybe\""),
        TYPED("list", "[1.0, \"a\nb\"]", "[1.0, \"a\\nb\"]"),
        TYPED("list", "[NaN, 1.]", "\"[NaN, 1.]\""),
        TYPED("list", "['a', \"it's\", '\\'\"\\x41\\n<']", "[\"a\", \"it's\", \"'\\\"\\u0041\\n<\"]"),
        TYPED("list", "(True, (None,), {k: 'True'},)", "[true, [null], {\"k\": \"True\"}]"),
        TYPED("list", "\"[\\\"a\\\"]\"", "[\"a\"]"),
        TYPED("list", "```json\n[1]\n```", "[1]"),
        TYPED("list", "[{\"a\": 1}, {\"a\": 2]", "[{\"a\": 1}, {\"a\": 2}]"),
        TYPED("list", "[{\"a\": 1, {\"a\": [2}]", "[{\"a\": 1}, {\"a\": [2]}]"),
        TYPED("list", "[{\"a\": 1], {}{}]]", "[{\"a\": 1}, {},{}]"),
        TYPED("list", "[1, [2", "[1, [2]]"),
        TYPED("list", "[\"a", "\"[\\\"a\""),
        TYPED("list", "['it's']", "\"['it's']\""),
        TYPED("list", "[red]", "\"[red]\""),
        TYPED("list", "red", "\"red\""),
        TYPED("map", "{\"a\": {\"b\": [1]], \"c\": 2}}", "\"{\\\"a\\\": {\\\"b\\\": [1]], \\\"c\\\": 2}}\""),
        TYPED("rows", "[{'n': '1', 'm': '2'}]", "[{\"n\": 1, \"m\": \"2\"}]"),
        TYPED("s", "['a']", "\"['a']\""),
        TYPED("unknown", "['a']", "\"['a']\""),
        TYPED("unknown", "[1,]", "\"[1,]\""),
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
    check_all((CallSyntax){.format = &QWEN_XML}, false, CASES, COUNT_OF(CASES));
}

static void test_a_checked_value_ends_only_as_the_grammar_says(UNUSED void **state) {
    static const Case CASES[] = {
        {ONE("s", "a\n" CLOSE "\n<parameter=n>"), "[f]{\"s\":\"a\\n</function>\\n</tool_call>\\n<parameter=n>\"}"},
        {ONE("maybe", "None"), "[f]{\"maybe\":\"None\"}"},
        {ONE(" a<\\", "b"), "[f]{\" a<\\\\\":\"b\"}"},
        {"<function=f>", "<function=f>"},
    };
    static const Case FREE_TEXT = {"{\"parameters\": {}, \"name\": \"f\"}", "{\"parameters\": {}, \"name\": \"f\"}"};
    check_all((CallSyntax){.format = &LLAMA3, .is_checked = true}, false, &FREE_TEXT, 1);
    check_all((CallSyntax){.format = &QWEN_XML, .is_checked = true}, false, CASES, COUNT_OF(CASES));
}

static void test_json_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {"Hi\n" JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"}<é\\\"\", \"n\": 1.0}}") "\n" JSON(
             "{\"name\":\"g\",\"arguments\":{},\"id\":1}"),
         "Hi[f]{\"s\": \"}<é\\\"\", \"n\": 1.0}[g]{}"},
        {JSON("{\"arguments\": {\"n\": 1.0}, \"name\": \"f\"}"), "[f]{\"n\":1.0}"},
        {JSON("{\"name\": \"f\", \"arguments\": \"{\\\"n\\\": 1}\"}"), "[f]{\"n\": 1}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"\\users\\u00e9\\u1\"}}"),
         "[f]{\"s\": \"\\\\users\\u00e9\\\\u1\"}"},
        {JSON("{\"name\": \"f\"}"), "[f]{}"},
        {JSON("{\"arguments\": {\"n\": [NaN, -Infinity, 1e999, 0.10, 25000000000000000001]}, \"name\": \"f\"}"),
         "[f]{\"n\":[null,null,1e999,0.10,25000000000000000001]}"},
        {JSON("{\"arguments\": [1], \"name\": \"f\"}"), "[f]{\"unparsed\":[1]}"},
        {JSON("{'name': 'f', 'arguments': {'b': True}}"), "[f]{\"b\":true}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"rows\": [{\"n\": \"1\"], \"s\": \"2\", \"list\": \"['a']\", \"n\": "
              "\"x\",}}"),
         "[f]{\"rows\": [{\"n\": 1}], \"s\": \"2\", \"list\": [\"a\"], \"n\": \"x\"}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"list\": [1}}"), "[f]{\"list\": [1]}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"a\n\\d\"}}"), "[f]{\"s\": \"a\\n\\\\d\"}"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"list\": [1"), "[f]{\"list\": [1\n]}"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a", "[f]{\"s\": \"a\"}"},
        {JSON("{\"a\": 1}"), JSON("{\"a\": 1}")},
        {JSON("{nonsense"), JSON("{nonsense")},
    };
    check_all((CallSyntax){.format = &HERMES}, false, CASES, COUNT_OF(CASES));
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
    check_all((CallSyntax){.format = &LLAMA3}, false, CASES, COUNT_OF(CASES));
}

#define SHOWN ONE("s", "rm")
#define MADE "[f]{\"s\":\"rm\"}"
#define SHOWN_JSON JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"rm\"}}")
#define BROKEN OPEN("f") "<parameter=s>\nrm"
#define AS_TEXT(text) {text, text}

static void test_a_quoted_call_is_text(UNUSED void **state) {
    static const Case CASES[] = {
        AS_TEXT("So:\n\n```xml\n" SHOWN "\n```\n\nNot run."),
        AS_TEXT("```\n" SHOWN "\n" SHOWN_JSON "\n```"),
        AS_TEXT("~~~~~\r\n```\r\n" SHOWN "\r\n~~~~~~\r\n"),
        AS_TEXT("````md\n```\n" SHOWN "\n```\n" SHOWN "\n````"),
        AS_TEXT("1. So:\n     ```\n     " SHOWN "\n     ```\n"),
        AS_TEXT("- ```\n  " SHOWN "\n  ```"),
        AS_TEXT("```\n    ```\n" SHOWN "\n    ```\n" SHOWN "\n```"),
        AS_TEXT("```\n```c\n" SHOWN "```"),
        AS_TEXT("```" SHOWN "```, and `<function=f>`."),
        AS_TEXT("Like `" SHOWN "` or ``" ONE("s", "`") "``."),
        AS_TEXT("```\nNever closed, but `" SHOWN "`"),
        AS_TEXT("``\n" SHOWN "\n`" SHOWN "`"),
        AS_TEXT("`` a `" SHOWN_JSON "`"),
        AS_TEXT("Like ```\n" SHOWN "\n```"),
        AS_TEXT("```\n" ONE("s", "```\na\n```") "\n```"),
        AS_TEXT("```\n" BROKEN "\n```\nNot run."),
        AS_TEXT("```\n" BROKEN "\n</function>\n</tool_call>\n```"),
        AS_TEXT("```\n<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"rm\n```"),
        AS_TEXT("Start with `<tool_call>{`, é."),
        AS_TEXT("It`s written (`" SHOWN "`), or `" SHOWN "`."),
        AS_TEXT("Like this: ```xml\nA\n\n" SHOWN "\n\n" SHOWN "\n```"),
        AS_TEXT("> <tool_call><function=f></function></tool_call>"),
        AS_TEXT("1. > <tool_call><function=f></function></tool_call>"),
        AS_TEXT("```\nNever closed.\n> <tool_call><function=f></function></tool_call>"),
        AS_TEXT("It`s **`" SHOWN "`**"),
        AS_TEXT("```markdown\n# Use\n```\n" SHOWN "\n```\nOr:\n\n" SHOWN "\n```"),
        AS_TEXT("```md\n```sh\nls\n```\n\n" SHOWN "\n```"),
        AS_TEXT("1. So:\n\n       " SHOWN),
        AS_TEXT("<pre><code class=\"xml\">\n" SHOWN "\n\n" SHOWN_JSON "</code></pre> or <code>" SHOWN "</code>"),
        AS_TEXT("I would write \"" SHOWN_JSON "\" or “" SHOWN "”. <!-- " SHOWN " -->"),
        AS_TEXT("1. So.\n\n2024 had:\n\n    " SHOWN),
        AS_TEXT("So:\n\n    - a\n\n      " SHOWN),
        AS_TEXT("So:\n\n    <tool_call>\n    <function=f>\n    </function>\n    </tool_call>\n"),
    };
    check_all((CallSyntax){.format = &QWEN_XML}, false, CASES, COUNT_OF(CASES));
    check_all((CallSyntax){.format = &HERMES, .is_checked = true}, false, CASES, COUNT_OF(CASES));
}

static void test_a_call_beside_quotes_is_a_call(UNUSED void **state) {
    static const Case CASES[] = {
        {"```\n" SHOWN "\n```\n\n" SHOWN, "```\n" SHOWN "\n```" MADE},
        {"`a` ``b`c`` \\` ~~~ " SHOWN, "`a` ``b`c`` \\` ~~~" MADE},
        {"```c\nint a;\n" SHOWN "\n" SHOWN, "```c\nint a;" MADE MADE},
        {"````\n" SHOWN "\n```", "````" MADE "|\n```"},
        {"```\n" SHOWN "\n~~~", "```" MADE "|\n~~~"},
        {"```\n" ONE("s", "```\na\n```"), "```[f]{\"s\":\"```\\na\\n```\"}"},
        {ONE("s", "```") "\n" SHOWN "\n```", "[f]{\"s\":\"```\"}" MADE "|```"},
        {"It`s\n" ONE("s", "`\n\n`"), "It`s[f]{\"s\":\"`\\n\\n`\"}"},
        {"It`s\n" SHOWN "\n\n`a`", "It`s" MADE "|\n\n`a`"},
        {"It`s\n\n" SHOWN " `", "It`s" MADE "| `"},
        {"```\n" BROKEN "\n```\n\n" SHOWN, "```\n" BROKEN "\n```\n" MADE},
        {"> a\n" SHOWN, "> a" MADE},
        {"    " SHOWN, MADE},
        {"-> " SHOWN, "->" MADE},
        {"```markdown\na\n```\n" ONE("s", "```"), "```markdown\na\n```[f]{\"s\":\"```\"}"},
        {"A <code> tag.\n" ONE("s", "</code>"), "A <code> tag.[f]{\"s\":\"</code>\"}"},
        {"`<pre>` \"<a>\"" SHOWN "</pre>", "`<pre>` \"<a>\"" MADE "|</pre>"},
        {"```\n" ONE("s", "```\n`<tool_call>`"), "```[f]{\"s\":\"```\\n`<tool_call>`\"}"},
        {"1. Look.\n\n    " SHOWN, "1. Look." MADE},
        {"- a\n    - b\n\n      Now. " SHOWN, "- a\n    - b\n\n      Now." MADE},
        {"1. a\n   ```\nb\n   ```\n\n\t" SHOWN, "1. a\n   ```\nb\n   ```" MADE},
        {"It`s\n" SHOWN "\nnot `" SHOWN "`", "It`s" MADE "|\nnot `" SHOWN "`"},
        {"A ` b\n" SHOWN "\nThen `ls`.", "A ` b" MADE "|\nThen `ls`."},
        {"A ``` opens it.\n\n" SHOWN "\n```\na\n```", "A ``` opens it." MADE "|\n```\na\n```"},
    };
    static const Case REFUSED = AS_TEXT("```\n" SHOWN "\n" OPEN("g") CLOSE), CUT = AS_TEXT("```\n" SHOWN "\n``");
    check_all((CallSyntax){.format = &QWEN_XML}, false, CASES, COUNT_OF(CASES));
    check_all((CallSyntax){.format = &QWEN_XML, .is_checked = true}, false, &REFUSED, 1);
    check_all((CallSyntax){.format = &QWEN_XML}, true, &CUT, 1);
}

#define UNTAGGED "{\"name\":\"f\",\"arguments\":{\"n\":1}}"

static void test_an_answer_of_only_untagged_calls(UNUSED void **state) {
    static const Case CALLS[] = {
        {"```json\n" UNTAGGED "\n```\n", "[f]{\"n\":1}"},
        {"```tool-call\n" UNTAGGED "\n```", "[f]{\"n\":1}"},
        {"\n~~~~\n" UNTAGGED "\n" UNTAGGED, "[f]{\"n\":1}[f]{\"n\":1}"},
        {"```{\"arguments\": \"{'n': '1'}\", \"name\": \"f\"}```", "[f]{\"n\": 1}"},
    };
    static const Case OTHERS[] = {
        {" " UNTAGGED "\n", "[f]{\"n\":1}"},
        {"{\"name\":\"f\",\"arguments\":{\"n\":1}", "[f]{\"n\":1}"},
        {UNTAGGED "\n</tool_call>", "[f]{\"n\":1}"},
        AS_TEXT(UNTAGGED " would do it."),
        AS_TEXT("So: " UNTAGGED),
        AS_TEXT("`" UNTAGGED "`"),
        AS_TEXT("```\n" UNTAGGED "\n```\nNot run."),
        AS_TEXT("```\n" UNTAGGED "\n```\n```\n" UNTAGGED "\n```"),
        AS_TEXT("{\"name\":\"g\",\"arguments\":{}}"),
        AS_TEXT("{\"name\":\"f\",\"parameters\":{},\"description\":\"\"}"),
        AS_TEXT("{\"name\":\"f\",\"arguments\":{\"s\":\"a"),
        AS_TEXT("```\n```"),
    };
    static const Case TEXT = AS_TEXT(UNTAGGED);
    check_all((CallSyntax){.format = &HERMES}, false, CALLS, COUNT_OF(CALLS));
    check_all((CallSyntax){.format = &LLAMA3}, false, CALLS, COUNT_OF(CALLS));
    check_all((CallSyntax){.format = &HERMES}, false, OTHERS, COUNT_OF(OTHERS));
    check_all((CallSyntax){.format = &HERMES}, true, &TEXT, 1);
    check_all((CallSyntax){.format = &HERMES, .only_at_start = true}, false, &TEXT, 1);
    check_all((CallSyntax){.format = &QWEN_XML}, false, &TEXT, 1);
}

#define CALLS CONTROL("[TOOL_CALLS]")
#define ARGS CONTROL("[ARGS]")
#define NAMED(name, arguments) CALLS name ARGS arguments
#define LISTED(name, arguments) "{\"name\": \"" name "\", \"arguments\": " arguments ", \"id\": \"a1B2c3D4e\"}"

static void test_mistral_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {"Hi é" NAMED("f", "{\"s\": \"}[中\"}") NAMED("g", "{}"), "Hi é[f]{\"s\": \"}[中\"}[g]{}"},
        {CALLS "f" CONTROL("[CALL_ID]") "a1B2c3D4e" ARGS "{\"n\": 1}", "[f]{\"n\": 1}"},
        {NAMED(" f ", " {'n': '1',}") "Done", "[f]{\"n\": 1}|Done"},
        {NAMED("f", "{\"list\": [1") NAMED("f", "{}"), "[f]{\"list\": [1]}[f]{}"},
        {NAMED("f", "{\"s\": \"" NAMED("g", "") "\"}"), "[f]{\"s\": \"[TOOL_CALLS]g[ARGS]\"}"},
        {NAMED("f", "") NAMED("g", ""), "[f]{}[g]{}"},
        {CALLS "f{\"n\": 1}", "[f]{\"n\": 1}"},
        AS_TEXT(CALLS "g{}"),
        AS_TEXT("It writes [TOOL_CALLS]f[ARGS]{} for that."),
        // No newline comes before a call, so it may follow the end of a quote on that quote's line.
        {"```\na\n```" NAMED("f", "{}") "\n```", "```\na\n```[f]{}|\n```"},
        {"> a" NAMED("f", "{}"), "> a[f]{}"},
        {"So:\n\n    a" NAMED("f", "{}"), "So:\n\n    a[f]{}"},
        AS_TEXT("```\n" NAMED("f", "{}") "\n```"),
        AS_TEXT("Like `" NAMED("f", "{}") "`."),
        AS_TEXT("Like \"" NAMED("f", "{\"s\": \"a\"}") "\"."),
        AS_TEXT("> " NAMED("f", "{}")),
    };
    static const Case SPELLED = {"So[TOOL_CALLS]f[CALL_ID]a[ARGS]{}[TOOL_CALLS]g[ARGS]{}", "So[f]{}[g]{}"};
    static const Case CUT[] = {
        {NAMED("f", "{\"s\": \"a"), "[f]{\"s\": \"a"}, {NAMED("f", ""), "[f]"}, AS_TEXT(CALLS "f")};
    check_all((CallSyntax){.format = &MISTRAL_WITH_IDS, .marks_tokens = true}, false, CASES, COUNT_OF(CASES));
    check_all((CallSyntax){.format = &MISTRAL_WITH_IDS}, false, &SPELLED, 1);
    check_all((CallSyntax){.format = &MISTRAL, .marks_tokens = true}, true, CUT, COUNT_OF(CUT));
}

static void test_mistral_lists_of_calls(UNUSED void **state) {
    static const Case CASES[] = {
        {CALLS "[" LISTED("f", "{\"list\": [{}]}") ", " LISTED("g", "{}") "]", "[f]{\"list\": [{}]}[g]{}"},
        {"Hi" CALLS " [" LISTED("f", "{}") "] Done, {a}", "Hi[f]{}| Done, {a}"},
        {CALLS "[{\"arguments\": {\"n\": 1}, \"name\": \"f\"},{\"id\": 1, \"name\": \"g\"}]", "[f]{\"n\":1}[g]{}"},
        {CALLS "[{\"name\": \"f\", \"arguments\": \"{\\\"n\\\": 1}\"}]", "[f]{\"n\": 1}"},
        {CALLS LISTED("f", "{}"), "[f]{}"},
        {CALLS "[" LISTED("f", "{}"), "[f]{}"},
        AS_TEXT(CALLS "[{\"a\": 1}]"),
        AS_TEXT("[" LISTED("f", "{}") ", " LISTED("f", "{}") "]"),
        AS_TEXT("```\n" CALLS "[" LISTED("f", "{}") ", " LISTED("f", "{}") "]\n```"),
    };
    check_all((CallSyntax){.format = &MISTRAL_LIST, .marks_tokens = true}, false, CASES, COUNT_OF(CASES));
}

static void test_text_is_held_only_while_it_is_undecided(UNUSED void **state) {
    static const Case CASES[] = {
        {"```c\nint a", "```c\nint a"},
        {"```\na\n" SHOWN "\nb", "```\na"},
        {"```\n" SHOWN "\n```\nb", "```\n" SHOWN "\n```\nb"},
        {"`" SHOWN "`,", "`" SHOWN "`,"},
        {"It`s\n" SHOWN "\n\n", "It`s" MADE},
        {"```\n```\n" BROKEN, "```\n```[f]{\"s\":\"rm"},
        {"A '<' sign.\n" BROKEN, "A '<' sign.[f]{\"s\":\"rm"},
        {"```md\n```c\n```\n```\n\n" BROKEN, "```md\n```c\n```\n```[f]{\"s\":\"rm"},
        {"{\"name\": \"Ada\",", "{\"name\": \"Ada\","},
        {"```json\n{\"age\"", "```json\n{\"age\""},
        {UNTAGGED, ""},
    };
    for (const Case *test = CASES; test < CASES + COUNT_OF(CASES); test++) {
        Recording record = {0};
        CallReader reader;
        call_reader_init(&reader, (CallReading){{.tools = &tools, .format = &HERMES},
                                                .is_whole_answer = true,
                                                .give = record_piece,
                                                .user = &record});
        call_reader_feed(&reader, slice_of(test->text));
        assert_string_equal(buffer_string(&record.read), test->read);
        call_reader_free(&reader);
        buffer_free(&record.read);
    }
}

static void test_a_cut_closes_nothing(UNUSED void **state) {
    static const Case CASES[] = {
        {OPEN("f") "<parameter=s>\nab\n</par", "[f]{\"s\":\"ab"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1", "[f]{\"n\": 1"},
        {OPEN("f") "</function>\n</tool_", "[f]{}"},
        {"a <tool_call>\n<function=f", "a <tool_call>\n<function=f"},
        {"<tool_call>{\"arguments\": {}, \"name\": \"f\"", "<tool_call>{\"arguments\": {}, \"name\": \"f\""},
    };
    check_all((CallSyntax){.format = &QWEN_XML}, true, CASES, COUNT_OF(CASES));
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
        "`",
        "```",
        "\n```\n",
        "'",
        "[",
        "]",
        ",",
        "True",
        "\"n\":",
        (CALLS),
        (NAMED("f", "")),
    };
    uint64_t seed = 1;
    const ChatFormat *const *format = CHAT_FORMATS;
    for (int round = 0; round < 30000; round++) {
        format = format[1] ? format + 1 : CHAT_FORMATS;
        Buffer text = {0};
        const int words = (int)COUNT_OF(WORDS) - ((*format)->control_tokens ? 0 : 2); // the last two have marks
        for (int i = 0; i < 18; i++)
            buffer_append_string(&text, WORDS[random_below(&seed, words)]);
        const CallSyntax syntax = {.format = *format, .marks_tokens = (*format)->control_tokens != NULL};
        Buffer whole = read_in_pieces(syntax, buffer_string(&text), text.length, 1, round % 5 == 0);
        Buffer cut = read_in_pieces(syntax, buffer_string(&text), 0, 1 + round % 4, round % 5 == 0);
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
    Buffer read = read_in_pieces((CallSyntax){.format = &QWEN_XML}, text.data, 0, 1, false);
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
        cmocka_unit_test(test_a_quoted_call_is_text),
        cmocka_unit_test(test_a_call_beside_quotes_is_a_call),
        cmocka_unit_test(test_an_answer_of_only_untagged_calls),
        cmocka_unit_test(test_mistral_calls),
        cmocka_unit_test(test_mistral_lists_of_calls),
        cmocka_unit_test(test_text_is_held_only_while_it_is_undecided),
        cmocka_unit_test(test_a_cut_closes_nothing),
        cmocka_unit_test(test_any_jumble_reads_the_same_however_it_is_cut),
        cmocka_unit_test(test_a_long_run_of_white_space),
    };
    if (!toolset_add(&tools, &(Tool){.definition = json_literal(TOOL)}))
        return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    toolset_free(&tools);
    return failures;
}
