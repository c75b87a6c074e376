// Says what cannot be enforced, by its path: as an error if the schema is strict, and otherwise in the grammar's list.
#include "text/grammar/schema_compiler.h"

enum { MAX_LISTED_PATH_BYTES = 300, FULL_LIST_BYTES = 600 };

#define AND_MORE ", ..."

// Appends the way from `from` to `target`, if there is one. It holds no space, since a space ends it in a message.
static bool append_path(Buffer *path, json_object *from, json_object *target) {
    if (from == target)
        return true;
    const size_t length = path->length;
    for (size_t i = 0; i < json_length(from); i++) {
        buffer_printf(path, "[%zu]", i);
        if (append_path(path, json_object_array_get_idx(from, i), target))
            return true;
        buffer_truncate(path, length);
    }
    if (!json_object_is_type(from, json_type_object))
        return false;
    json_object_object_foreach (from, key, value) {
        buffer_append_string(path, ".");
        for (const char *c = key; *c; c++)
            buffer_append(path, *c == ' ' ? "%20" : c, *c == ' ' ? 3 : 1);
        if (append_path(path, value, target))
            return true;
        buffer_truncate(path, length);
    }
    return false;
}

static Buffer path_to(const SchemaCompiler *compiler, json_object *schema, const char *name) {
    Buffer path = {0};
    buffer_append_string(&path, compiler->source.path);
    if (append_path(&path, compiler->source.root, schema) && name)
        buffer_printf(&path, ".%s", name);
    return path;
}

static void fail_at(SchemaCompiler *compiler, json_object *schema, const char *name, ErrorCode code,
                    const char *reason) {
    if (compiler->failed)
        return;
    compiler->failed = true;
    Buffer path = path_to(compiler, schema, name);
    error_set(compiler->err, code, "%.800s %s", buffer_string(&path), reason);
    buffer_free(&path);
}

// The list goes into a header, so a schema's names are escaped as in a URI.
void list_unenforced(SchemaCompiler *compiler, json_object *schema, const char *name) {
    Buffer *list = &compiler->grammar->unenforced;
    const uintptr_t place[] = {(uintptr_t)schema, (uintptr_t)name};
    const int32_t count = compiler->listed.count;
    if (slice_ends_with(slice_of_buffer(list), AND_MORE))
        return;
    const int32_t id = intern(&compiler->listed, place, sizeof place);
    if (id == count && list->length > FULL_LIST_BYTES) {
        buffer_append_string(list, AND_MORE);
    } else if (id == count) {
        Buffer path = path_to(compiler, schema, name);
        buffer_append_string(list, list->length ? ", " : "");
        const size_t end = list->length + MAX_LISTED_PATH_BYTES;
        for (const uint8_t *c = (const uint8_t *)buffer_string(&path); *c && list->length < end; c++)
            buffer_printf(list, *c > ' ' && *c <= '~' && *c != ',' ? "%c" : "%%%02X", *c);
        list->failed |= path.failed;
        buffer_free(&path);
    }
    compiler->grammar->failed |= id < 0 || list->failed;
}

void refuse_named(SchemaCompiler *compiler, json_object *schema, const char *name, ErrorCode code, const char *reason) {
    compiler->grammar->failed |= code == ERROR_MEMORY;
    if (compiler->source.is_strict)
        fail_at(compiler, schema, name, code, reason);
    else
        list_unenforced(compiler, schema, name);
}

void refuse(SchemaCompiler *compiler, json_object *schema, Keyword keyword, ErrorCode code, const char *reason) {
    refuse_named(compiler, schema, keyword_name(keyword), code, reason);
}

void give_up(SchemaCompiler *compiler, ErrorCode code, const char *reason) {
    fail_at(compiler, compiler->source.root, NULL, code, reason);
}
