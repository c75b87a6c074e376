#include "chat/output/retyper.h"

#include "chat/output/parameter.h"

static bool is_tracked(const Retyper *retyper) {
    return retyper->depth && retyper->depth <= MAX_RETYPED_DEPTH;
}

static unsigned allowed_types(Retyper *retyper) {
    PathStep path[MAX_RETYPED_DEPTH];
    for (size_t i = 0; i < retyper->depth; i++)
        path[i] = (PathStep){retyper->levels[i].is_object ? buffer_string(&retyper->levels[i].key) : NULL,
                             retyper->levels[i].index};
    return schema_member_types(&retyper->schema, path, retyper->depth).types;
}

static void open_string(Retyper *retyper) {
    retyper->in_string = true;
    retyper->types = is_tracked(retyper) && !retyper->expects_key ? allowed_types(retyper) : TYPE_ANY;
    retyper->string = is_tracked(retyper) && retyper->expects_key ? STRING_KEY
                      : retyper->types & TYPE_STRING              ? STRING_COPIED
                                                                  : STRING_HELD;
    buffer_truncate(&retyper->text, 0);
}

static void close_string(Retyper *retyper, Buffer *out) {
    retyper->in_string = false;
    if (retyper->string == STRING_COPIED)
        return;
    json_object *string = NULL;
    Error err = {0};
    Buffer converted = {0};
    json_parse(buffer_string(&retyper->text), retyper->text.length, &string, &err);
    if (retyper->string == STRING_KEY) {
        Buffer *key = &retyper->levels[retyper->depth - 1].key;
        buffer_truncate(key, 0);
        json_key_encode(json_slice(string), key);
        out->failed |= key->failed;
    } else if (parameter_convert(json_slice(string), retyper->types, &converted)) {
        retyper_feed(retyper, slice_of_buffer(&converted), out);
    } else {
        buffer_append(out, retyper->text.data, retyper->text.length);
    }
    out->failed |= err.code == ERROR_MEMORY || converted.failed || retyper->text.failed;
    buffer_free(&converted);
    json_object_put(string);
}

static void take_mark(Retyper *retyper, char byte) {
    if (byte == '{' || byte == '[')
        retyper->depth++;
    else if ((byte == '}' || byte == ']') && retyper->depth)
        retyper->depth--;
    if (!is_tracked(retyper))
        return;
    typeof(*retyper->levels) *level = &retyper->levels[retyper->depth - 1];
    if (byte == '{' || byte == '[') {
        level->is_object = byte == '{';
        level->index = 0;
    }
    level->index += byte == ',';
    if (!is_white_space(byte))
        retyper->expects_key = level->is_object && (byte == '{' || byte == ',');
}

static void take_byte(Retyper *retyper, char byte, Buffer *out) {
    const bool closes = retyper->in_string && !retyper->is_escaped && byte == '"';
    retyper->is_escaped = retyper->in_string && !retyper->is_escaped && byte == '\\';
    if (!retyper->in_string && byte == '"')
        open_string(retyper);
    else if (!retyper->in_string)
        take_mark(retyper, byte);
    if (retyper->in_string && retyper->string != STRING_COPIED)
        buffer_append(&retyper->text, &byte, 1);
    if (!retyper->in_string || retyper->string != STRING_HELD)
        buffer_append(out, &byte, 1);
    if (closes)
        close_string(retyper, out);
}

void retyper_feed(Retyper *retyper, Slice json, Buffer *out) {
    for (size_t i = 0; i < json.length; i++)
        take_byte(retyper, json.data[i], out);
    out->failed |= retyper->schema.failed;
}

void retyper_cut(Retyper *retyper, Buffer *out) {
    if (retyper->in_string && retyper->string == STRING_HELD)
        buffer_append(out, retyper->text.data, retyper->text.length);
    retyper->in_string = false;
}

void retyper_free(Retyper *retyper) {
    schema_references_free(&retyper->schema);
    for (size_t i = 0; i < MAX_RETYPED_DEPTH; i++)
        buffer_free(&retyper->levels[i].key);
    buffer_free(&retyper->text);
    *retyper = (Retyper){0};
}
