#include "cli/flags/args.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/sizes.h"

// A flag as the user gave it.
typedef struct {
    const Flag *flag;
    Slice name; // its spelling, or a variable's name
    const char *text;
} Setting;

Truth truth_of(const char *word) {
    static const char *const WORDS[][4] = {[TRUTH_OFF] = {"off", "false", "disabled", "0"},
                                           [TRUTH_ON] = {"on", "true", "enabled", "1"},
                                           [TRUTH_AUTO] = {"auto", "-1"}};
    for (Truth truth = 0; truth < TRUTH_UNKNOWN; truth++)
        for (size_t i = 0; i < COUNT_OF(WORDS[truth]) && WORDS[truth][i]; i++)
            if (strcasecmp(word, WORDS[truth][i]) == 0)
                return truth;
    return TRUTH_UNKNOWN;
}

static bool is_spelled(const char *spelling, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (spelling[i] != (name[i] == '_' && i > 1 && name[1] == '-' ? '-' : name[i]))
            return false;
    return true;
}

const Flag *flag_find(const Flag *flags, const char *name, size_t length) {
    for (const Flag *flag = flags; flag && flag->names; flag++) {
        const Flag *member = flag->kind == FLAG_GROUP ? flag_find(flag->value, name, length) : NULL;
        if (member)
            return member;
        for (const char *spelling = flag->names; *spelling; spelling += strspn(spelling, ", ")) {
            const size_t spelling_length = strcspn(spelling, ",");
            if (spelling_length == length && is_spelled(spelling, name, length))
                return flag;
            spelling += spelling_length;
        }
    }
    return NULL;
}

const Flag *command_flag(const Command *command, Slice name) {
    return flag_find(command->flags, name.data, name.length) ?: flag_find(command->foreign, name.data, name.length);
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

bool flag_set(const Flag *flag, const char *text, Error *err) {
    if (flag->kind == FLAG_CUSTOM)
        return flag->parse(text, flag->value, err);
    if (flag->kind == FLAG_SWITCH || flag->kind == FLAG_SWITCH_OFF)
        *(bool *)flag->value = flag->kind == FLAG_SWITCH;
    else if (flag->kind == FLAG_TEXT)
        *(const char **)flag->value = text;
    else if (text && (flag->kind == FLAG_INT || flag->kind == FLAG_FLOAT))
        return set_number(flag, text, err);
    return true;
}

// Numbers are compared as numbers, since 1 is also written 1.0 and 1.00.
static bool is_among(const char *text, const char *list) {
    char *end;
    const double number = strtod(text, &end);
    const bool is_number = end != text && !*end;
    do {
        const Slice item = {list, strcspn(list, ",")};
        if (slice_equals(item, text) || (is_number && strtod(list, &end) == number && end != list))
            return true;
        list += item.length;
    } while (*list++);
    return false;
}

static bool apply(Setting setting, Buffer *ignored, Error *err) {
    const Flag *flag = setting.flag;
    const int length = (int)setting.name.length;
    if (flag->kind == FLAG_IGNORED)
        buffer_printf(ignored, "%s%.*s", ignored->length ? ", " : "", length, setting.name.data);
    else if (flag->kind == FLAG_NOTED)
        log_line(LOG_WARNING, "%.*s is ignored: %s", length, setting.name.data, flag->help);
    else if (flag->kind == FLAG_REFUSED)
        return (setting.text && flag->value && is_among(setting.text, flag->value)) ||
               FAIL(err, ERROR_UNSUPPORTED, "%.*s is not supported: %s", length, setting.name.data, flag->help);
    else if (!flag_set(flag, setting.text, err))
        return FAIL_IN(err, "%.*s", length, setting.name.data);
    return true;
}

static bool apply_variable(const Command *command, const Variable *variable, const Setting *given, Buffer *ignored,
                           Error *err) {
    Setting setting = {command_flag(command, slice_of(variable->flag)), slice_of(variable->name),
                       getenv(variable->name)};
    while (given->flag && given->flag != setting.flag)
        given++;
    if (!setting.flag || given->flag || !setting.text || !(*setting.text || variable->is_secret))
        return true;
    if (setting.flag->placeholder)
        return apply(setting, ignored, err);
    const Truth truth = truth_of(setting.text);
    if (truth != TRUTH_ON && truth != TRUTH_OFF)
        return FAIL(err, ERROR_INVALID, "%s: expected 1 or 0, not '%s'", variable->name, setting.text);
    if (truth == TRUTH_OFF)
        setting.flag = variable->opposite ? command_flag(command, slice_of(variable->opposite)) : NULL;
    setting.text = NULL;
    return !setting.flag || apply(setting, ignored, err);
}

enum { HELP_COLUMN = 30, HELP_WIDTH = 100, LIST_COLUMN = 2 };

// Goes on from `column`, and ends the line.
static void print_wrapped(const char *text, int column, int indent) {
    bool new_line = column >= indent;
    while (*text) {
        const int word = (int)strcspn(text, " ");
        if (new_line || column + 1 + word > HELP_WIDTH) {
            putchar('\n');
            column = 0;
            new_line = false;
        }
        column += printf("%*s%.*s", column < indent ? indent - column : 1, "", word, text);
        text += word + strspn(text + word, " ");
    }
    putchar('\n');
}

static void print_flag(const char *names, const char *placeholder, const char *help) {
    print_wrapped(help, printf("  %s %s", names, placeholder ? placeholder : ""), HELP_COLUMN);
}

// Those that no earlier row has taken.
static void append_spellings(const Command *command, const Flag *flag, Buffer *out) {
    for (const char *spelling = flag->names; *spelling; spelling += strspn(spelling, ", ")) {
        const size_t length = strcspn(spelling, ",");
        if (command_flag(command, (Slice){spelling, length}) == flag)
            buffer_printf(out, "%s%.*s", out->length ? ", " : "", (int)length, spelling);
        spelling += length;
    }
}

static void print_list(const char *heading, Buffer *list) {
    if (list->length) {
        printf("\n%s:\n", heading);
        print_wrapped(list->data, 0, LIST_COLUMN);
    }
    buffer_free(list);
}

static void print_foreign(const Command *command) {
    Buffer accepted = {0}, refused = {0}, variables = {0};
    for (const Flag *flag = command->foreign; flag && flag->names; flag++)
        append_spellings(command, flag, flag->kind == FLAG_REFUSED ? &refused : &accepted);
    for (const Variable *variable = command->variables; variable && variable->name; variable++)
        if (flag_find(command->flags, variable->flag, strlen(variable->flag)))
            buffer_printf(&variables, "%s%s (%s)", variables.length ? ", " : "", variable->name, variable->flag);
    print_list("Variables, which a flag overrides", &variables);
    print_list("Ignored, with a notice", &accepted);
    print_list("Refused, unless they ask for nothing", &refused);
}

static void print_flags(const Command *command, const Flag *flags) {
    for (const Flag *flag = flags; flag->names; flag++) {
        if (flag->kind == FLAG_GROUP)
            print_flags(command, flag->value);
        Buffer names = {0};
        append_spellings(command, flag, &names);
        if (names.length)
            print_flag(names.data, flag->placeholder, flag->help);
        buffer_free(&names);
    }
}

// The manual page and the shell completion are made from this text.
static void print_help(const Command *command) {
    printf("Usage: %s%s %s [options]\n\n%s\n\nOptions:\n", command_prefix(command), command->name, command->operands,
           command->description);
    print_flags(command, command->flags);
    if (command->print_version)
        print_flag("--version", NULL, "show the version");
    print_flag("-h, --help", NULL, "show this help");
    if (command->is_program)
        print_foreign(command);
    printf("\nExamples:\n%s\n", command->examples);
}

// No flag's name holds white space, so a prompt such as "- a list" is an operand.
static bool looks_like_flag(const char *argument) {
    return argument[0] == '-' && argument[1] && strcspn(argument, "=") <= strcspn(argument, " \t\n");
}

static bool is_value_for(const Command *command, const Flag *flag, const char *next) {
    if (!flag->placeholder || !next)
        return false;
    return flag->placeholder[0] != '[' || truth_of(next) != TRUTH_UNKNOWN ||
           (!command->max_operands && !looks_like_flag(next));
}

// Steps `*at` on to the flag's value, if that is the next argument.
static bool read_flag(const Command *command, int argc, char **argv, int *at, Setting *setting, Error *err) {
    const char *argument = argv[*at];
    const int length = (int)strcspn(argument, "=");
    const Slice name = {argument, (size_t)length};
    const Flag *flag = command_flag(command, name);
    if (!flag)
        return FAIL(err, ERROR_INVALID, "unknown flag '%.*s'; see '%s%s --help'", length, argument,
                    command_prefix(command), command->name);
    *setting = (Setting){flag, name, argument[length] ? argument + length + 1 : NULL};
    if (!setting->text && is_value_for(command, flag, *at + 1 < argc ? argv[*at + 1] : NULL))
        setting->text = argv[++*at];
    if (setting->text && !flag->placeholder)
        return FAIL(err, ERROR_INVALID, "%.*s: takes no value", length, argument);
    return setting->text || !flag->placeholder || flag->placeholder[0] == '[' ||
           FAIL(err, ERROR_INVALID, "%.*s: needs a value", length, argument);
}

static bool read_line(const Command *command, int argc, char **argv, Setting *settings, const char **operands,
                      Error *err) {
    int operand_count = 0;
    bool flags_ended = false;
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i];
        if (flags_ended || !looks_like_flag(argument)) {
            if (operand_count == command->max_operands)
                return FAIL(err, ERROR_INVALID, "unexpected argument '%s'; see '%s%s --help'", argument,
                            command_prefix(command), command->name);
            operands[operand_count++] = argument;
        } else if (strcmp(argument, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0 || strcmp(argument, "--usage") == 0) {
            print_help(command);
            exit(0);
        } else if (command->print_version && (strcmp(argument, "--version") == 0 || strcmp(argument, "-V") == 0)) {
            command->print_version();
            exit(0);
        } else if (!read_flag(command, argc, argv, &i, settings++, err)) {
            return false;
        }
    }
    return true;
}

bool args_parse(const Command *command, int argc, char **argv, const char *operands[MAX_OPERANDS], Error *err) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        operands[i] = NULL;
    Setting *settings = calloc((size_t)argc + 1, sizeof *settings); // ends with a zeroed one
    Buffer ignored = {0};
    bool ok = settings ? read_line(command, argc, argv, settings, operands, err) : FAIL_MEMORY(err);
    for (const Variable *variable = command->variables; ok && variable && variable->name; variable++)
        ok = apply_variable(command, variable, settings, &ignored, err);
    for (const Setting *setting = settings; ok && setting->flag; setting++)
        ok = apply(*setting, &ignored, err);
    if (ok && ignored.length)
        log_line(LOG_INFO, "ignored, as they change nothing in heron: %s", ignored.data);
    buffer_free(&ignored);
    free(settings);
    return ok;
}
