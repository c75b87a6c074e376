// Filters, tests, methods and global functions, which are all called one way.
#pragma once

#include "text/jinja/value.h"

enum { MAX_PARAMETERS = 4 };

typedef struct {
    List positional;
    Dict keywords;
} Arguments;

typedef struct {
    Value self;                   // what is filtered or tested, or the method's object
    Value values[MAX_PARAMETERS]; // in the order of the parameters; VALUE_ABSENT where not given
    Arguments rest;               // for a variadic function, all that no parameter took
    int variant;
} Call;

struct Builtin {
    const char *name;                                  // NULL ends a table
    Value (*function)(Runtime *run, const Call *call); // NULL for a method that the sandbox hides
    const char *parameters[MAX_PARAMETERS];
    int required;
    int variant; // tells apart the builtins that share a function
    bool variadic;
};

extern const Builtin SCALAR_FILTERS[], SEQUENCE_FILTERS[], JINJA_TESTS[], JINJA_GLOBALS[];
extern const Builtin STRING_METHODS[], LIST_METHODS[], DICT_METHODS[], LOOP_METHODS[];

// NULL when there is none of that name.
const Builtin *builtin_find(const Builtin *table, Text name);
const Builtin *builtin_filter(Text name);
const Builtin *builtin_method(ValueKind kind, Text name);

Value builtin_call(Runtime *run, const Builtin *builtin, Value self, const Arguments *arguments);

// String methods that are filters too. They take `self` as it prints.
Value builtin_strip(Runtime *run, const Call *call);
Value builtin_change_case(Runtime *run, const Call *call);
Value builtin_replace(Runtime *run, const Call *call);

// A stable sort of `items` by the `keys` beside them.
List list_sort(Runtime *run, List items, List keys, bool descending);
