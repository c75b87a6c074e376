// A call is the whole answer, with nothing around it, so only the name of a tool tells it from other JSON:
//
//     {"name": "read", "parameters": {"path": "a.c"}}
#include "chat/formats/hermes.h"
#include "chat/output/answer_grammar.h"
#include "chat/output/call_parser.h"

static bool read_opening(CallParser *parser, Lookahead *look) {
    if (lookahead_sees(look, " " JSON_CALL_HEAD("parameters")) && call_parser_offers(parser, look->name))
        return call_parser_open(parser, look->name, &IN_JSON_MEMBER);
    return !parser->syntax.is_checked && lookahead_sees(look, " |{") && call_parser_open_object(parser, look);
}

static bool build_grammar(const CallGrammar *calls, NodeId *out, Error *err) {
    const CallSpelling spelling = {.before_name = call_grammar_literal(calls, "{\"name\": "),
                                   .is_name_quoted = true,
                                   .after_name = call_grammar_literal(calls, ", \"parameters\": "),
                                   .after_arguments = call_grammar_literal(calls, "}")};
    return call_grammar_series(calls, &spelling, out, err);
}

static void write_call(Slice name, Slice arguments, Buffer *out) {
    buffer_append_string(out, "{\"name\": \"");
    json_write_escaped(name, out);
    buffer_append_string(out, "\", \"parameters\": ");
    buffer_append(out, arguments.data, arguments.length);
    buffer_append_string(out, "}");
}

const ChatFormat LLAMA3 = {
    .reasoning = &THINK_TAGS,
    .shown_call = "{\"name\": \"" TRIAL_TOOL "\", \"parameters\":",
    .fills_answer = true,
    .read_opening = read_opening,
    .trailers = HERMES_TRAILERS,
    .grammar = build_grammar,
    .free_text = "^(?!\\s*\\{\\s*\"name\")",
    .write_call = write_call,
};
