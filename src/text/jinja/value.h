// Python's values, as templates see them. They live in the runtime's arena, and only a namespace ever changes.
#pragma once

#include "text/jinja/text.h"

typedef enum {
    VALUE_ABSENT, // an argument that was not given; templates never see it
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_BIG_INTEGER, // from JSON, beyond 64 bits: printed and compared by its digits, but not computed with
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_GENERATOR, // what select or map gives: a list that is always true, and has no length or index
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} ValueKind;

// At most UINT64_MAX in magnitude, so that it holds every integer that JSON's tree does.
typedef __int128 Integer __attribute__((aligned(8)));

typedef struct Value Value;
typedef struct Dict Dict;
typedef struct Loop Loop;
typedef struct Node Node;
typedef struct Scope Scope;
typedef struct Builtin Builtin;

typedef struct {
    const Value *items;
    size_t count;
} List;

// The storage behind a joined string or list. The value that ends at `used` grows in place, unseen by shorter ones,
// so that adding to it in a loop takes linear time.
typedef struct {
    size_t used, capacity;
} Room;

struct Value {
    ValueKind kind;
    uint8_t origin; // of the digits, words and brackets that anything but a string prints as
    bool markup;    // a string marked safe: + escapes the HTML in what is added to it
    Room *room;
    union {
        Integer integer; // also for a bool
        struct {
            double real;
            const char *spelling; // how it is printed, if it came as JSON that `real` cannot hold; or NULL
        };
        Text text; // for an undefined value, the name that was missing; for a big integer, its digits, then a NUL
        List list; // also for a tuple or generator
        struct {
            int64_t start, step;
            size_t count;
        } range;
        Dict *dict; // also for a namespace
        Loop *loop;
        struct {
            const Node *definition;
            Scope *scope;
        } macro;
        struct {
            const Builtin *builtin;
            const Value *self; // for a method
        } function;
    };
};

typedef struct {
    Value key, value;
} DictEntry;

// Keeps its order. A zeroed Dict is empty and ready.
struct Dict {
    DictEntry *entries;
    size_t count, capacity;
    uint32_t *slots; // [2 × capacity], each 0 or an entry's index + 1; NULL while the dict is small
};

#define NONE ((Value){.kind = VALUE_NONE})
#define EMPTY_LIST ((Value){.kind = VALUE_LIST})

static inline Value value_undefined(Text name) {
    return (Value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline Value value_bool(bool truth) {
    return (Value){.kind = VALUE_BOOL, .integer = truth};
}

static inline Value value_integer(Integer integer) {
    return (Value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){.kind = VALUE_FLOAT, .real = real};
}

static inline Value value_string(Text text) {
    return (Value){.kind = VALUE_STRING, .text = text};
}

static inline Value value_with_kind(Value value, ValueKind kind) {
    value.kind = kind;
    return value;
}

static inline Value value_with_origin(Value value, TextOrigin origin) {
    value.origin = (uint8_t)origin;
    return value;
}

static inline bool value_is_integer(Value value) {
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOL;
}

static inline bool value_is_number(Value value) {
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_any_number(Value value) {
    return value_is_number(value) || value.kind == VALUE_BIG_INTEGER;
}

static inline bool value_is_list(Value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

// For arguments whose default is none.
static inline bool value_is_given(Value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

// value.c
const char *value_type_name(Value value);
bool value_truth(Value value);
Value value_checked_integer(Runtime *run, Integer integer);
Value value_truncate(Runtime *run, Value number); // to an integer, toward zero
Value value_pair(Runtime *run, Value first, Value second);

// Fails with "expected <wanted>, not <type>", or with the name of an undefined value.
noreturn void value_fail_type(Runtime *run, Value value, const char *wanted);

// These fail on another type. An index is clamped far beyond any length.
Text value_as_text(Runtime *run, Value value);
double value_as_real(Runtime *run, Value value);
int64_t value_as_index(Runtime *run, Value value);
const Dict *value_as_dict(Runtime *run, Value value);

// What a loop over the value visits, as something that value_count and value_at take.
Value value_sequence(Runtime *run, Value value);
size_t value_count(Value sequence);
Value value_at(Value sequence, size_t index);
List value_items(Runtime *run, Value value);
size_t value_length(Runtime *run, Value value);

void list_append(Runtime *run, Value *list, Value item);
void list_extend(Runtime *run, Value *list, List more);
void string_extend(Runtime *run, Value *string, Text more);

// dict.c
Value dict_new(Runtime *run);
Value *dict_find(Runtime *run, const Dict *dict, const Value *key);
void dict_set(Runtime *run, Dict *dict, Value key, Value value);
Value dict_pairs(Runtime *run, const Dict *dict);

// compare.c
typedef enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NAN = 8 } Order;
bool value_equal(Runtime *run, const Value *a, const Value *b);
Order value_order(Runtime *run, const Value *a, const Value *b);
bool value_contains(Runtime *run, Value container, Value item);

// access.c: value.name, value[key] and value[start:stop:step].
Value value_attribute(Runtime *run, Value value, Text name);
Value value_item(Runtime *run, Value value, Value key);
Value value_slice(Runtime *run, Value value, Value start, Value stop, Value step);

// operators.c
typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_JOIN,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} Operator;
const char *operator_spelling(Operator op);
Value operator_apply(Runtime *run, Operator op, Value left, Value right);
Value value_signed(Runtime *run, Value number, int sign);
