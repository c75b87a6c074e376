// JSON Schema to grammar. docs/tools.md lists the keywords and the limits.
#pragma once

#include "base/json.h"
#include "text/grammar/grammar.h"

enum { MAX_TAG_KEY_BYTES = 800 };

// An object written with no braces, in which a string stands bare and ends at `after_value`.
typedef struct {
    const char *before_key, *after_key, *after_value;
    const char *before_member;
    const char *key_pattern; // for keys that the schema does not name
} TagSyntax;

typedef struct {
    json_object *root;     // NULL allows any object
    const char *path;      // starts each refusal
    bool is_strict;        // otherwise what cannot be enforced goes in the grammar's `unenforced`
    bool is_arguments;     // of a call, and so an object whatever else the schema allows
    bool is_ordered;       // an object's listed keys come in the order of their listing
    const TagSyntax *tags; // for the outermost object; NULL for JSON
} SchemaSource;

typedef struct SchemaCompiler SchemaCompiler;

// Adds to the grammar, which it borrows. The limits on work hold for all of its schemas together.
SchemaCompiler *schema_compiler_new(Grammar *grammar, Error *err);
void schema_compiler_free(SchemaCompiler *compiler);

// The node that it gives is possible, and borrows nothing from the source.
bool schema_compile(SchemaCompiler *compiler, SchemaSource source, NodeId *out, Error *err);

// Appends a JSON string as grammars spell constants. Returns whether `only_ascii` makes a difference to it.
bool schema_append_quoted(Buffer *out, Slice text, bool only_ascii);
