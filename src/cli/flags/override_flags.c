#include "cli/flags/override_flags.h"

#include <strings.h>

#include "base/log.h"
#include "base/sizes.h"

bool override_flags_parse_mix(const char *text, void *value, Error *err) {
    return mix_parse(text, (const TypeMix **)value, err);
}

bool override_flags_parse_kv_type(const char *text, void *value, Error *err) {
    // Other programs' types, and the next more exact one here, or else the most exact.
    static const struct {
        const char *name;
        KvType taken;
    } LACKING[] = {{"q4_0", KV_Q8_0},    {"q4_1", KV_Q8_0}, {"iq4_nl", KV_Q8_0}, {"q5_0", KV_Q8_0}, {"q5_1", KV_Q8_0},
                   {"f8_e4m3", KV_Q8_0}, {"int4", KV_Q8_0}, {"int8", KV_Q8_0},   {"bf16", KV_F16},  {"f32", KV_F16}};
    for (size_t i = 0; i < COUNT_OF(LACKING); i++)
        if (strcasecmp(text, LACKING[i].name) == 0) {
            *(KvType *)value = LACKING[i].taken;
            log_line(LOG_WARNING, "there is no KV type %s, so %s is used", text, kv_type_name(LACKING[i].taken));
            return true;
        }
    for (KvType type = KV_F16; type <= KV_Q8_0; type++)
        if (strcasecmp(text, kv_type_name(type)) == 0) {
            *(KvType *)value = type;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected f16 or q8_0, not '%s'", text);
}

bool override_flags_parse_pooling(const char *text, void *value, Error *err) {
    return overrides_set_pooling(value, text, err);
}

bool override_flags_parse_rope_scaling(const char *text, void *value, Error *err) {
    static const char *const NAMES[] = {[ROPE_PLAIN] = "none", [ROPE_LINEAR] = "linear", [ROPE_YARN] = "yarn"};
    ConfigOverrides *overrides = value;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (NAMES[i] && strcasecmp(text, NAMES[i]) == 0) {
            overrides->has_rope_scaling = true;
            overrides->rope_scaling = (RopeScaling)i;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected none, linear or yarn, not '%s'", text);
}
