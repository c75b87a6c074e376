#include "chat/output/call_parser.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "chat/conversation.h"
#include "chat/output/parameter.h"

typedef struct {
    char text[MAX_LOOKAHEAD + 3];
} Name;

static Name name_of(const char *border, Slice name) {
    Name copy;
    snprintf(copy.text, sizeof copy.text, "%s%.*s%s", border, (int)name.length, name.data, border);
    return copy;
}

static const Tool *find_tool(const CallParser *parser, Slice name) {
    return toolset_find(parser->syntax.tools, name_of("", name).text);
}

static MemberTypes types_of(CallParser *parser, Slice key) {
    return schema_member_types(&parser->retyper.schema, &(PathStep){.key = name_of("", key).text}, 1);
}

static Slice without_quotes(Slice name) {
    Slice bare = name;
    while (bare.length && strchr("\"'`", *bare.data))
        bare = (Slice){bare.data + 1, bare.length - 1};
    while (bare.length && strchr("\"'`", bare.data[bare.length - 1]))
        bare.length--;
    return bare.length ? bare : name;
}

static Slice tool_meant(const CallParser *parser, Slice name) {
    return find_tool(parser, name) ? name : without_quotes(name);
}

static Slice key_meant(CallParser *parser, Slice key) {
    const Slice bare = parser->syntax.is_checked ? key : without_quotes(key);
    return bare.length == key.length || types_of(parser, key).is_listed ? key : bare;
}

static void start_piece(CallParser *parser, PieceKind kind) {
    buffer_append(&parser->pieces, (char[]){PIECE_MARK, (char)kind}, 2);
    parser->kind = kind;
}

static void give_arguments(CallParser *parser) {
    const Slice arguments = slice_of_buffer(&parser->arguments);
    if (arguments.length && parser->kind != PIECE_ARGUMENTS)
        start_piece(parser, PIECE_ARGUMENTS);
    if (parser->syntax.is_checked)
        buffer_append(&parser->pieces, arguments.data, arguments.length);
    else
        retyper_feed(&parser->retyper, arguments, &parser->pieces);
    buffer_truncate(&parser->arguments, 0);
}

static void give_text(CallParser *parser, Slice text) {
    if (parser->kind != PIECE_TEXT)
        start_piece(parser, PIECE_TEXT);
    buffer_append(&parser->pieces, text.data, text.length);
    parser->has_text = true;
    parser->is_whole = false;
    parser->claimed = 0;
}

static void open_call(CallParser *parser, Slice name) {
    parser->tool = find_tool(parser, name);
    name = parser->tool ? tool_name(parser->tool) : name;
    start_piece(parser, PIECE_NAME);
    buffer_append(&parser->pieces, name.data, name.length);
    retyper_free(&parser->retyper);
    parser->retyper.schema.root = parser->tool ? tool_parameters(parser->tool) : NULL;
    parser->has_call = true;
    parser->is_whole = false;
    buffer_truncate(&parser->keys, 0);
}

static void close_call(CallParser *parser, bool by_model) {
    parser->is_whole = by_model && parser->tool;
    parser->state = NULL;
}

bool call_parser_offers(const CallParser *parser, Slice name) {
    return find_tool(parser, tool_meant(parser, name)) != NULL;
}

bool call_parser_open(CallParser *parser, Slice name, const CallState *state) {
    open_call(parser, tool_meant(parser, name));
    parser->state = state;
    return true;
}

static bool may_start_marker(char byte) {
    return ispunct((unsigned char)byte) || is_white_space(byte) || byte == CONTROL_MARK;
}

// The first `length` bytes, and those up to where a marker, or the white space before one, could start.
static Slice plain_run(Slice text, size_t length) {
    while (length < text.length && !may_start_marker(text.data[length]))
        length++;
    return (Slice){text.data, length};
}

static size_t step_in_text(CallParser *parser, Lookahead *look) {
    const ChatFormat *format = parser->syntax.format;
    if (parser->has_text && (parser->syntax.only_at_start || format->fills_answer)) {
        give_text(parser, look->text);
        return look->text.length;
    }
    if (parser->claimed && (lookahead_sees_any(look, format->trailers) || lookahead_sees(look, " $"))) {
        parser->claimed += look->length;
        return look->length;
    }
    if (format->read_opening(parser, look)) {
        parser->claimed = look->length;
        return look->length;
    }
    if (look->waits)
        return 0;
    size_t blank = 0;
    while (blank < look->text.length && is_white_space(look->text.data[blank]))
        blank++;
    if (blank && parser->has_call && !parser->has_text) {
        parser->claimed += blank;
        return blank;
    }
    const Slice text = blank == look->text.length ? look->text : plain_run(look->text, blank + 1);
    give_text(parser, text);
    return text.length;
}

bool call_parser_lists_key(CallParser *parser, Slice key) {
    return types_of(parser, key_meant(parser, key)).is_listed;
}

bool call_parser_lacks_key(CallParser *parser, Slice key) {
    return (!parser->tool || call_parser_lists_key(parser, key)) &&
           !strstr(buffer_string(&parser->keys), name_of("\n", key_meant(parser, key)).text);
}

static void add_to_value(CallParser *parser, Slice text) {
    if (!parser->streams) {
        buffer_append(&parser->value, text.data, text.length);
        text = slice_of_buffer(&parser->value);
        parser->streams = parameter_is_string(text, parser->types);
        buffer_append_string(&parser->arguments, parser->streams ? "\"" : "");
    }
    if (parser->streams)
        json_write_escaped(text, &parser->arguments);
}

void call_parser_open_value(CallParser *parser, Slice key, const CallState *state) {
    key = key_meant(parser, key);
    buffer_append_string(&parser->arguments, parser->keys.length ? ",\"" : "{\"");
    json_write_escaped(key, &parser->arguments);
    buffer_append_string(&parser->arguments, "\":");
    buffer_append_string(&parser->keys, name_of("\n", key).text);
    parser->types = types_of(parser, key).types;
    parser->streams = false;
    parser->state = state;
    add_to_value(parser, slice_of(""));
}

size_t call_parser_add_to_value(CallParser *parser, const Lookahead *look) {
    const Slice text = plain_run(look->text, 1);
    const size_t marks = *text.data == CONTROL_MARK;
    add_to_value(parser, (Slice){text.data + marks, text.length - marks});
    return text.length;
}

void call_parser_close_value(CallParser *parser, const CallState *state) {
    if (parser->streams)
        buffer_append_string(&parser->arguments, "\"");
    else
        parameter_write(slice_of_buffer(&parser->value), parser->types, parser->syntax.is_checked, &parser->arguments);
    buffer_truncate(&parser->value, 0);
    parser->state = state;
}

void call_parser_close_values(CallParser *parser, bool by_model) {
    buffer_append_string(&parser->arguments, parser->keys.length ? "}" : "{}");
    close_call(parser, by_model);
}

// JSON is taken a byte at a time, so that no step lies both inside and outside a string.
static size_t step_in_json_arguments(CallParser *parser, Lookahead *look) {
    const size_t length = json_mender_feed(&parser->mender, (Slice){look->text.data, 1}, &parser->arguments);
    const bool is_open = json_mender_is_open(&parser->mender);
    if (!is_open || !length) {
        json_mender_close(&parser->mender, &parser->arguments);
        close_call(parser, !is_open);
    }
    return length;
}

// What is left of a call's object after its arguments, such as an id.
static size_t step_in_json_tail(CallParser *parser, Lookahead *look) {
    const char byte = look->text.data[0];
    if (byte == '}' || json_mender_stops_at(byte))
        parser->state = NULL;
    return !json_mender_stops_at(byte);
}

static size_t step_in_json_member(CallParser *parser, Lookahead *look) {
    static const CallState IN_JSON_TAIL = {.step = step_in_json_tail};
    const size_t length = step_in_json_arguments(parser, look);
    parser->state = parser->state ?: &IN_JSON_TAIL;
    return length;
}

const CallState IN_JSON_ARGUMENTS = {.step = step_in_json_arguments}, IN_JSON_MEMBER = {.step = step_in_json_member};

// Arguments that are no object, and do not plainly mean one, are passed on under a key.
static void write_arguments(json_object *given, Buffer *out) {
    const bool is_text = !given || json_object_is_type(given, json_type_string);
    if (is_text && !slice_trim(json_slice(given)).length) {
        buffer_append_string(out, "{}");
    } else if (!parameter_convert_object(given, out)) {
        buffer_append_string(out, "{\"" UNPARSED_ARGUMENTS "\":");
        json_write(given, out);
        buffer_append_string(out, "}");
    }
}

static bool read_whole_call(CallParser *parser, json_object *call, bool by_model) {
    const Slice name = json_slice(json_member(call, "name"));
    json_object *given = call_arguments(call);
    const bool has_opening = !parser->syntax.format->fills_answer; // which shows that the object is a call
    if (!name.length || name.length > MAX_LOOKAHEAD || !(has_opening || (given && find_tool(parser, name))))
        return false;
    open_call(parser, name);
    write_arguments(given, &parser->arguments);
    close_call(parser, by_model);
    return true;
}

static void close_object(CallParser *parser, bool may_be_call) {
    const bool by_model = !json_mender_is_open(&parser->mender);
    json_mender_close(&parser->mender, &parser->mended);
    json_object *call = NULL;
    Error err = {0};
    parser->state = NULL;
    if (!may_be_call || !json_parse(parser->mended.data, parser->mended.length, &call, &err) ||
        !read_whole_call(parser, call, by_model))
        give_text(parser, slice_of_buffer(&parser->value));
    parser->mended.failed |= err.code == ERROR_MEMORY;
    json_object_put(call);
    buffer_truncate(&parser->mended, 0);
    buffer_truncate(&parser->value, 0);
}

static size_t step_in_object(CallParser *parser, Lookahead *look) {
    const size_t length = json_mender_feed(&parser->mender, (Slice){look->text.data, 1}, &parser->mended);
    buffer_append(&parser->value, look->text.data, length);
    if (!json_mender_is_open(&parser->mender) || !length)
        close_object(parser, true);
    return length;
}

static const CallState IN_OBJECT = {.step = step_in_object};

bool call_parser_open_object(CallParser *parser, const Lookahead *look) {
    buffer_append(&parser->value, look->text.data, look->length);
    parser->state = &IN_OBJECT;
    return true;
}

size_t call_parser_step(CallParser *parser, Lookahead *look) {
    if (!parser->state)
        return step_in_text(parser, look);
    const size_t length = parser->state->step(parser, look);
    if (parser->state || parser->kind != PIECE_TEXT) // or else an object has turned out to be text
        parser->claimed += length;
    give_arguments(parser);
    return length;
}

void call_parser_finish(CallParser *parser, bool was_cut) {
    if (parser->state == &IN_OBJECT)
        close_object(parser, !was_cut);
    if (!was_cut && parser->state && parser->state->finish)
        parser->state->finish(parser);
    (was_cut ? json_mender_cut : json_mender_close)(&parser->mender, &parser->arguments);
    give_arguments(parser);
    retyper_cut(&parser->retyper, &parser->pieces);
}

void call_parser_retract(CallParser *parser, size_t kept, Slice text) {
    buffer_truncate(&parser->pieces, kept);
    buffer_truncate(&parser->value, 0);
    buffer_truncate(&parser->mended, 0);
    json_mender_free(&parser->mender);
    retyper_free(&parser->retyper);
    parser->state = NULL;
    start_piece(parser, PIECE_TEXT);
    give_text(parser, text);
}

bool call_parser_failed(const CallParser *parser) {
    return parser->pieces.failed || parser->keys.failed || parser->value.failed || parser->mended.failed ||
           parser->arguments.failed || parser->retyper.schema.failed;
}

void call_parser_free(CallParser *parser) {
    buffer_free(&parser->pieces);
    buffer_free(&parser->keys);
    buffer_free(&parser->value);
    buffer_free(&parser->mended);
    buffer_free(&parser->arguments);
    json_mender_free(&parser->mender);
    retyper_free(&parser->retyper);
}
