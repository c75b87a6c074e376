// Follows $ref within one JSON schema: by pointer, by $anchor, and to the parts that have an $id.
#pragma once

#include "base/json.h"
#include "text/grammar/interner.h"

// Keys, each with a schema.
typedef struct {
    Interner keys;
    struct Place *places;
    size_t capacity;
} PlaceMap;

// Set `root`, which it borrows, and zero the rest. The maps are filled when the first reference is followed.
typedef struct {
    json_object *root;
    PlaceMap resources; // the root and each part with an $id, by URI
    PlaceMap anchors;   // by their resource's number and their name
    PlaceMap referrers; // by address, for those outside the first resource
    bool failed;        // memory ran out, so a target may have been missed
} SchemaReferences;

// What the schema's $ref leads to. NULL if it has none, or if that leads nowhere.
json_object *schema_references_follow(SchemaReferences *references, json_object *schema);

void schema_references_free(SchemaReferences *references);
