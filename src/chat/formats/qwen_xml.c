// A call has a tag for each argument. A string is written bare, and any other value as JSON:
//
//     <tool_call>
//     <function=read>
//     <parameter=path>
//     a.c
//     </parameter>
//     </function>
//     </tool_call>
//
// This only resembles XML. Nothing in a value is escaped, so a tag there ends it only if what follows fits.
#include "chat/formats/hermes.h"
#include "chat/output/answer_grammar.h"
#include "chat/output/call_parser.h"

#define OPEN HERMES_CALL_OPEN
#define CLOSE HERMES_CALL_CLOSE

// Some models write a tag as XML has it, with name="NAME".
#define SEES_TAG(look, before, tag, after) \
    (lookahead_sees(look, before "<" tag " =*>" after) || lookahead_sees(look, before "<" tag " name =*>" after))

static const CallState BETWEEN_VALUES, IN_VALUE;

static size_t step_between_values(CallParser *parser, Lookahead *look) {
    look->is_verbatim = parser->syntax.is_checked;
    if (SEES_TAG(look, " ", "parameter", "?") ||
        (lookahead_sees(look, " <parameter *>?") && call_parser_lists_key(parser, look->name)))
        call_parser_open_value(parser, look->name, &IN_VALUE);
    else if (lookahead_sees(look, " </function>") || lookahead_sees(look, " " CLOSE))
        call_parser_close_values(parser, true);
    else if (!parser->keys.length && lookahead_sees(look, " |{"))
        parser->state = &IN_JSON_MEMBER;
    else if (lookahead_sees(look, "|"))
        call_parser_close_values(parser, false);
    return look->waits ? 0 : look->length;
}

// The format has one newline on each side of a value, and all others are the value's own.
static bool sees_end_of_value(CallParser *parser, Lookahead *look) {
    static const char *const ENDS[] = {
        "\n</parameter>| <parameter",
        "?</parameter>| </function>",
        "?</parameter>| " CLOSE,
        "?</parameter>| $",
        "?|</function> " CLOSE " $",
        "?|</function> " CLOSE " " OPEN,
        "?|</function> $",
        "\n|" CLOSE " $",
        "\n|" CLOSE " " OPEN,
        "\n|$",
        NULL,
    };
    if (parser->syntax.is_checked)
        return lookahead_sees(look, "\n</parameter>");
    return lookahead_sees_any(look, ENDS) ||
           ((SEES_TAG(look, "</parameter>| ", "parameter", "") || SEES_TAG(look, "\n|", "parameter", "")) &&
            call_parser_lacks_key(parser, look->name));
}

static size_t step_in_value(CallParser *parser, Lookahead *look) {
    if (sees_end_of_value(parser, look)) {
        call_parser_close_value(parser, &BETWEEN_VALUES);
        return look->length;
    }
    return look->waits ? 0 : call_parser_add_to_value(parser, look);
}

static void finish_between_values(CallParser *parser) {
    call_parser_close_values(parser, false);
}

static void finish_in_value(CallParser *parser) {
    call_parser_close_value(parser, &BETWEEN_VALUES);
    finish_between_values(parser);
}

static const CallState BETWEEN_VALUES = {.step = step_between_values, .finish = finish_between_values};
static const CallState IN_VALUE = {.step = step_in_value, .finish = finish_in_value, .is_bare_value = true};

bool qwen_xml_read_tagged_opening(CallParser *parser, Lookahead *look) {
    return SEES_TAG(look, " " OPEN " ", "function", "") && call_parser_open(parser, look->name, &BETWEEN_VALUES);
}

// With no outer tag, only the name of a tool makes a call.
static bool read_opening(CallParser *parser, Lookahead *look) {
    if (qwen_xml_read_tagged_opening(parser, look))
        return true;
    if (!parser->syntax.is_checked && SEES_TAG(look, " ", "function", "") && call_parser_offers(parser, look->name))
        return call_parser_open(parser, look->name, &BETWEEN_VALUES);
    return hermes_read_json_opening(parser, look);
}

static bool build_grammar(const CallGrammar *calls, NodeId *out, Error *err) {
    static const TagSyntax TAGS = {
        .before_member = "\n",
        .before_key = "<parameter=",
        .key_pattern = "^[^>\\n\\x00]{1,64}$",
        .after_key = ">\n",
        .after_value = "\n</parameter>",
    };
    const CallSpelling spelling = {.before_name = call_grammar_literal(calls, OPEN "\n<function="),
                                   .after_name = call_grammar_literal(calls, ">"),
                                   .tags = &TAGS,
                                   .after_arguments = call_grammar_literal(calls, "\n</function>\n" CLOSE),
                                   .separator = "\n"};
    return call_grammar_series(calls, &spelling, out, err);
}

const ChatFormat QWEN_XML = {
    .reasoning = &THINK_TAGS,
    .shown_call = OPEN " <function=" TRIAL_TOOL "> <parameter=x>",
    .call_open = OPEN,
    .read_opening = read_opening,
    .trailers = HERMES_TRAILERS,
    .restarts = HERMES_RESTARTS,
    .grammar = build_grammar,
    .free_text = HERMES_FREE_TEXT,
};
