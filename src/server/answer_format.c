#include "server/answer_format.h"

static bool require_json(Field schema, bool is_strict, Query *query, Refusal *refusal) {
    if (conversation_has_begun_answer(&query->conversation))
        return REFUSE(schema, refusal, ERROR_UNSUPPORTED, "cannot be enforced on a message that has already begun");
    field_write_path(schema, query->schema_path, sizeof query->schema_path);
    query->schema = (Schema){schema.value, is_strict, query->schema_path};
    return field_allow(schema, json_type_object, refusal);
}

bool answer_format_read_schema(Field schema, Query *query, Refusal *refusal) {
    return !schema.value || require_json(schema, false, query, refusal);
}

bool answer_format_read(Field format, bool is_strict_by_default, Query *query, Refusal *refusal) {
    const Field type = field_member(&format, "type"), nested = field_member(&format, "json_schema");
    const Field holder = nested.value ? nested : format, schema = field_member(&holder, "schema");
    if (!field_allow(format, json_type_object, refusal))
        return false;
    if (!type.value || field_is(type, "text"))
        return true;
    if (!field_is(type, "json_object") && !field_is(type, "json_schema"))
        return REFUSE(type, refusal, ERROR_UNSUPPORTED, "must be text, json_object or json_schema");
    bool is_strict = is_strict_by_default;
    return field_read_bool(field_member(&holder, "strict"), &is_strict, refusal) &&
           (field_is(type, "json_object") || field_require(schema, json_type_object, refusal)) &&
           require_json(schema, is_strict, query, refusal);
}
