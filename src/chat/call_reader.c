// Each state has a step, which takes some of the input and may change the state. The tagged form only resembles XML:
// nothing in a value is escaped, so a tag there ends it only if what follows fits.
#include "chat/call_reader.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/conversation.h"
#include "chat/lookahead.h"
#include "chat/parameter.h"

#define JSON_HEAD(key) "{ \"name\" : \"*\" , \"" key "\" : |{"

typedef struct {
    char text[MAX_LOOKAHEAD + 3];
} Name;

static Name name_of(const char *border, Slice name) {
    Name copy;
    snprintf(copy.text, sizeof copy.text, "%s%.*s%s", border, (int)name.length, name.data, border);
    return copy;
}

static const Tool *find_tool(const CallReader *reader, Slice name) {
    return toolset_find(reader->reading.tools, name_of("", name).text);
}

static void give_arguments(CallReader *reader) {
    if (reader->arguments.length && !reader->arguments.failed)
        reader->reading.give(reader->reading.user, PIECE_ARGUMENTS, slice_of_buffer(&reader->arguments));
    buffer_truncate(&reader->arguments, 0);
}

static void give_text(CallReader *reader, Slice text) {
    give_arguments(reader);
    reader->reading.give(reader->reading.user, PIECE_TEXT, text);
    reader->has_text = true;
    reader->is_whole = false;
    reader->claimed = 0;
}

static void open_call(CallReader *reader, Slice name, CallState state) {
    give_arguments(reader);
    reader->is_over = reader->calls && reader->reading.one_call;
    if (reader->is_over)
        return;
    reader->tool = find_tool(reader, name);
    reader->reading.give(reader->reading.user, PIECE_NAME, reader->tool ? tool_name(reader->tool) : name);
    reader->calls++;
    reader->is_whole = false;
    reader->state = state;
    buffer_truncate(&reader->keys, 0);
}

static void close_call(CallReader *reader, bool by_model, CallState state) {
    reader->is_whole = by_model && reader->tool;
    reader->state = state;
}

// The bytes that this and the steps below take are returned, and counted as the call's.
static size_t claim(CallReader *reader, size_t length) {
    reader->claimed += length;
    return length;
}

static size_t begin(CallReader *reader, const Lookahead *look, CallState state) {
    if (state == IN_JSON_UNKNOWN) {
        buffer_append(&reader->value, look->text.data, look->length);
        reader->state = state;
    } else {
        open_call(reader, look->name, state);
    }
    reader->claimed = 0;
    return claim(reader, look->length);
}

// The state that a call at the front of the text leads to, or IN_TEXT if there is none. With no tags around it, only
// the name of a tool makes a call.
static CallState find_opening(const CallReader *reader, Lookahead *look) {
    const CallReading *reading = &reader->reading;
    if (reading->format == CALLS_BARE) {
        if (lookahead_sees(look, " " JSON_HEAD("parameters")) && find_tool(reader, look->name))
            return IN_JSON_ARGUMENTS;
        return !reading->is_checked && lookahead_sees(look, " |{") ? IN_JSON_UNKNOWN : IN_TEXT;
    }
    if (lookahead_sees(look, " " CALL_OPEN " <function=*>") ||
        (reading->format == CALLS_TAGGED && !reading->is_checked && lookahead_sees(look, " <function=*>") &&
         find_tool(reader, look->name)))
        return IN_PARAMETERS;
    if (lookahead_sees(look, " " CALL_OPEN " " JSON_HEAD("arguments")))
        return IN_JSON_ARGUMENTS;
    return lookahead_sees(look, " " CALL_OPEN " |{") ? IN_JSON_UNKNOWN : IN_TEXT;
}

// Up to the next byte at which a tag, or the white space before one, could start.
static size_t plain_length(Slice text, size_t length) {
    while (length < text.length && text.data[length] != '<' && !is_white_space(text.data[length]))
        length++;
    return length;
}

static size_t step_in_text(CallReader *reader, Lookahead *look) {
    const CallReading *reading = &reader->reading;
    if (reader->has_text && (reading->only_at_start || reading->format == CALLS_BARE)) {
        give_text(reader, look->text);
        return look->text.length;
    }
    if (reader->claimed && (lookahead_sees(look, " " CALL_CLOSE) || lookahead_sees(look, " </function>") ||
                            lookahead_sees(look, " ;") || lookahead_sees(look, " $")))
        return claim(reader, look->length);
    const CallState state = find_opening(reader, look);
    if (look->waits)
        return 0;
    if (state != IN_TEXT)
        return begin(reader, look, state);
    size_t blank = 0;
    while (blank < look->text.length && is_white_space(look->text.data[blank]))
        blank++;
    if (blank && reader->calls && !reader->has_text)
        return claim(reader, blank);
    const size_t length = blank == look->text.length ? blank : plain_length(look->text, blank + 1);
    give_text(reader, (Slice){look->text.data, length});
    return length;
}

static MemberTypes types_of(const CallReader *reader, Slice key) {
    SchemaReferences references = {.root = reader->tool ? tool_parameters(reader->tool) : NULL};
    const MemberTypes types = schema_member_types(&references, &(PathStep){.key = name_of("", key).text}, 1);
    schema_references_free(&references);
    return types;
}

static void add_to_value(CallReader *reader, Slice text) {
    if (!reader->streams) {
        buffer_append(&reader->value, text.data, text.length);
        text = slice_of_buffer(&reader->value);
        reader->streams = parameter_is_string(text, reader->types);
        buffer_append_string(&reader->arguments, reader->streams ? "\"" : "");
    }
    if (reader->streams)
        json_write_escaped(text, &reader->arguments);
}

static void open_value(CallReader *reader, Slice key) {
    buffer_append_string(&reader->arguments, reader->keys.length ? ",\"" : "{\"");
    json_write_escaped(key, &reader->arguments);
    buffer_append_string(&reader->arguments, "\":");
    buffer_append_string(&reader->keys, name_of("\n", key).text);
    reader->types = types_of(reader, key).types;
    reader->streams = false;
    reader->state = IN_VALUE;
    add_to_value(reader, slice_of(""));
}

static void close_value(CallReader *reader) {
    if (reader->streams)
        buffer_append_string(&reader->arguments, "\"");
    else
        parameter_write(slice_of_buffer(&reader->value), reader->types, reader->reading.is_checked, &reader->arguments);
    buffer_truncate(&reader->value, 0);
    reader->state = IN_PARAMETERS;
}

static void close_parameters(CallReader *reader, bool by_model) {
    buffer_append_string(&reader->arguments, reader->keys.length ? "}" : "{}");
    close_call(reader, by_model, IN_TEXT);
}

static size_t step_in_parameters(CallReader *reader, Lookahead *look) {
    if (lookahead_sees(look, " <parameter=*>?"))
        open_value(reader, look->name);
    else if (lookahead_sees(look, " </function>") || lookahead_sees(look, " " CALL_CLOSE))
        close_parameters(reader, true);
    else if (!reader->keys.length && lookahead_sees(look, " |{"))
        reader->state = IN_JSON_ARGUMENTS;
    else if (lookahead_sees(look, "|"))
        close_parameters(reader, false);
    return look->waits ? 0 : claim(reader, look->length);
}

static bool is_missing_parameter(const CallReader *reader, Slice key) {
    return (!reader->tool || types_of(reader, key).is_listed) &&
           !strstr(buffer_string(&reader->keys), name_of("\n", key).text);
}

// The format has one newline on each side of a value, and all others are the value's own.
static bool sees_end_of_value(const CallReader *reader, Lookahead *look) {
    static const char *const ENDS[] = {
        "\n</parameter>| <parameter=",
        "?</parameter>| </function>",
        "?</parameter>| " CALL_CLOSE,
        "?</parameter>| $",
        "?|</function> " CALL_CLOSE " $",
        "?|</function> " CALL_CLOSE " " CALL_OPEN,
        "?|</function> $",
        "\n|" CALL_CLOSE " $",
        "\n|" CALL_CLOSE " " CALL_OPEN,
        "\n|$",
    };
    if (reader->reading.is_checked)
        return lookahead_sees(look, "\n</parameter>");
    for (size_t i = 0; i < COUNT_OF(ENDS); i++)
        if (lookahead_sees(look, ENDS[i]))
            return true;
    return (lookahead_sees(look, "</parameter>| <parameter=*>") || lookahead_sees(look, "\n|<parameter=*>")) &&
           is_missing_parameter(reader, look->name);
}

static size_t step_in_value(CallReader *reader, Lookahead *look) {
    if (sees_end_of_value(reader, look)) {
        close_value(reader);
        return claim(reader, look->length);
    }
    if (look->waits)
        return 0;
    const size_t length = plain_length(look->text, 1);
    add_to_value(reader, (Slice){look->text.data, length});
    return claim(reader, length);
}

static size_t step_in_json_arguments(CallReader *reader, Lookahead *look) {
    const size_t length = json_mender_feed(&reader->mender, look->text, &reader->arguments);
    const bool is_open = json_mender_is_open(&reader->mender);
    if (!is_open || length < look->text.length) {
        json_mender_close(&reader->mender, &reader->arguments);
        close_call(reader, !is_open, IN_JSON_TAIL);
    }
    return claim(reader, length);
}

static size_t step_in_json_tail(CallReader *reader, Lookahead *look) {
    const char byte = look->text.data[0];
    if (byte == '}' || byte == '<')
        reader->state = IN_TEXT;
    return claim(reader, byte != '<');
}

static bool read_whole_call(CallReader *reader, json_object *call, bool by_model) {
    const Slice name = json_slice(json_member(call, "name"));
    json_object *given = json_member(call, "arguments") ?: json_member(call, "parameters");
    if (!name.length || name.length > MAX_LOOKAHEAD ||
        (reader->reading.format == CALLS_BARE && !(given && find_tool(reader, name))))
        return false;
    open_call(reader, name, IN_TEXT);
    if (reader->is_over)
        return true;
    json_object *arguments =
        json_object_is_type(given, json_type_object) ? json_object_get(given) : call_arguments_parse(json_slice(given));
    reader->arguments.failed |= !arguments;
    json_write(arguments, &reader->arguments);
    json_object_put(arguments);
    close_call(reader, by_model, IN_TEXT);
    return true;
}

static void close_unknown(CallReader *reader, bool may_be_call) {
    const bool by_model = !json_mender_is_open(&reader->mender);
    json_mender_close(&reader->mender, &reader->mended);
    json_object *call = NULL;
    Error err = {0};
    reader->state = IN_TEXT;
    if (!may_be_call || !json_parse(reader->mended.data, reader->mended.length, &call, &err) ||
        !read_whole_call(reader, call, by_model))
        give_text(reader, slice_of_buffer(&reader->value));
    reader->mended.failed |= err.code == ERROR_MEMORY;
    json_object_put(call);
    buffer_truncate(&reader->mended, 0);
    buffer_truncate(&reader->value, 0);
}

static size_t step_in_json_unknown(CallReader *reader, Lookahead *look) {
    const size_t length = claim(reader, json_mender_feed(&reader->mender, look->text, &reader->mended));
    buffer_append(&reader->value, look->text.data, length);
    if (!json_mender_is_open(&reader->mender) || length < look->text.length)
        close_unknown(reader, true);
    return length;
}

static void read_held(CallReader *reader, bool has_ended) {
    static size_t (*const STEPS[])(CallReader *reader, Lookahead *look) = {
        [IN_TEXT] = step_in_text,           [IN_PARAMETERS] = step_in_parameters,
        [IN_VALUE] = step_in_value,         [IN_JSON_ARGUMENTS] = step_in_json_arguments,
        [IN_JSON_TAIL] = step_in_json_tail, [IN_JSON_UNKNOWN] = step_in_json_unknown,
    };
    size_t at = 0;
    Lookahead look = {0};
    while (at < reader->held.length && !look.waits && !reader->is_over) {
        look = (Lookahead){{reader->held.data + at, reader->held.length - at},
                           .has_ended = has_ended,
                           .is_verbatim = reader->reading.is_checked && reader->state == IN_PARAMETERS};
        at += STEPS[reader->state](reader, &look);
    }
    buffer_drop_front(&reader->held, reader->is_over ? reader->held.length : at);
}

void call_reader_feed(CallReader *reader, Slice text) {
    buffer_append(&reader->held, text.data, text.length);
    read_held(reader, false);
    give_arguments(reader);
}

// What is held after a cut is half a tag, unless it is in the text.
void call_reader_finish(CallReader *reader, bool was_cut) {
    if (!was_cut || (reader->state == IN_TEXT && !reader->claimed))
        read_held(reader, true);
    if (reader->state == IN_JSON_UNKNOWN)
        close_unknown(reader, !was_cut);
    if (!was_cut && reader->state == IN_VALUE)
        close_value(reader);
    if (!was_cut && reader->state == IN_PARAMETERS)
        close_parameters(reader, false);
    if (!was_cut)
        json_mender_close(&reader->mender, &reader->arguments);
    give_arguments(reader);
}

bool call_reader_ends_in_call(const CallReader *reader) {
    return reader->is_whole && reader->state == IN_TEXT && !slice_trim(slice_of_buffer(&reader->held)).length;
}

bool call_reader_is_in_value(const CallReader *reader) {
    return reader->state == IN_VALUE && !slice_trim(slice_of_buffer(&reader->held)).length;
}

bool call_reader_failed(const CallReader *reader) {
    return reader->held.failed || reader->keys.failed || reader->value.failed || reader->mended.failed ||
           reader->arguments.failed;
}

void call_reader_free(CallReader *reader) {
    buffer_free(&reader->held);
    buffer_free(&reader->keys);
    buffer_free(&reader->value);
    buffer_free(&reader->mended);
    buffer_free(&reader->arguments);
    json_mender_free(&reader->mender);
}
