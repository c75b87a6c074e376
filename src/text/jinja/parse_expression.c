// Expressions, from the tightest binding to the loosest.
#include "base/sizes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

static Node *constant(Parser *parser, Value value) {
    return parser_node(parser, (Node){.kind = NODE_CONSTANT, .value = value});
}

static Node *parse_name(Parser *parser) {
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, NONE);
    parser->named.varargs |= parser_sees(parser, "varargs");
    parser->named.kwargs |= parser_sees(parser, "kwargs");
    return parser_node(parser, (Node){.kind = NODE_NAME, .value = parser_name(parser)});
}

// Strings side by side are one string.
static Node *parse_constant(Parser *parser) {
    Value value = parser_advance(parser)->value;
    while (value.kind == VALUE_STRING && parser->lexeme->value.kind == VALUE_STRING)
        string_extend(parser->run, &value, parser_advance(parser)->value.text);
    value.room = NULL; // renderers on other threads must not grow it
    return constant(parser, value);
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *closer) {
    Chain items = {0};
    while (parser_more_items(parser, &items, closer)) {
        chain_append(&items, parser_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            chain_append(&items, parser_expression(parser));
        }
    }
    return parser_node(parser, (Node){.kind = kind, .items = items.first});
}

Node *parser_primary(Parser *parser) {
    if (parser->lexeme->kind == LEXEME_NAME)
        return parse_name(parser);
    if (parser->lexeme->kind == LEXEME_CONSTANT)
        return parse_constant(parser);
    if (parser_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!parser_accept(parser, "("))
        parser_fail_expected(parser, "an expression");
    if (parser_sees(parser, ")"))
        return parse_collection(parser, NODE_TUPLE, ")");
    Node *inner = parser_tuple(parser, parser_expression);
    parser_expect(parser, ")");
    return inner;
}

static Node *parse_argument(Parser *parser, bool after_keyword) {
    Node argument = {.kind = NODE_KEYWORD};
    if (parser_accept(parser, "*")) {
        argument.kind = NODE_SPREAD;
    } else if (parser_accept(parser, "**")) {
        argument.kind = NODE_SPREAD_KEYWORDS;
    } else if (after_keyword || lexeme_is(parser->lexeme->next, "=")) {
        argument.value = parser_name(parser);
        parser_expect(parser, "=");
    } else {
        return parser_expression(parser);
    }
    argument.subject = parser_expression(parser);
    return parser_node(parser, argument);
}

static const Node *parse_arguments(Parser *parser) {
    Chain arguments = {0};
    parser_expect(parser, "(");
    while (parser_more_items(parser, &arguments, ")"))
        chain_append(&arguments, parse_argument(parser, arguments.last && arguments.last->kind == NODE_KEYWORD));
    return arguments.first;
}

static Node *parse_call(Parser *parser, const Node *subject) {
    Node *call = parser_node(parser, (Node){.kind = NODE_CALL, .subject = subject});
    call->items = parse_arguments(parser);
    return call;
}

static Node *parse_slice_bound(Parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, NONE) : parser_expression(parser);
}

static Node *parse_subscript(Parser *parser, const Node *subject) {
    Node *first = parser_sees(parser, ":") ? constant(parser, NONE) : parser_expression(parser);
    Node access = {.kind = NODE_ITEM, .subject = subject, .operand = first};
    if (parser_accept(parser, ":")) {
        Node *stop = parse_slice_bound(parser);
        first->next = stop;
        stop->next = parser_accept(parser, ":") ? parse_slice_bound(parser) : constant(parser, NONE);
        access = (Node){.kind = NODE_SLICE, .subject = subject, .items = first};
    }
    parser_expect(parser, "]");
    return parser_node(parser, access);
}

static Node *parse_member(Parser *parser, const Node *subject) {
    if (parser->lexeme->value.kind == VALUE_INTEGER)
        return parser_node(parser, (Node){.kind = NODE_ITEM, .subject = subject, .operand = parse_constant(parser)});
    return parser_node(parser, (Node){.kind = NODE_ATTRIBUTE, .subject = subject, .value = parser_name(parser)});
}

static Node *parse_postfix(Parser *parser, Node *node) {
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_member(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_sees(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

Node *parser_filter(Parser *parser, const Node *subject) {
    Node *filter = parser_node(parser, (Node){.kind = NODE_FILTER, .subject = subject, .value = parser_name(parser)});
    filter->builtin = builtin_filter(filter->value.text);
    if (parser_sees(parser, "("))
        filter->items = parse_arguments(parser);
    return filter;
}

// As in `is divisibleby 3`.
static bool sees_bare_argument(const Parser *parser) {
    if (parser->lexeme->kind == LEXEME_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") && !parser_sees(parser, "and");
    return parser->lexeme->kind == LEXEME_CONSTANT || parser_sees(parser, "[") || parser_sees(parser, "{");
}

static Node *parse_test(Parser *parser, const Node *subject) {
    const bool negated = parser_accept(parser, "not");
    Node *test = parser_node(parser, (Node){.kind = NODE_TEST, .subject = subject, .value = parser_name(parser)});
    test->builtin = builtin_find(JINJA_TESTS, test->value.text);
    if (parser_sees(parser, "("))
        test->items = parse_arguments(parser);
    else if (sees_bare_argument(parser))
        test->items = parse_postfix(parser, parser_primary(parser));
    return negated ? parser_node(parser, (Node){.kind = NODE_NOT, .subject = test}) : test;
}

static Node *parse_signed(Parser *parser) {
    const bool negative = parser_accept(parser, "-");
    if (!negative && !parser_accept(parser, "+"))
        return parse_postfix(parser, parser_primary(parser));
    parser_enter(parser);
    const Node *subject = parse_signed(parser);
    parser_leave(parser);
    const Operator op = negative ? OPERATOR_SUBTRACT : OPERATOR_ADD;
    return parser_node(parser, (Node){.kind = NODE_SIGN, .op = op, .subject = subject});
}

static Node *parse_filtered(Parser *parser) {
    Node *node = parse_signed(parser);
    for (;;) {
        if (parser_accept(parser, "|"))
            node = parser_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_sees(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

typedef struct {
    Operator first, last;
} OperatorRange;

static bool accept_operator(Parser *parser, OperatorRange range, Operator *op) {
    for (*op = range.first; *op <= range.last; (*op)++)
        if (parser_accept(parser, operator_spelling(*op)))
            return true;
    return false;
}

// From the loosest. All group to the left, even **.
static const OperatorRange LEVELS[] = {
    {OPERATOR_ADD, OPERATOR_SUBTRACT},
    {OPERATOR_JOIN, OPERATOR_JOIN},
    {OPERATOR_MULTIPLY, OPERATOR_MODULO},
    {OPERATOR_POWER, OPERATOR_POWER},
};

static Node *parse_arithmetic(Parser *parser, size_t level) {
    if (level == COUNT_OF(LEVELS))
        return parse_filtered(parser);
    Node *node = parse_arithmetic(parser, level + 1);
    for (Operator op; accept_operator(parser, LEVELS[level], &op);) {
        node = parser_node(parser, (Node){.kind = NODE_BINARY, .op = op, .subject = node});
        node->operand = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static bool accept_comparison(Parser *parser, Operator *op) {
    if (!parser_sees(parser, "not") || !lexeme_is(parser->lexeme->next, "in"))
        return accept_operator(parser, (OperatorRange){OPERATOR_EQUAL, OPERATOR_IN}, op);
    parser_advance(parser);
    parser_advance(parser);
    *op = OPERATOR_NOT_IN;
    return true;
}

static Node *parse_comparisons(Parser *parser) {
    Node *subject = parse_arithmetic(parser, 0);
    Chain links = {0};
    for (Operator op; accept_comparison(parser, &op);) {
        chain_append(&links, parser_node(parser, (Node){.kind = NODE_BINARY, .op = op}));
        links.last->operand = parse_arithmetic(parser, 0);
    }
    if (!links.first)
        return subject;
    return parser_node(parser, (Node){.kind = NODE_COMPARISONS, .subject = subject, .items = links.first});
}

static Node *parse_negation(Parser *parser) {
    if (!parser_accept(parser, "not"))
        return parse_comparisons(parser);
    parser_enter(parser);
    const Node *subject = parse_negation(parser);
    parser_leave(parser);
    return parser_node(parser, (Node){.kind = NODE_NOT, .subject = subject});
}

static Node *parse_conjunction(Parser *parser) {
    Node *node = parse_negation(parser);
    while (parser_accept(parser, "and"))
        node = parser_node(parser, (Node){.kind = NODE_AND, .subject = node, .operand = parse_negation(parser)});
    return node;
}

Node *parser_disjunction(Parser *parser) {
    Node *node = parse_conjunction(parser);
    while (parser_accept(parser, "or"))
        node = parser_node(parser, (Node){.kind = NODE_OR, .subject = node, .operand = parse_conjunction(parser)});
    return node;
}

Node *parser_expression(Parser *parser) {
    parser_enter(parser);
    Node *node = parser_disjunction(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, (Node){.kind = NODE_CHOICE, .subject = node});
        node->condition = parser_disjunction(parser);
        if (parser_accept(parser, "else"))
            node->otherwise = parser_expression(parser);
    }
    parser_leave(parser);
    return node;
}

static bool sees_tuple_end(const Parser *parser) {
    return parser_sees(parser, ")") || parser_sees(parser, "}}") || parser_sees(parser, "%}");
}

Node *parser_tuple(Parser *parser, Node *(*parse_item)(Parser *parser)) {
    Node *first = parse_item(parser);
    if (!parser_sees(parser, ","))
        return first;
    Chain items = {first, first};
    while (parser_accept(parser, ",") && !sees_tuple_end(parser))
        chain_append(&items, parse_item(parser));
    return parser_node(parser, (Node){.kind = NODE_TUPLE, .items = first});
}
