#include "cli/flags/parameter_flags.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

ParameterArgument *parameter_flags_argument(ParameterFlags *flags, const char *name) {
    const Parameter *parameter = parameter_find(name);
    ParameterArgument *argument = &flags->arguments[parameter - PARAMETERS];
    *argument = (ParameterArgument){.parameter = parameter, .values = &flags->values};
    return argument;
}

Flag *parameter_flags_rows(ParameterFlags *flags) {
    Flag *row = flags->rows;
    for (const Parameter *parameter = PARAMETERS; *parameter->names; parameter++)
        if (parameter->flags)
            *row++ = (Flag)PARAMETER_FLAG(*flags, *parameter->names, parameter->flags, parameter->placeholder,
                                          parameter->help);
    return flags->rows;
}

static bool parse_seed(const char *text, GenerateOptions *options, Error *err) {
    char *end;
    errno = 0;
    const long long seed = strtoll(text, &end, 10);
    if (end == text || *end || errno || seed < -1)
        return FAIL(err, ERROR_INVALID, "expected a whole number from -1 to %lld, not '%s'", LLONG_MAX, text);
    options->needs_seed = seed == -1;
    options->job.sampling.seed = (uint64_t)seed;
    return true;
}

static bool parse_order(const char *text, SamplerOrder *order, Error *err) {
    static const char GAPS[] = ";, ";
    *order = (SamplerOrder){.is_set = true};
    for (const char *name = text; *(name += strspn(name, GAPS)); name += strcspn(name, GAPS))
        if (!sampler_order_add(order, (Slice){name, strcspn(name, GAPS)}, err))
            return false;
    return true;
}

bool parameter_flags_parse(const char *text, void *value, Error *err) {
    static const FlagKind KINDS[] = {
        [PARAMETER_FLOAT] = FLAG_FLOAT, [PARAMETER_INT] = FLAG_INT, [PARAMETER_BOOL] = FLAG_SWITCH};
    ParameterArgument *argument = value;
    const Parameter *parameter = argument->parameter;
    void *member = parameter_member(parameter, argument->values);
    argument->is_given = true;
    if (parameter->type == PARAMETER_SEED)
        return parse_seed(text, argument->values, err);
    if (parameter->type == PARAMETER_ORDER)
        return parse_order(text, member, err);
    const Flag plain = {.kind = KINDS[parameter->type], .value = member, parameter->minimum, parameter->maximum};
    return flag_set(&plain, text, err);
}

bool parameter_flags_parse_letters(const char *text, void *value, Error *err) {
    ParameterArgument *argument = value;
    argument->is_given = true;
    return sampler_order_from_letters(parameter_member(argument->parameter, argument->values), slice_of(text), err);
}

void parameter_flags_apply(const ParameterFlags *flags, GenerateOptions *options) {
    for (const ParameterArgument *argument = flags->arguments; argument < flags->arguments + MAX_PARAMETERS; argument++)
        if (argument->is_given)
            parameter_copy(argument->parameter, &flags->values, options);
}
