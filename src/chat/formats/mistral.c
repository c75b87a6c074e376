// Mistral's models mark calls and reasoning with control tokens. Three spellings of a call are in use, newest first:
//
//     [TOOL_CALLS]read[ARGS]{"path": "a.c"}[TOOL_CALLS]read[ARGS]{"path": "b.c"}
//     [TOOL_CALLS]read[CALL_ID]a1B2c3D4e[ARGS]{"path": "a.c"}
//     [TOOL_CALLS][{"name": "read", "arguments": {"path": "a.c"}, "id": "a1B2c3D4e"}, {"name": ...}]
//
// A model may leave its id out, and one that it writes is dropped: the server gives each call an id that never repeats.
#include "chat/formats/format.h"
#include "chat/output/answer_grammar.h"
#include "chat/output/call_parser.h"

#define CALLS CONTROL("[TOOL_CALLS]")
#define CALL_ID CONTROL("[CALL_ID]")
#define ARGS CONTROL("[ARGS]")

#define ID_PATTERN "^[a-zA-Z0-9]{9}$"
#define FREE_TEXT "^(?![^]*\\[TOOL_CALLS\\])"

static const ReasoningFormat THINK_TOKENS = {
    .open = "[THINK]",
    .close = "[/THINK]",
    .opening = "[THINK]",
    .closing = "[/THINK]",
    .markers = (const PhaseMarker[]){{"[THINK]", PHASE_UNDECIDED, PHASE_REASONING},
                                     {"[/THINK]", PHASE_REASONING, PHASE_ANSWER},
                                     {0}},
};

static const char *const RESTARTS[] = {" " CALLS, NULL};

static void close_without_arguments(CallParser *parser) {
    call_parser_close_values(parser, false);
}

static size_t step_before_arguments(CallParser *parser, Lookahead *look) {
    if (lookahead_sees(look, " |{"))
        parser->state = &IN_JSON_ARGUMENTS;
    else if (lookahead_sees(look, "|"))
        close_without_arguments(parser);
    return look->waits ? 0 : look->length;
}

static const CallState BEFORE_ARGUMENTS = {.step = step_before_arguments, .finish = close_without_arguments};

// A call that lacks [ARGS] counts if it names a tool.
static bool read_named_opening(CallParser *parser, Lookahead *look) {
    const bool opens = lookahead_sees(look, " " CALLS "*" ARGS) ||
                       lookahead_sees(look, " " CALLS "*" CALL_ID "*" ARGS) ||
                       (lookahead_sees(look, " " CALLS "* |{") && call_parser_offers(parser, look->name));
    return opens && call_parser_open(parser, look->name, &BEFORE_ARGUMENTS);
}

static bool read_list_opening(CallParser *parser, Lookahead *look) {
    const bool follows_call = parser->claimed > 0;
    if (lookahead_sees(look, " " CALLS " [ " JSON_CALL_HEAD("arguments")) ||
        (follows_call && lookahead_sees(look, " , " JSON_CALL_HEAD("arguments"))))
        return call_parser_open(parser, look->name, &IN_JSON_MEMBER);
    const bool opens = lookahead_sees(look, " " CALLS " [ |{") || lookahead_sees(look, " " CALLS " |{") ||
                       (follows_call && lookahead_sees(look, " , |{"));
    return opens && call_parser_open_object(parser, look);
}

static bool build_named_calls(const CallGrammar *calls, NodeId id, NodeId *out, Error *err) {
    const CallSpelling spelling = {.before_name = call_grammar_literal(calls, CALLS),
                                   .after_name = SEQUENCE(calls->grammar, id, call_grammar_literal(calls, ARGS)),
                                   .after_arguments = NODE_EMPTY,
                                   .separator = ""};
    return call_grammar_series(calls, &spelling, out, err);
}

static bool build_grammar(const CallGrammar *calls, NodeId *out, Error *err) {
    return build_named_calls(calls, NODE_EMPTY, out, err);
}

static NodeId optional_id(const CallGrammar *calls, const char *before, const char *after) {
    Grammar *grammar = calls->grammar;
    return CHOICE(grammar, NODE_EMPTY,
                  SEQUENCE(grammar, call_grammar_literal(calls, before), grammar_pattern(grammar, ID_PATTERN),
                           call_grammar_literal(calls, after)));
}

static bool build_grammar_with_ids(const CallGrammar *calls, NodeId *out, Error *err) {
    return build_named_calls(calls, optional_id(calls, CALL_ID, ""), out, err);
}

// The models with a SentencePiece vocabulary write a space before the list.
static bool build_list_grammar(const CallGrammar *calls, NodeId *out, Error *err) {
    Grammar *grammar = calls->grammar;
    const NodeId end = SEQUENCE(grammar, optional_id(calls, ", \"id\": \"", "\""), call_grammar_literal(calls, "}"));
    const CallSpelling spelling = {.before_name = call_grammar_literal(calls, "{\"name\": "),
                                   .is_name_quoted = true,
                                   .after_name = call_grammar_literal(calls, ", \"arguments\": "),
                                   .after_arguments = end,
                                   .separator = ", "};
    NodeId items;
    if (!call_grammar_series(calls, &spelling, &items, err))
        return false;
    *out = SEQUENCE(grammar, call_grammar_literal(calls, CALLS), grammar_pattern(grammar, "^ ?\\[$"), items,
                    call_grammar_literal(calls, "]"));
    return true;
}

const ChatFormat MISTRAL = {
    .reasoning = &THINK_TOKENS,
    .shown_call = CALLS TRIAL_TOOL ARGS " {",
    .call_open = "[TOOL_CALLS]",
    .control_tokens = (const char *const[]){"[TOOL_CALLS]", "[ARGS]", NULL},
    .read_opening = read_named_opening,
    .restarts = RESTARTS,
    .grammar = build_grammar,
    .free_text = FREE_TEXT,
};

const ChatFormat MISTRAL_WITH_IDS = {
    .reasoning = &THINK_TOKENS,
    .shown_call = CALLS TRIAL_TOOL CALL_ID "*" ARGS " {",
    .call_open = "[TOOL_CALLS]",
    .control_tokens = (const char *const[]){"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", NULL},
    .read_opening = read_named_opening,
    .restarts = RESTARTS,
    .grammar = build_grammar_with_ids,
    .free_text = FREE_TEXT,
};

const ChatFormat MISTRAL_LIST = {
    .reasoning = &THINK_TOKENS,
    .shown_call = CALLS " [ { \"name\" : \"" TRIAL_TOOL "\" , \"arguments\" :",
    .call_open = "[TOOL_CALLS]",
    .control_tokens = (const char *const[]){"[TOOL_CALLS]", NULL},
    .read_opening = read_list_opening,
    .trailers = (const char *const[]){" ]", NULL},
    .restarts = RESTARTS,
    .grammar = build_list_grammar,
    .free_text = FREE_TEXT,
};
