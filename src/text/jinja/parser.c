// Reading lexemes and making nodes: what expressions and statements share.
#include "text/jinja/parser.h"

#include <stdio.h>

bool lexeme_is(const Lexeme *lexeme, const char *spelling) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) && text_is(lexeme->spelling, spelling);
}

bool parser_sees(const Parser *parser, const char *spelling) {
    return lexeme_is(parser->lexeme, spelling);
}

const Lexeme *parser_advance(Parser *parser) {
    const Lexeme *lexeme = parser->lexeme;
    parser->run->line = lexeme->line;
    parser->lexeme = lexeme->next;
    return lexeme;
}

bool parser_accept(Parser *parser, const char *spelling) {
    const bool seen = parser_sees(parser, spelling);
    if (seen)
        parser_advance(parser);
    return seen;
}

void parser_fail_expected(Parser *parser, const char *wanted) {
    const Lexeme *found = parser_advance(parser);
    if (found->kind == LEXEME_END)
        runtime_fail(parser->run, "expected %s, but the template ends", wanted);
    runtime_fail(parser->run, "expected %s, not '%.*s'", wanted, TEXT_QUOTE(found->spelling));
}

void parser_expect(Parser *parser, const char *spelling) {
    if (parser_accept(parser, spelling))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", spelling);
    parser_fail_expected(parser, quoted);
}

Value parser_name(Parser *parser) {
    if (parser->lexeme->kind != LEXEME_NAME)
        parser_fail_expected(parser, "a name");
    return value_string(parser_advance(parser)->spelling);
}

void parser_enter(Parser *parser) {
    if (++parser->nesting > JINJA_MAX_NESTING)
        runtime_fail_limit(parser->run, "levels of nesting", JINJA_MAX_NESTING);
}

void parser_leave(Parser *parser) {
    parser->nesting--;
}

Node *parser_node(Parser *parser, Node fields) {
    Node *node = RUNTIME_NEW(parser->run, Node);
    *node = fields;
    node->line = parser->run->line;
    return node;
}

void chain_append(Chain *chain, Node *node) {
    if (chain->last)
        chain->last->next = node;
    else
        chain->first = node;
    chain->last = node;
}

bool parser_more_items(Parser *parser, const Chain *items, const char *closer) {
    if (!items->first || parser_accept(parser, ","))
        return !parser_accept(parser, closer);
    parser_expect(parser, closer);
    return false;
}
