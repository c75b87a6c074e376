#include "cli/override_flags.h"

#include <strings.h>

#include "base/sizes.h"

bool override_flags_parse_mix(const char *text, void *value, Error *err) {
    return mix_parse(text, (const TypeMix **)value, err);
}

bool override_flags_parse_kv_type(const char *text, void *value, Error *err) {
    for (KvType type = KV_F16; type <= KV_Q8_0; type++)
        if (strcasecmp(text, kv_type_name(type)) == 0) {
            *(KvType *)value = type;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected f16 or q8_0, not '%s'", text);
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
