// Lexemes to a tree, by recursive descent.
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    Runtime *run;
    const Lexeme *lexeme; // the next to read
    int nesting;
    bool in_loop;
    Extras named; // so far in the innermost macro
} Parser;

// A chain of nodes while it is built.
typedef struct {
    Node *first, *last;
} Chain;

// parser.c. Spellings match names and symbols, never text or strings.
bool lexeme_is(const Lexeme *lexeme, const char *spelling);
bool parser_sees(const Parser *parser, const char *spelling);
bool parser_accept(Parser *parser, const char *spelling);
void parser_expect(Parser *parser, const char *spelling);
const Lexeme *parser_advance(Parser *parser);
Value parser_name(Parser *parser);
noreturn void parser_fail_expected(Parser *parser, const char *wanted);
void parser_enter(Parser *parser);
void parser_leave(Parser *parser);
Node *parser_node(Parser *parser, Node fields);
void chain_append(Chain *chain, Node *node);

// Whether another item follows in a list with commas, which may have one at the end. If not, reads `closer`.
bool parser_more_items(Parser *parser, const Chain *items, const char *closer);

// parse_expression.c
Node *parser_expression(Parser *parser);
Node *parser_disjunction(Parser *parser); // an expression that stops before `if`
Node *parser_primary(Parser *parser);
Node *parser_filter(Parser *parser, const Node *subject);

// One item, or a tuple without brackets.
Node *parser_tuple(Parser *parser, Node *(*parse_item)(Parser *parser));

// parse_statement.c. A chain of statements.
const Node *parser_template(Runtime *run, const Lexeme *first);
