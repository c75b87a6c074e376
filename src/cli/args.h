// Command lines, parsed and documented from one table for each command.
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef enum {
    FLAG_SWITCH, // bool
    FLAG_TEXT,   // const char *
    FLAG_INT,    // int, within [minimum, maximum]
    FLAG_FLOAT,  // float, likewise
    FLAG_CUSTOM, // whatever `parse` fills
} FlagKind;

typedef struct {
    const char *names;       // every spelling: "-t, --threads"
    const char *placeholder; // "N"; NULL if it takes no value
    const char *help;        // says what the default is
    FlagKind kind;
    void *value; // holds the default, and receives the flag's value
    double minimum, maximum;
    bool (*parse)(const char *text, void *value, Error *err);
} Flag;

enum { MAX_OPERANDS = 3 };

typedef struct {
    const char *name;        // "run"
    const char *operands;    // "MODEL [PROMPT]"
    const char *description; // paragraphs for --help, already wrapped
    const char *examples;    // lines for --help, already indented
    const Flag *flags;       // ends with a zeroed Flag
    int max_operands;
} Command;

// Takes `--flag value` and `--flag=value`, before or after the operands; `--` ends the flags. `argv[0]` is the
// command's name. Operands that were not given are NULL. For -h or --help it prints the help and exits.
bool args_parse(const Command *command, int argc, char **argv, const char *operands[MAX_OPERANDS], Error *err);
