// What the schema compiler's files share.
//
// A value must satisfy several schemas at once: one from each parent that speaks of it, and whatever those reach by
// $ref and allOf. Each such set is a *goal*, compiled once, which is also how recursion ends. Choosing one option of
// every anyOf and oneOf in a goal leaves a *branch*, a plain list of *clauses*, whose keywords are merged type by type.
#pragma once

#include "text/grammar/schema.h"
#include "text/grammar/schema_types.h"

enum { MAX_CLAUSES = 256 };

typedef enum {
    KEY_TYPE,
    KEY_NULLABLE,
    KEY_CONST,
    KEY_ENUM,
    KEY_REF,
    KEY_ALL_OF,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_PROPERTIES,
    KEY_REQUIRED,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    KEY_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_FORMAT,
    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,
    KEY_COUNT,
    KEY_NONE = KEY_COUNT, // a refusal of the schema as a whole
} Keyword;

typedef struct {
    json_object *schema;
    json_object *values[KEY_COUNT]; // each of a type that its keyword takes, or NULL
    bool has_const;                 // which may be null
    bool is_loose;                  // something was passed over that may have allowed more properties
    unsigned types;
    int parent; // the clause that brought it in, or -1
} Clause;

typedef enum {
    FORM_JSON,
    FORM_TAGS, // the source's TagSyntax
    FORM_BARE, // a value in that syntax
} Form;

// A string in FORM_BARE. It waits for the goal's other branches, whose types limit what it may look like.
typedef struct {
    TextRule rule; // with no automaton for a constant
    Slice text;
} BareString;

// What the branches of one goal allow.
typedef struct {
    NodeId *nodes;
    size_t node_count, node_capacity;
    Word *words; // from const and enum
    size_t word_count, word_capacity;
    BareString *bare;
    size_t bare_count, bare_capacity;
    unsigned types;
} Options;

// Two options of a oneOf taken together, which must turn out to be impossible.
typedef struct {
    NodeId both;
    json_object *schema;
} Overlap;

struct SchemaCompiler {
    Grammar *grammar;
    NodeId space, quote, end_of_key, comma, open_array, close_array, open_object, close_object;
    json_object *any_value;    // stands in for a lenient schema that cannot be compiled
    json_object *made_schemas; // an array that owns the schemas which constants are turned into
    size_t steps;              // for all schemas

    // Of the schema being compiled.
    SchemaSource source;
    SchemaReferences references;
    Interner listed; // the places that are in the grammar's `unenforced`
    bool checks_overlaps;
    size_t step_limit; // SIZE_MAX for `any_value`, which no limit stops
    Interner goals;    // each is a Goal
    NodeId *goal_nodes;
    size_t goal_capacity;
    Overlap *overlaps;
    size_t overlap_count, overlap_capacity;
    Error *err;
    bool failed;

    // Of the branch being compiled.
    Form form;
    Clause *clauses;
    int clause_count;
    Clause clause_room[2 * MAX_CLAUSES]; // for the branch, and for that of its propertyNames
};

// The schemas that one value must satisfy.
typedef struct {
    uintptr_t form, types, count; // as wide as pointers, to leave no padding
    uintptr_t read_as;            // in FORM_BARE, the types that its reader will try
    json_object *schemas[MAX_CLAUSES];
} Goal;

// schema.c
void goal_add(Goal *goal, json_object *schema);               // passes over NULL
NodeId goal_node(SchemaCompiler *compiler, const Goal *goal); // a choice, which is defined later

// schema_clauses.c
Number json_number(json_object *number);
const char *keyword_name(Keyword keyword); // NULL for KEY_NONE
// Adds the schema, and all that it reaches by $ref and allOf, to the branch.
void add_clause(SchemaCompiler *compiler, json_object *schema, int parent);
// The tightest of the branch's bounds on a count; the keyword of the upper one follows that of the lower.
void count_bounds(SchemaCompiler *compiler, Keyword lower, int32_t *least, int32_t *most);
// Counts work. False once compiling has failed.
bool spend(SchemaCompiler *compiler, size_t steps);

// schema_refusals.c. These name the keyword's path. Unless the schema is strict, to refuse is only to list it.
void list_unenforced(SchemaCompiler *compiler, json_object *schema, const char *name);
void refuse_named(SchemaCompiler *compiler, json_object *schema, const char *name, ErrorCode code, const char *reason);
void refuse(SchemaCompiler *compiler, json_object *schema, Keyword keyword, ErrorCode code, const char *reason);
void give_up(SchemaCompiler *compiler, ErrorCode code, const char *reason);

// schema_options.c
void options_add_node(SchemaCompiler *compiler, Options *options, NodeId node);
void options_add_bare(SchemaCompiler *compiler, Options *options, BareString string);
void options_add_word(SchemaCompiler *compiler, Options *options, Buffer *text, Word word); // frees the text
void options_add_text(SchemaCompiler *compiler, Options *options, Slice text);
// Adds a string in JSON's quotes, and then `suffix`; twice, if ASCII alone would spell it differently.
void options_add_quoted(SchemaCompiler *compiler, Options *options, Slice text, const char *suffix, Word word);

// schema_scalars.c. A rule's `dfa` is NULL only when out of memory.
TextRule any_string(SchemaCompiler *compiler);
TextRule string_rule(SchemaCompiler *compiler);
TextRule number_rule(SchemaCompiler *compiler, bool is_integer);
TextRule text_narrowed(SchemaCompiler *compiler, TextRule rule, DfaOperator how, Buffer *pattern); // frees the pattern
NodeId text_node(SchemaCompiler *compiler, TextRule rule);
bool rule_matches(TextRule rule, Slice text);

// schema_containers.c
NodeId array_node(SchemaCompiler *compiler);
NodeId object_node(SchemaCompiler *compiler);

// schema_constants.c. `listing` is a clause with const or enum.
void add_constants(SchemaCompiler *compiler, Options *options, const Clause *listing, unsigned types);
