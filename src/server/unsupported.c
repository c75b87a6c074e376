#include "server/unsupported.h"

#include <string.h>

static bool is_number(json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

static bool check_row(Field field, const Unsupported *row, Refusal *refusal) {
    json_object *value = field.value, *neutral = NULL;
    if (row->neutral && !json_parse(row->neutral, strcspn(row->neutral, " "), &neutral, &refusal->error))
        return false;
    bool same = json_object_equal(value, neutral);
    if (is_number(value) && is_number(neutral)) {
        const double excess = json_object_get_double(value) - json_object_get_double(neutral);
        same = excess == 0 || strstr(row->neutral, excess < 0 ? " or less" : " or more");
    }
    json_object_put(neutral);
    return same || REFUSE(field, refusal, ERROR_UNSUPPORTED, "is not supported; leave it out%s%s",
                          row->neutral ? ", or send " : "", row->neutral ?: "");
}

bool unsupported_check(const Field *object, const Unsupported *table, Refusal *refusal) {
    for (const Unsupported *row = table; row->key; row++) {
        const Field field = field_member(object, row->key);
        if (field.value && !check_row(field, row, refusal))
            return false;
    }
    return true;
}
