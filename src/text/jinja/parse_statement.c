// Text, {{ }} and {% %} tags.
#include "base/sizes.h"
#include "text/jinja/parser.h"

static const Node *parse_statements(Parser *parser);

// Reads from the end of an opening tag to the word of the tag that ends or divides its block.
static const Node *parse_body(Parser *parser) {
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    parser_enter(parser);
    const Node *body = parse_statements(parser);
    parser_leave(parser);
    parser_accept(parser, "{%");
    return body;
}

static const Node *parse_body_in_loop(Parser *parser, bool in_loop) {
    const bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    const Node *body = parse_body(parser);
    parser->in_loop = outer;
    return body;
}

static void check_target(Parser *parser, const Node *target, bool allows_attribute) {
    if (target->kind == NODE_TUPLE) {
        for (const Node *item = target->items; item; item = item->next)
            check_target(parser, item, allows_attribute);
    } else if (target->kind != NODE_NAME && !(allows_attribute && target->kind == NODE_ATTRIBUTE)) {
        runtime_fail(parser->run, "cannot assign to this");
    }
}

static Node *parse_target_item(Parser *parser) {
    Node *item = parser_primary(parser);
    if (item->kind != NODE_NAME || !parser_accept(parser, "."))
        return item;
    return parser_node(parser, (Node){.kind = NODE_ATTRIBUTE, .subject = item, .value = parser_name(parser)});
}

static const Node *parse_target(Parser *parser, bool allows_attribute) {
    const Node *target = parser_tuple(parser, parse_target_item);
    check_target(parser, target, allows_attribute);
    return target;
}

static void parse_if(Parser *parser, Node *node) {
    for (;;) {
        node->kind = NODE_IF;
        node->condition = parser_tuple(parser, parser_disjunction);
        node->body = parse_body(parser);
        if (!parser_accept(parser, "elif"))
            break;
        Node *branch = parser_node(parser, (Node){0});
        node->otherwise = branch;
        node = branch;
    }
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser_expect(parser, "endif");
}

static void parse_for(Parser *parser, Node *node) {
    node->kind = NODE_FOR;
    node->target = parse_target(parser, false);
    parser_expect(parser, "in");
    node->subject = parser_tuple(parser, parser_disjunction);
    if (parser_accept(parser, "if"))
        node->condition = parser_expression(parser);
    node->body = parse_body_in_loop(parser, true);
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser_expect(parser, "endfor");
}

// The rest of a block whose output goes through filters, the first of which may have no bar before it.
static const Node *parse_filtered_block(Parser *parser, bool starts_with_filter, const char *end) {
    Node *capture = parser_node(parser, (Node){.kind = NODE_CAPTURE});
    const Node *filtered = starts_with_filter ? parser_filter(parser, capture) : capture;
    while (parser_accept(parser, "|"))
        filtered = parser_filter(parser, filtered);
    capture->body = parse_body_in_loop(parser, false); // `break` cannot leave an expression
    parser_expect(parser, end);
    return filtered;
}

static void parse_set(Parser *parser, Node *node) {
    node->kind = NODE_SET;
    node->target = parse_target(parser, true);
    node->subject = parser_accept(parser, "=") ? parser_tuple(parser, parser_expression)
                                               : parse_filtered_block(parser, false, "endset");
}

static void parse_filter_block(Parser *parser, Node *node) {
    node->kind = NODE_PRINT;
    node->subject = parse_filtered_block(parser, true, "endfilter");
}

static void parse_macro(Parser *parser, Node *node) {
    node->kind = NODE_MACRO;
    node->value = parser_name(parser);
    parser_expect(parser, "(");
    Chain parameters = {0};
    while (parser_more_items(parser, &parameters, ")")) {
        chain_append(&parameters, parser_node(parser, (Node){.kind = NODE_KEYWORD, .value = parser_name(parser)}));
        if (parser_accept(parser, "="))
            parameters.last->subject = parser_expression(parser);
    }
    node->items = parameters.first;
    const Extras outer = parser->named;
    parser->named = (Extras){0};
    node->body = parse_body_in_loop(parser, false);
    node->extras = parser->named;
    parser->named = outer;
    for (const Node *parameter = node->items; parameter; parameter = parameter->next) {
        node->extras.varargs &= !text_is(parameter->value.text, "varargs");
        node->extras.kwargs &= !text_is(parameter->value.text, "kwargs");
    }
    parser_expect(parser, "endmacro");
}

static void parse_with(Parser *parser, Node *node) {
    node->kind = NODE_SCOPE;
    Chain assignments = {0};
    while (!parser_sees(parser, "%}")) {
        if (assignments.first)
            parser_expect(parser, ",");
        chain_append(&assignments,
                     parser_node(parser, (Node){.kind = NODE_SET, .target = parse_target(parser, false)}));
        parser_expect(parser, "=");
        assignments.last->subject = parser_expression(parser);
    }
    node->items = assignments.first;
    node->body = parse_body(parser);
    parser_expect(parser, "endwith");
}

// transformers' mark on what the assistant wrote, which matters only for training.
static void parse_generation(Parser *parser, Node *node) {
    node->kind = NODE_SCOPE;
    node->body = parse_body_in_loop(parser, false);
    parser_expect(parser, "endgeneration");
}

static void parse_break(Parser *parser, Node *node) {
    node->kind = NODE_BREAK;
    if (!parser->in_loop)
        runtime_fail(parser->run, "break is outside a loop");
}

static void parse_continue(Parser *parser, Node *node) {
    node->kind = NODE_CONTINUE;
    if (!parser->in_loop)
        runtime_fail(parser->run, "continue is outside a loop");
}

static const struct {
    const char *word;
    void (*parse)(Parser *parser, Node *node);
} TAGS[] = {
    {"if", parse_if},
    {"for", parse_for},
    {"set", parse_set},
    {"macro", parse_macro},
    {"with", parse_with},
    {"filter", parse_filter_block},
    {"generation", parse_generation},
    {"break", parse_break},
    {"continue", parse_continue},
};

static Node *parse_tag(Parser *parser) {
    const Text word = parser_name(parser).text;
    for (size_t i = 0; i < COUNT_OF(TAGS); i++) {
        if (text_is(word, TAGS[i].word)) {
            Node *node = parser_node(parser, (Node){0});
            TAGS[i].parse(parser, node);
            parser_expect(parser, "%}");
            return node;
        }
    }
    runtime_fail(parser->run, "unknown tag '%.*s'", TEXT_QUOTE(word));
}

static Node *parse_statement(Parser *parser) {
    if (parser_accept(parser, "{%"))
        return parse_tag(parser);
    const Lexeme *first = parser_advance(parser);
    Node *print = parser_node(parser, (Node){.kind = NODE_PRINT});
    if (first->kind == LEXEME_TEXT) {
        print->subject = parser_node(parser, (Node){.kind = NODE_CONSTANT, .value = value_string(first->spelling)});
    } else {
        print->subject = parser_tuple(parser, parser_expression);
        parser_expect(parser, "}}");
    }
    return print;
}

static bool sees_block_end(const Parser *parser) {
    const Lexeme *word = parser->lexeme->next;
    return parser_sees(parser, "{%") &&
           (lexeme_is(word, "elif") || lexeme_is(word, "else") || text_has(word->spelling, 0, text_of("end")));
}

static const Node *parse_statements(Parser *parser) {
    Chain statements = {0};
    while (parser->lexeme->kind != LEXEME_END && !sees_block_end(parser))
        chain_append(&statements, parse_statement(parser));
    return statements.first;
}

const Node *parser_template(Runtime *run, const Lexeme *first) {
    Parser parser = {.run = run, .lexeme = first};
    const Node *statements = parse_statements(&parser);
    if (parser_accept(&parser, "{%"))
        runtime_fail(run, "'%.*s' has no block to end", TEXT_QUOTE(parser.lexeme->spelling));
    return statements;
}
