// A user's exceptions to a mix, which mean what llama-quantize's options do.
#pragma once

#include "base/buffer.h"
#include "quant/mix.h"

typedef struct {
    bool is_set;
    WeightType type;
} ChosenType;

typedef struct NameRule NameRule;

// Zeroed, it makes no exception.
typedef struct {
    bool pure;         // every matrix takes the mix's usual type
    bool keeps_output; // the head stays as it is stored
    ChosenType output, embedding;
    NameRule *by_name; // the first that matches holds
    size_t count, capacity;
} TypeRules;

// A type that heron can write, such as "q8_0".
bool type_rules_parse_type(Slice name, ChosenType *out, Error *err);

// REGEX=TYPE, where the expression may match any part of a tensor's name.
bool type_rules_add(TypeRules *rules, Slice text, Error *err);
void type_rules_free(TypeRules *rules);

bool type_rules_are_empty(const TypeRules *rules);

// As recipe_type, for a matrix that is now of type `stored`.
WeightType type_rules_choose(const TypeRules *rules, const Recipe *recipe, const char *name, int columns,
                             WeightType stored);
