#include <stdlib.h>

#include "check.h"
#include "cli/commands/run/terminal.h"

static const char HOSTILE[] = "a\033]0;title\a\b\r\n\tb\x7f\xc2\x9b"
                              "2J\xc2\xa0é\0z";

static void assert_shown_as(bool terminal, const char *expected, size_t expected_length) {
    char *shown;
    size_t length;
    Output output = {.stream = open_memstream(&shown, &length), .terminal = terminal};
    assert_non_null(output.stream);
    output_write(&output, (Slice){HOSTILE, sizeof HOSTILE - 1});
    fclose(output.stream);
    assert_int_equal(length, expected_length);
    assert_memory_equal(shown, expected, length);
    free(shown);
}

static void a_terminal_is_shown_control_characters(UNUSED void **state) {
    static const char SHOWN[] = "a␛]0;title␇␈\n\tb␡\ufffd2J\u00a0é␀z";
    assert_shown_as(true, SHOWN, sizeof SHOWN - 1);
}

static void a_file_gets_every_byte(UNUSED void **state) {
    assert_shown_as(false, HOSTILE, sizeof HOSTILE - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_terminal_is_shown_control_characters),
        cmocka_unit_test(a_file_gets_every_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
