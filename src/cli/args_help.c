#include "cli/args_help.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"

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

void print_help(const Command *command) {
    printf("Usage: %s%s %s [options]\n\n%s\n\nOptions:\n", command_prefix(command), command->name, command->operands,
           command->description);
    for (const Flag *flag = command->flags; flag->names; flag++) {
        Buffer names = {0};
        append_spellings(command, flag, &names);
        if (names.length)
            print_flag(names.data, flag->placeholder, flag->help);
        buffer_free(&names);
    }
    if (command->print_version)
        print_flag("--version", NULL, "show the version");
    print_flag("-h, --help", NULL, "show this help");
    if (command->is_program)
        print_foreign(command);
    printf("\nExamples:\n%s\n", command->examples);
}
