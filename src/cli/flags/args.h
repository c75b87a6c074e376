// Command lines, parsed and documented from one table for each command.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

typedef enum {
    FLAG_SWITCH,     // bool
    FLAG_SWITCH_OFF, // bool, which it clears
    FLAG_TEXT,       // const char *
    FLAG_INT,        // int, within [minimum, maximum]
    FLAG_FLOAT,      // float, within [minimum, maximum]
    FLAG_CUSTOM,     // whatever `parse` fills
    FLAG_GROUP,      // stands for the rows at `value`, which end with a zeroed one; its `names` is ""
    FLAG_GRANTED,    // asks for what heron always does

    // Other programs' flags. A row may hold many; `help` says what heron lacks.
    FLAG_IGNORED, // changes no result; one notice names all that were given
    FLAG_NOTED,   // has a notice of its own
    FLAG_REFUSED, // an error, unless its value is in the comma list at `value`
} FlagKind;

typedef struct {
    const char *names;       // every spelling: "-t, --threads". Of two rows with one spelling, the first has it.
    const char *placeholder; // "N", or "[N]" if the value may be left out; NULL if it takes none
    const char *help;        // says what the default is
    FlagKind kind;
    void *value; // holds the default, and receives the flag's value
    double minimum, maximum;
    bool (*parse)(const char *text, void *value, Error *err);
} Flag;

// clang-format off
#define IGNORED(names, placeholder) {names, placeholder, .kind = FLAG_IGNORED}
#define NOTED(names, placeholder, lack) {names, placeholder, lack, .kind = FLAG_NOTED}
#define REFUSED(names, placeholder, harmless, lack) {names, placeholder, lack, FLAG_REFUSED, .value = (harmless)}
// clang-format on

// An environment variable that stands for a flag, if the command has that flag and the command line does not.
typedef struct {
    const char *name, *flag;
    const char *opposite; // of a switch: the flag that a false value stands for, or NULL
    bool is_secret;       // so an empty one has failed to arrive; any other empty variable counts as unset
} Variable;

enum { MAX_OPERANDS = 4 };

typedef struct {
    const char *name;          // "run"
    const char *operands;      // "MODEL [PROMPT]"
    const char *description;   // paragraphs for --help, already wrapped
    const char *examples;      // lines for --help, already indented
    const Flag *flags;         // ends with a zeroed row
    const Flag *foreign;       // other programs' flags; ends with a zeroed row, or is NULL
    const Variable *variables; // ends with a zeroed row, or is NULL
    int max_operands;
    bool is_program;             // `name` is a link's, and follows no "heron"
    void (*print_version)(void); // for --version, or NULL
} Command;

// Takes `--flag value` and `--flag=value`, before or after the operands; `--` ends the flags, and `_` may stand for `-`
// in a long one. `argv[0]` is the command's name. Operands that were not given are NULL. For -h or --help it prints the
// help and exits.
bool args_parse(const Command *command, int argc, char **argv, const char *operands[MAX_OPERANDS], Error *err);

// The first row of `flags`, which may be NULL, that has this spelling; or NULL.
const Flag *flag_find(const Flag *flags, const char *name, size_t length);
// The first row with this spelling among the command's own flags, and then its foreign ones; or NULL.
const Flag *command_flag(const Command *command, Slice name);

// Gives a flag of heron's own its value, which is NULL for a switch.
bool flag_set(const Flag *flag, const char *text, Error *err);

typedef enum { TRUTH_OFF, TRUTH_ON, TRUTH_AUTO, TRUTH_UNKNOWN } Truth;

// "on", "true", "enabled" and "1"; their opposites; "auto" and "-1".
Truth truth_of(const char *word);

// What comes before the command's name when it is typed.
static inline const char *command_prefix(const Command *command) {
    return command->is_program ? "" : "heron ";
}
