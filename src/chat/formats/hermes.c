// A call is a JSON object between tags, and a newline parts it from the next:
//
//     <tool_call>
//     {"name": "read", "arguments": {"path": "a.c"}}
//     </tool_call>
#include "chat/formats/hermes.h"

#include "chat/output/answer_grammar.h"
#include "chat/output/call_parser.h"

#define OPEN HERMES_CALL_OPEN
#define CLOSE HERMES_CALL_CLOSE

const ReasoningFormat THINK_TAGS = {
    .open = "<think>",
    .close = "</think>",
    .opening = "<think>\n",
    .closing = "\n</think>\n\n",
    .markers = (const PhaseMarker[]){{"<think>", PHASE_UNDECIDED, PHASE_REASONING},
                                     {"</think>", PHASE_REASONING, PHASE_ANSWER},
                                     {"</think>", PHASE_UNDECIDED, PHASE_ANSWER}, // repeats the prompt's empty block
                                     {0}},
};

const char *const HERMES_TRAILERS[] = {" " CLOSE, " </function>", " ;", NULL};
const char *const HERMES_RESTARTS[] = {" " OPEN " <function", " " OPEN " { \"", NULL};

const char HERMES_TOOLS_OPENING[] = "You can call these functions:\n<tools>\n";
const char HERMES_TOOLS_CLOSING[] =
    "</tools>\nTo call one, write this and wait for its result, which will come in tool_response tags:\n" OPEN
    "\n{\"name\": \"NAME\", \"arguments\": {\"PARAMETER\": VALUE}}\n" CLOSE;

bool hermes_read_json_opening(CallParser *parser, Lookahead *look) {
    if (lookahead_sees(look, " " OPEN " " JSON_CALL_HEAD("arguments")))
        return call_parser_open(parser, look->name, &IN_JSON_MEMBER);
    return lookahead_sees(look, " " OPEN " |{") && call_parser_open_object(parser, look);
}

static bool read_opening(CallParser *parser, Lookahead *look) {
    return qwen_xml_read_tagged_opening(parser, look) || hermes_read_json_opening(parser, look);
}

static bool build_grammar(const CallGrammar *calls, NodeId *out, Error *err) {
    const CallSpelling spelling = {.before_name = call_grammar_literal(calls, OPEN "\n{\"name\": "),
                                   .is_name_quoted = true,
                                   .after_name = call_grammar_literal(calls, ", \"arguments\": "),
                                   .after_arguments = call_grammar_literal(calls, "}\n" CLOSE),
                                   .separator = "\n"};
    return call_grammar_series(calls, &spelling, out, err);
}

static void write_call(Slice name, Slice arguments, Buffer *out) {
    buffer_append_string(out, OPEN "\n{\"name\": \"");
    json_write_escaped(name, out);
    buffer_append_string(out, "\", \"arguments\": ");
    buffer_append(out, arguments.data, arguments.length);
    buffer_append_string(out, "}\n" CLOSE);
}

const ChatFormat HERMES = {
    .reasoning = &THINK_TAGS,
    .shown_call = OPEN " { \"name\" : \"" TRIAL_TOOL "\" , \"arguments\" :",
    .instruction = OPEN " { \"name\" :",
    .call_open = OPEN,
    .read_opening = read_opening,
    .trailers = HERMES_TRAILERS,
    .restarts = HERMES_RESTARTS,
    .grammar = build_grammar,
    .free_text = HERMES_FREE_TEXT,
    .write_call = write_call,
};
