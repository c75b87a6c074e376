#include "runtime/parameters.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "runtime/instance.h"

#define OPTION(member) offsetof(GenerateOptions, member)
#define SAMPLING(member) OPTION(job.sampling.member)

// clang-format off
const Parameter PARAMETERS[] = {
    {{"temperature"}, PARAMETER_FLOAT, SAMPLING(temperature), 0, 100, 't',
     "--temp, --temperature", "T", "temperature; 0 always takes the likeliest token (default: the model's)"},
    {{"top_k"}, PARAMETER_INT, SAMPLING(top_k), -1, INT_MAX, 'k',
     "--top-k", "K", "draw from the K likeliest tokens; 0 keeps all (default: the model's)"},
    {{"top_p"}, PARAMETER_FLOAT, SAMPLING(top_p), 0, 1, 'p',
     "--top-p", "P", "draw from the likeliest tokens that add up to P; 1 keeps all (default: the model's)"},
    {{"min_p"}, PARAMETER_FLOAT, SAMPLING(min_p), 0, 1, 'm',
     "--min-p", "P", "drop tokens under P times as likely as the best; 0 keeps all (default: the model's)"},
    {{"repeat_penalty", "repetition_penalty"}, PARAMETER_FLOAT, SAMPLING(repetition_penalty), 0, 100, 'e',
     "--repeat-penalty", "X", "make tokens that have been seen less likely; 1 for none (default: the model's)"},
    {{"repeat_last_n"}, PARAMETER_INT, SAMPLING(repetition_window), -1, INT_MAX, .flags =
     "--repeat-last-n", "N", "how many of the last tokens count as seen (default: -1, all)"},
    {{"presence_penalty"}, PARAMETER_FLOAT, SAMPLING(presence_penalty), -2, 2, 'e',
     "--presence-penalty", "X", "subtract X from the logit of each token in the reply so far (default: 0)"},
    {{"frequency_penalty"}, PARAMETER_FLOAT, SAMPLING(frequency_penalty), -2, 2, 'e',
     "--frequency-penalty", "X", "subtract X for each time that a token is in the reply so far (default: 0)"},
    {{"samplers"}, PARAMETER_ORDER, SAMPLING(order), .flags =
     "--samplers", "LIST", "the stages that act, in order (default: penalties;temperature;top_k;top_p;min_p)"},
    {{"sampling_seed", "seed"}, PARAMETER_SEED, SAMPLING(seed), .flags =
     "-s, --seed", "N", "the same seed gives the same reply (default: -1, a new one for each reply)"},
    {{"n_predict"}, PARAMETER_INT, OPTION(job.max_tokens), -2, INT_MAX, .flags =
     "-n, --predict, --n-predict", "N", "the most tokens in a reply (default: -1, as many as the context holds)"},
    {{"max_new_tokens", "max_tokens", "max_completion_tokens", "max_output_tokens"},
     PARAMETER_INT, OPTION(job.max_tokens), -1, .maximum = INT_MAX},
    {{"ignore_eos"}, PARAMETER_BOOL, .offset = OPTION(reply.ignore_eos)},
    {{"thinking_budget", "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"},
     PARAMETER_INT, OPTION(reply.reasoning_budget), -1, INT_MAX, .flags =
     "--reasoning-budget", "N", "close the reasoning after N tokens (default: -1, no limit)"},
    {.names = {NULL}},
};
// clang-format on

_Static_assert(COUNT_OF(PARAMETERS) <= MAX_PARAMETERS, "raise MAX_PARAMETERS");

const Parameter *parameter_find(const char *name) {
    for (const Parameter *parameter = PARAMETERS; *parameter->names; parameter++)
        for (const char *const *spelling = parameter->names; *spelling; spelling++)
            if (strcmp(*spelling, name) == 0)
                return parameter;
    return NULL;
}

double parameter_number(const Parameter *parameter, const GenerateOptions *options) {
    const void *member = parameter_member(parameter, options);
    return parameter->type == PARAMETER_INT ? (double)*(const int *)member : *(const float *)member;
}

bool parameter_set_number(const Parameter *parameter, double number, GenerateOptions *options, Error *err) {
    const bool is_whole = parameter->type == PARAMETER_INT;
    if (!(number >= parameter->minimum && number <= parameter->maximum) || (is_whole && number != floor(number)))
        return FAIL(err, ERROR_INVALID, "must be a %snumber from %.10g to %.10g", is_whole ? "whole " : "",
                    parameter->minimum, parameter->maximum);
    if (is_whole)
        *(int *)parameter_member(parameter, options) = (int)number;
    else
        *(float *)parameter_member(parameter, options) = (float)number;
    return true;
}

// NaN, which is in no range, for a value of another type.
static double number_of(json_object *value) {
    const json_type type = json_object_get_type(value);
    return type == json_type_int || type == json_type_double ? json_object_get_double(value) : NAN;
}

static bool set_seed(json_object *value, GenerateOptions *options, Error *err) {
    const double number = number_of(value);
    if (!json_object_is_type(value, json_type_int) && !(fabs(number) <= 0x1p53 && number == floor(number)))
        return FAIL(err, ERROR_INVALID, "must be a whole number of at most 64 bits");
    options->needs_seed = number == -1;
    options->job.sampling.seed = number < 0 ? (uint64_t)json_object_get_int64(value) : json_object_get_uint64(value);
    return true;
}

static bool set_order(json_object *value, SamplerOrder *order, Error *err) {
    if (!json_object_is_type(value, json_type_string) && !json_object_is_type(value, json_type_array))
        return FAIL(err, ERROR_INVALID, "must be an array of names, or a string with a letter for each");
    bool ok = sampler_order_from_letters(order, json_slice(value), err);
    for (size_t i = 0; ok && i < json_length(value); i++) {
        json_object *name = json_object_array_get_idx(value, i);
        ok = json_object_is_type(name, json_type_string) ? sampler_order_add(order, json_slice(name), err)
                                                         : FAIL(err, ERROR_INVALID, "must hold only strings");
    }
    return ok;
}

bool parameter_set_json(const Parameter *parameter, json_object *value, GenerateOptions *options, Error *err) {
    switch (parameter->type) {
    case PARAMETER_BOOL:
        if (!json_object_is_type(value, json_type_boolean))
            return FAIL(err, ERROR_INVALID, "must be a boolean");
        *(bool *)parameter_member(parameter, options) = json_object_get_boolean(value);
        return true;
    case PARAMETER_SEED:
        return set_seed(value, options, err);
    case PARAMETER_ORDER:
        return set_order(value, parameter_member(parameter, options), err);
    default:
        return parameter_set_number(parameter, number_of(value), options, err);
    }
}

void parameter_copy(const Parameter *parameter, const GenerateOptions *from, GenerateOptions *to) {
    static const size_t SIZES[] = {[PARAMETER_FLOAT] = sizeof(float),
                                   [PARAMETER_INT] = sizeof(int),
                                   [PARAMETER_BOOL] = sizeof(bool),
                                   [PARAMETER_SEED] = sizeof(uint64_t),
                                   [PARAMETER_ORDER] = sizeof(SamplerOrder)};
    memcpy(parameter_member(parameter, to), parameter_member(parameter, from), SIZES[parameter->type]);
    if (parameter->type == PARAMETER_SEED)
        to->needs_seed = from->needs_seed;
}

void options_settle_seed(GenerateOptions *options) {
    if (options->needs_seed)
        options->job.sampling.seed = random_seed();
    options->needs_seed = false;
}
