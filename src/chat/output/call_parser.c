// Each state has a step, which takes some of the input and may change the state. The tagged form only resembles XML:
// nothing in a value is escaped, so a tag there ends it only if what follows fits.
#include "chat/output/call_parser.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/conversation.h"
#include "chat/output/parameter.h"

#define JSON_HEAD(key) "{ \"name\" : \"*\" , \"" key "\" : |{"

// Some models write a tag as XML has it, with name="NAME".
#define SEES_TAG(look, before, tag, after) \
    (lookahead_sees(look, before "<" tag " =*>" after) || lookahead_sees(look, before "<" tag " name =*>" after))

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

static void open_call(CallParser *parser, Slice name, CallState state) {
    parser->tool = find_tool(parser, name);
    name = parser->tool ? tool_name(parser->tool) : name;
    start_piece(parser, PIECE_NAME);
    buffer_append(&parser->pieces, name.data, name.length);
    retyper_free(&parser->retyper);
    parser->retyper.schema.root = parser->tool ? tool_parameters(parser->tool) : NULL;
    parser->has_call = true;
    parser->is_whole = false;
    parser->state = state;
    buffer_truncate(&parser->keys, 0);
}

static void close_call(CallParser *parser, bool by_model, CallState state) {
    parser->is_whole = by_model && parser->tool;
    parser->state = state;
}

// The bytes that this and the steps below take are returned, and counted as the call's.
static size_t claim(CallParser *parser, size_t length) {
    parser->claimed += length;
    return length;
}

static size_t begin(CallParser *parser, const Lookahead *look, CallState state) {
    if (state == IN_JSON_UNKNOWN) {
        buffer_append(&parser->value, look->text.data, look->length);
        parser->state = state;
    } else {
        open_call(parser, tool_meant(parser, look->name), state);
    }
    parser->claimed = 0;
    return claim(parser, look->length);
}

// The state that a call at the front of the text leads to, or IN_TEXT if there is none. With no tags around it, only
// the name of a tool makes a call.
static CallState find_opening(const CallParser *parser, Lookahead *look) {
    const CallSyntax *syntax = &parser->syntax;
    if (syntax->format == CALLS_BARE) {
        if (lookahead_sees(look, " " JSON_HEAD("parameters")) && find_tool(parser, look->name))
            return IN_JSON_ARGUMENTS;
        return !syntax->is_checked && lookahead_sees(look, " |{") ? IN_JSON_UNKNOWN : IN_TEXT;
    }
    if (SEES_TAG(look, " " CALL_OPEN " ", "function", "") ||
        (syntax->format == CALLS_TAGGED && !syntax->is_checked && SEES_TAG(look, " ", "function", "") &&
         find_tool(parser, tool_meant(parser, look->name))))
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

static size_t step_in_text(CallParser *parser, Lookahead *look) {
    const CallSyntax *syntax = &parser->syntax;
    if (parser->has_text && (syntax->only_at_start || syntax->format == CALLS_BARE)) {
        give_text(parser, look->text);
        return look->text.length;
    }
    if (parser->claimed && (lookahead_sees(look, " " CALL_CLOSE) || lookahead_sees(look, " </function>") ||
                            lookahead_sees(look, " ;") || lookahead_sees(look, " $")))
        return claim(parser, look->length);
    const CallState state = find_opening(parser, look);
    if (look->waits)
        return 0;
    if (state != IN_TEXT)
        return begin(parser, look, state);
    size_t blank = 0;
    while (blank < look->text.length && is_white_space(look->text.data[blank]))
        blank++;
    if (blank && parser->has_call && !parser->has_text)
        return claim(parser, blank);
    const size_t length = blank == look->text.length ? blank : plain_length(look->text, blank + 1);
    give_text(parser, (Slice){look->text.data, length});
    return length;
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

static void open_value(CallParser *parser, Slice key) {
    buffer_append_string(&parser->arguments, parser->keys.length ? ",\"" : "{\"");
    json_write_escaped(key, &parser->arguments);
    buffer_append_string(&parser->arguments, "\":");
    buffer_append_string(&parser->keys, name_of("\n", key).text);
    parser->types = types_of(parser, key).types;
    parser->streams = false;
    parser->state = IN_VALUE;
    add_to_value(parser, slice_of(""));
}

static void close_value(CallParser *parser) {
    if (parser->streams)
        buffer_append_string(&parser->arguments, "\"");
    else
        parameter_write(slice_of_buffer(&parser->value), parser->types, parser->syntax.is_checked, &parser->arguments);
    buffer_truncate(&parser->value, 0);
    parser->state = IN_PARAMETERS;
}

static void close_parameters(CallParser *parser, bool by_model) {
    buffer_append_string(&parser->arguments, parser->keys.length ? "}" : "{}");
    close_call(parser, by_model, IN_TEXT);
}

static size_t step_in_parameters(CallParser *parser, Lookahead *look) {
    if (SEES_TAG(look, " ", "parameter", "?") ||
        (lookahead_sees(look, " <parameter *>?") && types_of(parser, key_meant(parser, look->name)).is_listed))
        open_value(parser, key_meant(parser, look->name));
    else if (lookahead_sees(look, " </function>") || lookahead_sees(look, " " CALL_CLOSE))
        close_parameters(parser, true);
    else if (!parser->keys.length && lookahead_sees(look, " |{"))
        parser->state = IN_JSON_ARGUMENTS;
    else if (lookahead_sees(look, "|"))
        close_parameters(parser, false);
    return look->waits ? 0 : claim(parser, look->length);
}

static bool is_missing_parameter(CallParser *parser, Slice key) {
    return (!parser->tool || types_of(parser, key).is_listed) &&
           !strstr(buffer_string(&parser->keys), name_of("\n", key).text);
}

// The format has one newline on each side of a value, and all others are the value's own.
static bool sees_end_of_value(CallParser *parser, Lookahead *look) {
    static const char *const ENDS[] = {
        "\n</parameter>| <parameter",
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
    if (parser->syntax.is_checked)
        return lookahead_sees(look, "\n</parameter>");
    for (size_t i = 0; i < COUNT_OF(ENDS); i++)
        if (lookahead_sees(look, ENDS[i]))
            return true;
    return (SEES_TAG(look, "</parameter>| ", "parameter", "") || SEES_TAG(look, "\n|", "parameter", "")) &&
           is_missing_parameter(parser, key_meant(parser, look->name));
}

static size_t step_in_value(CallParser *parser, Lookahead *look) {
    if (sees_end_of_value(parser, look)) {
        close_value(parser);
        return claim(parser, look->length);
    }
    if (look->waits)
        return 0;
    const size_t length = plain_length(look->text, 1);
    add_to_value(parser, (Slice){look->text.data, length});
    return claim(parser, length);
}

// JSON is taken a byte at a time, so that no step lies both inside and outside a string.
static size_t step_in_json_arguments(CallParser *parser, Lookahead *look) {
    const size_t length = json_mender_feed(&parser->mender, (Slice){look->text.data, 1}, &parser->arguments);
    const bool is_open = json_mender_is_open(&parser->mender);
    if (!is_open || !length) {
        json_mender_close(&parser->mender, &parser->arguments);
        close_call(parser, !is_open, IN_JSON_TAIL);
    }
    return claim(parser, length);
}

static size_t step_in_json_tail(CallParser *parser, Lookahead *look) {
    const char byte = look->text.data[0];
    if (byte == '}' || byte == '<')
        parser->state = IN_TEXT;
    return claim(parser, byte != '<');
}

// What is no object, and does not plainly mean one, is passed on under a key.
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
    if (!name.length || name.length > MAX_LOOKAHEAD ||
        (parser->syntax.format == CALLS_BARE && !(given && find_tool(parser, name))))
        return false;
    open_call(parser, name, IN_TEXT);
    write_arguments(given, &parser->arguments);
    close_call(parser, by_model, IN_TEXT);
    return true;
}

static void close_unknown(CallParser *parser, bool may_be_call) {
    const bool by_model = !json_mender_is_open(&parser->mender);
    json_mender_close(&parser->mender, &parser->mended);
    json_object *call = NULL;
    Error err = {0};
    parser->state = IN_TEXT;
    if (!may_be_call || !json_parse(parser->mended.data, parser->mended.length, &call, &err) ||
        !read_whole_call(parser, call, by_model))
        give_text(parser, slice_of_buffer(&parser->value));
    parser->mended.failed |= err.code == ERROR_MEMORY;
    json_object_put(call);
    buffer_truncate(&parser->mended, 0);
    buffer_truncate(&parser->value, 0);
}

static size_t step_in_json_unknown(CallParser *parser, Lookahead *look) {
    const size_t length =
        claim(parser, json_mender_feed(&parser->mender, (Slice){look->text.data, 1}, &parser->mended));
    buffer_append(&parser->value, look->text.data, length);
    if (!json_mender_is_open(&parser->mender) || !length)
        close_unknown(parser, true);
    return length;
}

size_t call_parser_step(CallParser *parser, Lookahead *look) {
    static size_t (*const STEPS[])(CallParser *parser, Lookahead *look) = {
        [IN_TEXT] = step_in_text,           [IN_PARAMETERS] = step_in_parameters,
        [IN_VALUE] = step_in_value,         [IN_JSON_ARGUMENTS] = step_in_json_arguments,
        [IN_JSON_TAIL] = step_in_json_tail, [IN_JSON_UNKNOWN] = step_in_json_unknown,
    };
    look->is_verbatim = parser->syntax.is_checked && parser->state == IN_PARAMETERS;
    const size_t length = STEPS[parser->state](parser, look);
    give_arguments(parser);
    return length;
}

void call_parser_finish(CallParser *parser, bool was_cut) {
    if (parser->state == IN_JSON_UNKNOWN)
        close_unknown(parser, !was_cut);
    if (!was_cut && parser->state == IN_VALUE)
        close_value(parser);
    if (!was_cut && parser->state == IN_PARAMETERS)
        close_parameters(parser, false);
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
    parser->state = IN_TEXT;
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
