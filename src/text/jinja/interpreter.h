// Running the tree.
#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

// The template, each turn of a loop and each macro call has one. It is in the arena, since a macro keeps its own.
struct Scope {
    Dict variables;
    Scope *outer;
};

typedef enum { FLOW_NORMAL, FLOW_BREAK, FLOW_CONTINUE } Flow;

// evaluate.c
Value node_evaluate(Runtime *run, Scope *scope, const Node *expression);

// execute.c
Scope *scope_new(Runtime *run, Scope *outer);
void scope_assign(Runtime *run, Scope *scope, const Node *target, Value value);
Flow node_execute(Runtime *run, Scope *scope, const Node *statements);
Value node_capture(Runtime *run, Scope *scope, const Node *statements);

// macro.c
Value macro_call(Runtime *run, Value macro, const Arguments *arguments);

// loop.c
Flow loop_execute(Runtime *run, Scope *scope, const Node *statement);
Value loop_attribute(Runtime *run, Loop *loop, Text name);

// variables.c
Dict variables_convert(Runtime *run, const JinjaVariables *variables);
