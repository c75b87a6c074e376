// Calling a macro.
#include "text/jinja/interpreter.h"

static Value name_of(const char *name) {
    return value_string(text_of(name));
}

// Binds the parameters that the call gives, and returns the arguments that are left over.
static Arguments bind_given(Runtime *run, Scope *scope, const Node *definition, const Arguments *arguments) {
    Arguments rest = {.positional = arguments->positional};
    const Node *unbound = definition->items;
    for (; unbound && rest.positional.count; unbound = unbound->next) {
        dict_set(run, &scope->variables, unbound->value, rest.positional.items[0]);
        rest.positional = (List){rest.positional.items + 1, rest.positional.count - 1};
    }
    for (size_t i = 0; i < arguments->keywords.count; i++) {
        const DictEntry *keyword = &arguments->keywords.entries[i];
        const Node *parameter = unbound;
        while (parameter && !value_equal(run, &parameter->value, &keyword->key))
            parameter = parameter->next;
        dict_set(run, parameter ? &scope->variables : &rest.keywords, keyword->key, keyword->value);
    }
    return rest;
}

static void bind_extras(Runtime *run, Scope *scope, const Node *definition, Arguments rest) {
    if ((rest.positional.count && !definition->extras.varargs) || (rest.keywords.count && !definition->extras.kwargs))
        runtime_fail(run, "the macro '%.*s' got an argument that it does not take", TEXT_QUOTE(definition->value.text));
    if (definition->extras.varargs)
        dict_set(run, &scope->variables, name_of("varargs"), (Value){.kind = VALUE_TUPLE, .list = rest.positional});
    if (definition->extras.kwargs) {
        const Value kwargs = dict_new(run);
        *kwargs.dict = rest.keywords;
        dict_set(run, &scope->variables, name_of("kwargs"), kwargs);
    }
}

// Defaults come last, since one may read any argument that was given.
static void bind_defaults(Runtime *run, Scope *scope, const Node *definition) {
    for (const Node *parameter = definition->items; parameter; parameter = parameter->next) {
        runtime_spend(run, 1);
        if (dict_find(run, &scope->variables, &parameter->value))
            continue;
        dict_set(run, &scope->variables, parameter->value, value_undefined(parameter->value.text));
        if (parameter->subject)
            dict_set(run, &scope->variables, parameter->value, node_evaluate(run, scope, parameter->subject));
    }
}

Value macro_call(Runtime *run, Value macro, const Arguments *arguments) {
    const Node *definition = macro.macro.definition;
    Scope *scope = scope_new(run, macro.macro.scope);
    bind_extras(run, scope, definition, bind_given(run, scope, definition, arguments));
    bind_defaults(run, scope, definition);
    return node_capture(run, scope, definition->body);
}
