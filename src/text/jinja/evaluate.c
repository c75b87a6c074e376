// Expressions.
#include "text/jinja/interpreter.h"

static Value evaluate_name(Runtime *run, Scope *scope, const Node *node) {
    const Value *name = &node->value;
    for (; scope; scope = scope->outer) {
        runtime_spend(run, 1);
        const Value *found = dict_find(run, &scope->variables, name);
        if (found)
            return *found;
    }
    const Builtin *global = builtin_find(JINJA_GLOBALS, name->text);
    return global ? (Value){.kind = VALUE_FUNCTION, .function = {.builtin = global}} : value_undefined(name->text);
}

static Value evaluate_list(Runtime *run, Scope *scope, const Node *node) {
    Value list = {.kind = node->kind == NODE_TUPLE ? VALUE_TUPLE : VALUE_LIST};
    for (const Node *item = node->items; item; item = item->next)
        list_append(run, &list, node_evaluate(run, scope, item));
    return list;
}

static Value evaluate_dict(Runtime *run, Scope *scope, const Node *node) {
    const Value dict = dict_new(run);
    for (const Node *item = node->items; item; item = item->next->next) {
        const Value key = node_evaluate(run, scope, item);
        dict_set(run, dict.dict, key, node_evaluate(run, scope, item->next));
    }
    return dict;
}

static void add_keyword(Runtime *run, Dict *keywords, Value name, Value value) {
    const Text text = value_as_text(run, name);
    if (dict_find(run, keywords, &name))
        runtime_fail(run, "the argument '%.*s' is given twice", TEXT_QUOTE(text));
    dict_set(run, keywords, name, value);
}

static Arguments evaluate_arguments(Runtime *run, Scope *scope, const Node *call) {
    Value positional = EMPTY_LIST;
    Dict keywords = {0};
    for (const Node *item = call->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            add_keyword(run, &keywords, item->value, node_evaluate(run, scope, item->subject));
        } else if (item->kind == NODE_SPREAD) {
            list_extend(run, &positional, value_items(run, node_evaluate(run, scope, item->subject)));
        } else if (item->kind == NODE_SPREAD_KEYWORDS) {
            const Dict *spread = value_as_dict(run, node_evaluate(run, scope, item->subject));
            for (size_t i = 0; i < spread->count; i++)
                add_keyword(run, &keywords, spread->entries[i].key, spread->entries[i].value);
        } else {
            list_append(run, &positional, node_evaluate(run, scope, item));
        }
    }
    run->line = call->line;
    return (Arguments){positional.list, keywords};
}

static Value evaluate_call(Runtime *run, Scope *scope, const Node *node) {
    const Value callee = node_evaluate(run, scope, node->subject);
    const Arguments arguments = evaluate_arguments(run, scope, node);
    if (callee.kind == VALUE_MACRO)
        return macro_call(run, callee, &arguments);
    if (callee.kind != VALUE_FUNCTION)
        value_fail_type(run, callee, "something to call");
    return builtin_call(run, callee.function.builtin, callee.function.self ? *callee.function.self : NONE, &arguments);
}

static Value evaluate_filter(Runtime *run, Scope *scope, const Node *node) {
    if (!node->builtin)
        runtime_fail(run, "unknown %s '%.*s'", node->kind == NODE_TEST ? "test" : "filter",
                     TEXT_QUOTE(node->value.text));
    const Value subject = node_evaluate(run, scope, node->subject);
    const Arguments arguments = evaluate_arguments(run, scope, node);
    return builtin_call(run, node->builtin, subject, &arguments);
}

static Value evaluate_attribute(Runtime *run, Scope *scope, const Node *node) {
    return value_attribute(run, node_evaluate(run, scope, node->subject), node->value.text);
}

static Value evaluate_item(Runtime *run, Scope *scope, const Node *node) {
    const Value subject = node_evaluate(run, scope, node->subject);
    return value_item(run, subject, node_evaluate(run, scope, node->operand));
}

static Value evaluate_slice(Runtime *run, Scope *scope, const Node *node) {
    const Value subject = node_evaluate(run, scope, node->subject);
    const Value start = node_evaluate(run, scope, node->items);
    const Value stop = node_evaluate(run, scope, node->items->next);
    return value_slice(run, subject, start, stop, node_evaluate(run, scope, node->items->next->next));
}

static Value evaluate_not(Runtime *run, Scope *scope, const Node *node) {
    return value_bool(!value_truth(node_evaluate(run, scope, node->subject)));
}

static Value evaluate_sign(Runtime *run, Scope *scope, const Node *node) {
    return value_signed(run, node_evaluate(run, scope, node->subject), node->op == OPERATOR_ADD ? 1 : -1);
}

static Value evaluate_logic(Runtime *run, Scope *scope, const Node *node) {
    const Value left = node_evaluate(run, scope, node->subject);
    return value_truth(left) == (node->kind == NODE_OR) ? left : node_evaluate(run, scope, node->operand);
}

static Value evaluate_binary(Runtime *run, Scope *scope, const Node *node) {
    const Value left = node_evaluate(run, scope, node->subject);
    return operator_apply(run, node->op, left, node_evaluate(run, scope, node->operand));
}

static Value evaluate_comparisons(Runtime *run, Scope *scope, const Node *node) {
    Value left = node_evaluate(run, scope, node->subject);
    for (const Node *link = node->items; link; link = link->next) {
        const Value right = node_evaluate(run, scope, link->operand);
        if (!value_truth(operator_apply(run, link->op, left, right)))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

static Value evaluate_choice(Runtime *run, Scope *scope, const Node *node) {
    const Node *chosen = value_truth(node_evaluate(run, scope, node->condition)) ? node->subject : node->otherwise;
    return chosen ? node_evaluate(run, scope, chosen) : value_undefined(text_of("else"));
}

static Value evaluate_capture(Runtime *run, Scope *scope, const Node *node) {
    return node_capture(run, scope_new(run, scope), node->body);
}

// A table and not a switch, which would inline them all into one large frame at every level of recursion.
static Value (*const EVALUATORS[])(Runtime *run, Scope *scope, const Node *node) = {
    [NODE_NAME] = evaluate_name,
    [NODE_LIST] = evaluate_list,
    [NODE_TUPLE] = evaluate_list,
    [NODE_DICT] = evaluate_dict,
    [NODE_ATTRIBUTE] = evaluate_attribute,
    [NODE_ITEM] = evaluate_item,
    [NODE_SLICE] = evaluate_slice,
    [NODE_CALL] = evaluate_call,
    [NODE_FILTER] = evaluate_filter,
    [NODE_TEST] = evaluate_filter,
    [NODE_NOT] = evaluate_not,
    [NODE_SIGN] = evaluate_sign,
    [NODE_AND] = evaluate_logic,
    [NODE_OR] = evaluate_logic,
    [NODE_BINARY] = evaluate_binary,
    [NODE_COMPARISONS] = evaluate_comparisons,
    [NODE_CHOICE] = evaluate_choice,
    [NODE_CAPTURE] = evaluate_capture,
};

Value node_evaluate(Runtime *run, Scope *scope, const Node *expression) {
    const int outer_line = run->line;
    run->line = expression->line;
    runtime_enter(run);
    const Value value =
        expression->kind == NODE_CONSTANT ? expression->value : EVALUATORS[expression->kind](run, scope, expression);
    runtime_leave(run);
    run->line = outer_line;
    return value;
}
