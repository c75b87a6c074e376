// The flags that come from the table of parameters. What they give is kept apart, since it is laid over defaults that
// are known only once the model has loaded.
#pragma once

#include "cli/flags/args.h"
#include "runtime/parameters.h"

typedef struct {
    const Parameter *parameter;
    GenerateOptions *values;
    bool is_given;
} ParameterArgument;

// Starts zeroed, and must not move once it has been used for a command's rows.
typedef struct {
    GenerateOptions values;
    ParameterArgument arguments[MAX_PARAMETERS]; // one for each row of PARAMETERS
    Flag rows[MAX_PARAMETERS];
} ParameterFlags;

// clang-format off
// A row for the parameter of that JSON name. Put before PARAMETER_FLAGS, it gives a flag another help text.
#define PARAMETER_FLAG(flags, name, names, placeholder, help)                                                          \
    {names, placeholder, help, FLAG_CUSTOM, parameter_flags_argument(&(flags), name), .parse = parameter_flags_parse}

// Rows for a command's table of flags.
#define PARAMETER_FLAGS(flags)                                                                                         \
    {"", .kind = FLAG_GROUP, .value = parameter_flags_rows(&(flags))},                                                 \
    {"--sampler-seq, --sampling-seq", "LETTERS", "--samplers with a letter for each stage, as in etkpm",               \
     FLAG_CUSTOM, parameter_flags_argument(&(flags), "samplers"), .parse = parameter_flags_parse_letters}
// clang-format on

Flag *parameter_flags_rows(ParameterFlags *flags);
ParameterArgument *parameter_flags_argument(ParameterFlags *flags, const char *name);

// `value` is a ParameterArgument.
bool parameter_flags_parse(const char *text, void *value, Error *err);
bool parameter_flags_parse_letters(const char *text, void *value, Error *err);

// Lays the parameters that were given over `options`.
void parameter_flags_apply(const ParameterFlags *flags, GenerateOptions *options);
