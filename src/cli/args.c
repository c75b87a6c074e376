#include "cli/args.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 30, HELP_WIDTH = 100 };

static const Flag *find_flag(const Command *command, const char *name, size_t length) {
    for (const Flag *flag = command->flags; flag->names; flag++)
        for (const char *spelling = flag->names; *spelling; spelling += strspn(spelling, ", ")) {
            const size_t spelling_length = strcspn(spelling, ",");
            if (spelling_length == length && memcmp(spelling, name, length) == 0)
                return flag;
            spelling += spelling_length;
        }
    return NULL;
}

static void print_flag(const char *names, const char *placeholder, const char *help) {
    int column = printf("  %s %s", names, placeholder ? placeholder : "");
    bool new_line = column >= HELP_COLUMN;
    while (*help) {
        const int word = (int)strcspn(help, " ");
        if (new_line || column + 1 + word > HELP_WIDTH) {
            putchar('\n');
            column = 0;
            new_line = false;
        }
        column += printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", word, help);
        help += word + strspn(help + word, " ");
    }
    putchar('\n');
}

static void print_help(const Command *command) {
    printf("Usage: heron %s %s [options]\n\n%s\n\nOptions:\n", command->name, command->operands, command->description);
    for (const Flag *flag = command->flags; flag->names; flag++)
        print_flag(flag->names, flag->placeholder, flag->help);
    print_flag("-h, --help", NULL, "show this help");
    printf("\nExamples:\n%s\n", command->examples);
}

static bool set_number(const Flag *flag, const char *text, Error *err) {
    char *end;
    const double number = strtod(text, &end);
    const bool whole = flag->kind == FLAG_INT;
    if (end == text || *end || !(number >= flag->minimum && number <= flag->maximum) ||
        (whole && number != floor(number)))
        return FAIL(err, ERROR_INVALID, "expected a %snumber from %.10g to %.10g, not '%s'", whole ? "whole " : "",
                    flag->minimum, flag->maximum, text);
    if (whole)
        *(int *)flag->value = (int)number;
    else
        *(float *)flag->value = (float)number;
    return true;
}

static bool set_value(const Flag *flag, const char *text, Error *err) {
    if (text && !flag->placeholder)
        return FAIL(err, ERROR_INVALID, "takes no value");
    if (flag->kind == FLAG_SWITCH)
        return *(bool *)flag->value = true;
    if (!text && flag->placeholder)
        return FAIL(err, ERROR_INVALID, "needs a value");
    if (flag->kind == FLAG_TEXT) {
        *(const char **)flag->value = text;
        return true;
    }
    return flag->kind == FLAG_CUSTOM ? flag->parse(text, flag->value, err) : set_number(flag, text, err);
}

// No flag's name holds white space, so a prompt such as "- a list" is an operand.
static bool looks_like_flag(const char *argument) {
    return argument[0] == '-' && argument[1] && strcspn(argument, "=") <= strcspn(argument, " \t\n");
}

bool args_parse(const Command *command, int argc, char **argv, const char *operands[MAX_OPERANDS], Error *err) {
    int operand_count = 0;
    bool flags_ended = false;
    for (int i = 0; i < MAX_OPERANDS; i++)
        operands[i] = NULL;
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i];
        if (flags_ended || !looks_like_flag(argument)) {
            if (operand_count == command->max_operands)
                return FAIL(err, ERROR_INVALID, "unexpected argument '%s'; see 'heron %s --help'", argument,
                            command->name);
            operands[operand_count++] = argument;
        } else if (strcmp(argument, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0) {
            print_help(command);
            exit(0);
        } else {
            const int length = (int)strcspn(argument, "=");
            const Flag *flag = find_flag(command, argument, (size_t)length);
            if (!flag)
                return FAIL(err, ERROR_INVALID, "unknown flag '%.*s'; see 'heron %s --help'", length, argument,
                            command->name);
            const char *value = argument[length] ? argument + length + 1 : NULL;
            if (!value && flag->placeholder && i + 1 < argc)
                value = argv[++i];
            if (!set_value(flag, value, err))
                return FAIL_IN(err, "%.*s", length, argument);
        }
    }
    return true;
}
