// Copies a call's JSON arguments as they arrive. A string where the tool's schema allows none becomes the value that it
// plainly means, such as "5" or "['a']".
#pragma once

#include "text/grammar/schema_types.h"

enum { MAX_RETYPED_DEPTH = 16 };

// Set `schema.root`, which may be NULL, and zero the rest.
typedef struct {
    SchemaReferences schema;
    size_t depth; // of the brackets that are open
    struct {
        bool is_object;
        size_t index;
        Buffer key; // of the current member, as json-c holds it
    } levels[MAX_RETYPED_DEPTH];
    bool expects_key, in_string, is_escaped;
    enum { STRING_COPIED, STRING_KEY, STRING_HELD } string;
    unsigned types; // those that a held string may become
    Buffer text;    // of a key or a held string, with its quotes
} Retyper;

void retyper_feed(Retyper *retyper, Slice json, Buffer *out);

// Gives out a string that was held, and never ended.
void retyper_cut(Retyper *retyper, Buffer *out);

void retyper_free(Retyper *retyper); // which also zeroes it
