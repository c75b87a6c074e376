// Statements and assignment.
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"

Scope *scope_new(Runtime *run, Scope *outer) {
    Scope *scope = RUNTIME_NEW(run, Scope);
    *scope = (Scope){.outer = outer};
    return scope;
}

// The one way for a value to outlive its turn of a loop, and so the one place that pins the arena.
static void assign_attribute(Runtime *run, Value object, Value name, Value value) {
    if (object.kind != VALUE_NAMESPACE)
        value_fail_type(run, object, "a namespace to assign to");
    const size_t count = object.dict->count;
    dict_set(run, object.dict, name, value);
    if (object.dict->count != count || !(value_is_number(value) || value.kind == VALUE_NONE))
        arena_pin(&run->arena);
}

static void unpack(Runtime *run, Scope *scope, const Node *targets, List values) {
    size_t count = 0;
    for (const Node *target = targets; target; target = target->next)
        count++;
    if (count != values.count)
        runtime_fail(run, "cannot unpack %zu values into %zu names", values.count, count);
    for (size_t i = 0; targets; targets = targets->next)
        scope_assign(run, scope, targets, values.items[i++]);
}

void scope_assign(Runtime *run, Scope *scope, const Node *target, Value value) {
    if (target->kind == NODE_NAME)
        dict_set(run, &scope->variables, target->value, value);
    else if (target->kind == NODE_ATTRIBUTE)
        assign_attribute(run, node_evaluate(run, scope, target->subject), target->value, value);
    else
        unpack(run, scope, target->items, value_items(run, value));
}

static Flow execute_if(Runtime *run, Scope *scope, const Node *branch) {
    while (!value_truth(node_evaluate(run, scope, branch->condition))) {
        const Node *otherwise = branch->otherwise;
        if (!otherwise || otherwise->kind != NODE_IF || otherwise->next)
            return node_execute(run, scope, otherwise);
        branch = otherwise;
    }
    return node_execute(run, scope, branch->body);
}

static Flow execute_scope(Runtime *run, Scope *outer, const Node *node) {
    Scope *scope = scope_new(run, outer);
    for (const Node *item = node->items; item; item = item->next)
        scope_assign(run, scope, item->target, node_evaluate(run, outer, item->subject));
    return node_execute(run, scope, node->body);
}

static Flow execute_statement(Runtime *run, Scope *scope, const Node *node) {
    switch (node->kind) {
    case NODE_PRINT:
        value_write(run, node_evaluate(run, scope, node->subject));
        return FLOW_NORMAL;
    case NODE_SET:
        scope_assign(run, scope, node->target, node_evaluate(run, scope, node->subject));
        return FLOW_NORMAL;
    case NODE_MACRO:
        dict_set(run, &scope->variables, node->value, (Value){.kind = VALUE_MACRO, .macro = {node, scope}});
        return FLOW_NORMAL;
    case NODE_IF:
        return execute_if(run, scope, node);
    case NODE_FOR:
        return loop_execute(run, scope, node);
    case NODE_SCOPE:
        return execute_scope(run, scope, node);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

Flow node_execute(Runtime *run, Scope *scope, const Node *statements) {
    runtime_enter(run);
    Flow flow = FLOW_NORMAL;
    for (const Node *node = statements; node && flow == FLOW_NORMAL; node = node->next) {
        run->line = node->line;
        runtime_spend(run, 1);
        flow = execute_statement(run, scope, node);
    }
    runtime_leave(run);
    return flow;
}

Value node_capture(Runtime *run, Scope *scope, const Node *statements) {
    const size_t start = output_position(run);
    node_execute(run, scope, statements);
    return value_string(output_take(run, start));
}
