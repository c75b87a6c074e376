// Finding a builtin, and matching a call's arguments to its parameters.
#include "text/jinja/builtins.h"

const Builtin *builtin_find(const Builtin *table, Text name) {
    for (; table->name; table++)
        if (text_is(name, table->name))
            return table;
    return NULL;
}

const Builtin *builtin_filter(Text name) {
    const Builtin *filter = builtin_find(SCALAR_FILTERS, name);
    return filter ? filter : builtin_find(SEQUENCE_FILTERS, name);
}

const Builtin *builtin_method(ValueKind kind, Text name) {
    switch (kind) {
    case VALUE_STRING:
        return builtin_find(STRING_METHODS, name);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return builtin_find(LIST_METHODS, name);
    case VALUE_DICT:
        return builtin_find(DICT_METHODS, name);
    case VALUE_LOOP:
        return builtin_find(LOOP_METHODS, name);
    default:
        return NULL;
    }
}

static void bind_keyword(Runtime *run, const Builtin *builtin, Call *call, const DictEntry *keyword) {
    for (int i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        if (text_is(keyword->key.text, builtin->parameters[i]) && call->values[i].kind == VALUE_ABSENT) {
            call->values[i] = keyword->value;
            return;
        }
    }
    if (!builtin->variadic)
        runtime_fail(run, "%s got an unexpected argument '%.*s'", builtin->name, TEXT_QUOTE(keyword->key.text));
    dict_set(run, &call->rest.keywords, keyword->key, keyword->value);
}

Value builtin_call(Runtime *run, const Builtin *builtin, Value self, const Arguments *arguments) {
    Call call = {.self = self, .variant = builtin->variant};
    List rest = arguments->positional;
    for (int i = 0; i < MAX_PARAMETERS && builtin->parameters[i] && rest.count; i++) {
        call.values[i] = rest.items[0];
        rest = (List){rest.items + 1, rest.count - 1};
    }
    if (rest.count && !builtin->variadic)
        runtime_fail(run, "%s got too many arguments", builtin->name);
    call.rest.positional = rest;
    runtime_spend(run, 4 + arguments->keywords.count);
    for (size_t i = 0; i < arguments->keywords.count; i++)
        bind_keyword(run, builtin, &call, &arguments->keywords.entries[i]);
    for (int i = 0; i < builtin->required; i++)
        if (call.values[i].kind == VALUE_ABSENT)
            runtime_fail(run, "%s needs the argument '%s'", builtin->name, builtin->parameters[i]);
    runtime_enter(run);
    const Value result = builtin->function(run, &call);
    runtime_leave(run);
    return result;
}
