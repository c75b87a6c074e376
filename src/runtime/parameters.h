// The one table of generation parameters. The server's JSON fields, the command line's flags and the library all take
// their names and ranges from it, so a new parameter is a member of GenerateOptions and a row in parameters.c.
#pragma once

#include "runtime/request.h"

typedef enum {
    PARAMETER_FLOAT,
    PARAMETER_INT,
    PARAMETER_BOOL,
    PARAMETER_SEED,  // uint64_t; -1 asks for a random one
    PARAMETER_ORDER, // SamplerOrder: an array of stages' names, or a string of their letters
} ParameterType;

typedef struct {
    const char *names[6]; // as JSON fields, in every API's spelling, and then NULL; a later one overrides an earlier
    ParameterType type;
    size_t offset;           // in GenerateOptions
    double minimum, maximum; // of a number, inclusive
    char stage;              // the letter of the sampler stage that it turns on, or 0
    const char *flags;       // as in "-s, --seed", or NULL if it has none
    const char *placeholder, *help;
} Parameter;

enum { MAX_PARAMETERS = 48 };

// Ends with a zeroed row. A later row overrides an earlier one for the same member.
extern const Parameter PARAMETERS[];

// By any of its JSON names. NULL if there is none.
const Parameter *parameter_find(const char *name);

static inline void *parameter_member(const Parameter *parameter, const GenerateOptions *options) {
    return (char *)options + parameter->offset;
}

// The value of a PARAMETER_FLOAT or PARAMETER_INT.
double parameter_number(const Parameter *parameter, const GenerateOptions *options);

// The setters' messages are to follow the parameter's name, as in "must be a number from 0 to 1".
bool parameter_set_number(const Parameter *parameter, double number, GenerateOptions *options, Error *err);
bool parameter_set_json(const Parameter *parameter, json_object *value, GenerateOptions *options, Error *err);

void parameter_copy(const Parameter *parameter, const GenerateOptions *from, GenerateOptions *to);

// Draws a seed, if none was given. Call it once the parameters are set.
void options_settle_seed(GenerateOptions *options);
