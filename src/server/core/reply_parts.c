#include "server/core/reply_parts.h"

#include <stdlib.h>
#include <string.h>

Part *parts_open(Parts *parts, PartKind kind) {
    if (!ARRAY_RESERVE(parts->items, parts->capacity, parts->count + 1))
        return NULL;
    parts->items[parts->count] = (Part){.kind = kind};
    parts->call_count += kind == PART_CALL;
    return &parts->items[parts->count++];
}

// Of the character or escape at `at`, in text that ends with a NUL. The halves of a surrogate pair stay together.
static size_t escape_length(const char *at) {
    if (at[0] != '\\' || at[1] != 'u')
        return at[0] == '\\' ? 2 : 1;
    return (at[2] == 'd' || at[2] == 'D') && at[3] && strchr("89abAB", at[3]) ? 12 : 6;
}

// Where the text of the input starts, or 0. Inside a string, these quotes would be escaped.
static size_t find_input(const char *json) {
    static const char KEY[] = "\"" CUSTOM_TOOL_INPUT "\"";
    const char *key = strstr(json, KEY);
    const size_t end = key ? (size_t)(key - json) + strlen(KEY) : 0, gap = key ? strspn(json + end, ": \t\r\n") : 0;
    return gap && json[end + gap] == '"' ? end + gap + 1 : 0;
}

// For a model that has given the input another name.
static void take_longest_string(Part *part) {
    json_object *arguments;
    Error err = {0};
    Slice longest = slice_of("");
    if (json_parse(part->escaped.data, part->escaped.length, &arguments, &err) &&
        json_object_is_type(arguments, json_type_object)) {
        json_object_object_foreach (arguments, key, value) {
            (void)key;
            longest = json_slice(value).length > longest.length ? json_slice(value) : longest;
        }
    }
    buffer_append(&part->text, longest.data, longest.length);
    part->text.failed |= err.code == ERROR_MEMORY;
    json_object_put(arguments);
}

static void decode_input(Part *part) {
    const char *json = buffer_string(&part->escaped);
    part->decoded = part->decoded ?: find_input(json);
    if (!part->decoded && slice_ends_with(slice_of_buffer(&part->escaped), "}"))
        take_longest_string(part);
    size_t end = part->decoded;
    while (end && json[end] != '"' && end + escape_length(json + end) <= part->escaped.length)
        end += escape_length(json + end);
    Slice piece = {json + part->decoded, end - part->decoded};
    Buffer quoted = {0};
    buffer_printf(&quoted, "\"%.*s\"", (int)piece.length, piece.data);
    json_object *string;
    Error err = {0};
    if (json_parse(quoted.data, quoted.length, &string, &err))
        piece = json_slice(string);
    buffer_append(&part->text, piece.data, piece.length);
    part->text.failed |= quoted.failed || part->escaped.failed || err.code == ERROR_MEMORY;
    part->decoded = end;
    json_object_put(string);
    buffer_free(&quoted);
}

static bool add_call(Parts *parts, Slice name, const Toolset *tools) {
    Part *part = parts_open(parts, PART_CALL);
    if (!part)
        return false;
    buffer_truncate(&parts->blank, 0);
    buffer_append(&part->name, name.data, name.length);
    part->tool = toolset_find(tools, buffer_string(&part->name));
    return !part->name.failed;
}

bool parts_add(Parts *parts, const Event *event, const Toolset *tools) {
    const Slice text = event->text;
    if (event->kind == EVENT_CALL)
        return add_call(parts, text, tools);
    const PartKind kind = event->kind == EVENT_REASONING ? PART_REASONING
                          : event->kind == EVENT_TEXT    ? PART_TEXT
                                                         : PART_CALL;
    Part *part = parts->count && parts->items[parts->count - 1].kind == kind ? &parts->items[parts->count - 1] : NULL;
    if (kind == PART_TEXT && !(part && part->text.length) && !slice_trim(text).length) {
        buffer_append(&parts->blank, text.data, text.length);
        return !parts->blank.failed;
    }
    part = part ?: parts_open(parts, kind);
    if (!part)
        return false;
    if (part_tool_kind(part) == TOOL_CUSTOM) {
        buffer_append(&part->escaped, text.data, text.length);
        decode_input(part);
    } else {
        buffer_append(&part->text, buffer_string(&parts->blank), parts->blank.length);
        buffer_append(&part->text, text.data, text.length);
        buffer_truncate(&parts->blank, 0);
    }
    return !part->text.failed;
}

void parts_free(Parts *parts) {
    for (size_t i = 0; i < parts->count; i++) {
        buffer_free(&parts->items[i].text);
        buffer_free(&parts->items[i].name);
        buffer_free(&parts->items[i].escaped);
    }
    free(parts->items);
    buffer_free(&parts->blank);
}

void parts_stream(Parts *parts, const PartWriter *writer, void *user, bool has_ended, Buffer *out) {
    for (size_t index = parts->opened - (parts->opened > 0); index < parts->count; index++) {
        const Buffer *text = &parts->items[index].text;
        if (index == parts->opened) {
            writer->open(user, parts->opened++, out);
            parts->sent = 0;
        }
        if (text->length > parts->sent)
            writer->extend(user, index, (Slice){text->data + parts->sent, text->length - parts->sent}, out);
        parts->sent = text->length;
        if (has_ended || index + 1 < parts->count)
            writer->close(user, index, out);
    }
}
