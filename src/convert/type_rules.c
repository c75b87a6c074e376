#include "convert/type_rules.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "quant/encode.h"

struct NameRule {
    pcre2_code *pattern;
    pcre2_match_data *match;
    WeightType type;
};

bool type_rules_parse_type(Slice name, ChosenType *out, Error *err) {
    for (uint32_t id = 0; id < WEIGHT_TYPE_LIMIT; id++) {
        const WeightTypeInfo *info = weight_type_info(id);
        if (can_encode((WeightType)id) && strlen(info->name) == name.length &&
            strncasecmp(info->name, name.data, name.length) == 0) {
            *out = (ChosenType){true, (WeightType)id};
            return true;
        }
    }
    return FAIL(err, ERROR_INVALID,
                "expected q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k, f16, bf16 or f32, not '%.*s'",
                (int)name.length, name.data);
}

bool type_rules_add(TypeRules *rules, Slice text, Error *err) {
    const char *equals = memrchr(text.data, '=', text.length);
    if (!equals || equals == text.data)
        return FAIL(err, ERROR_INVALID, "expected NAME=TYPE, such as attn_q=q8_0, not '%.*s'", (int)text.length,
                    text.data);
    const size_t length = (size_t)(equals - text.data);
    ChosenType chosen;
    if (!type_rules_parse_type((Slice){equals + 1, text.length - length - 1}, &chosen, err))
        return false;
    if (!ARRAY_RESERVE(rules->by_name, rules->capacity, rules->count + 1))
        return FAIL_MEMORY(err);
    int status;
    PCRE2_SIZE offset;
    NameRule *rule = &rules->by_name[rules->count++];
    *rule = (NameRule){pcre2_compile((PCRE2_SPTR)text.data, length, PCRE2_CASELESS, &status, &offset, NULL),
                       pcre2_match_data_create(1, NULL), chosen.type};
    if (!rule->pattern)
        return FAIL(err, ERROR_INVALID, "'%.*s' is no regular expression, at byte %zu", (int)length, text.data, offset);
    return rule->match || FAIL_MEMORY(err);
}

void type_rules_free(TypeRules *rules) {
    for (size_t i = 0; i < rules->count; i++) {
        pcre2_code_free(rules->by_name[i].pattern);
        pcre2_match_data_free(rules->by_name[i].match);
    }
    free(rules->by_name);
}

bool type_rules_are_empty(const TypeRules *rules) {
    return !(rules->pure || rules->keeps_output || rules->output.is_set || rules->embedding.is_set || rules->count);
}

static ChosenType exception_for(const TypeRules *rules, const Recipe *recipe, const char *name) {
    const bool is_embedding = strcmp(name, "token_embd.weight") == 0;
    if (is_embedding && rules->embedding.is_set)
        return rules->embedding;
    if (strcmp(name, "output.weight") == 0 && rules->output.is_set)
        return rules->output;
    for (size_t i = 0; i < rules->count; i++) {
        const NameRule *rule = &rules->by_name[i];
        if (pcre2_match(rule->pattern, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, rule->match, NULL) >= 0)
            return (ChosenType){true, rule->type};
    }
    return is_embedding && recipe->tied && !rules->pure ? rules->output : (ChosenType){rules->pure, recipe->mix->usual};
}

WeightType type_rules_choose(const TypeRules *rules, const Recipe *recipe, const char *name, int columns,
                             WeightType stored) {
    if (rules->keeps_output && strcmp(name, "output.weight") == 0)
        return stored;
    const ChosenType chosen = exception_for(rules, recipe, name);
    return chosen.is_set ? type_that_divides(chosen.type, columns) : recipe_type(recipe, name, columns);
}
