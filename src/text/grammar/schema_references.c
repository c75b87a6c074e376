#include "text/grammar/schema_references.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

// Past these an $id is passed over, since each relative one holds a copy of its base.
enum { MAX_RESOURCES = 4096, MAX_URI_BYTES = 2048 };

typedef struct Place {
    json_object *schema;
    int32_t resource; // that holds it
} Place;

// The first place with a key keeps it. Returns the key's number, or -1.
static int32_t put(SchemaReferences *references, PlaceMap *map, Slice key, Place place) {
    const int32_t count = map->keys.count;
    const int32_t id =
        ARRAY_RESERVE(map->places, map->capacity, (size_t)count + 1) ? intern(&map->keys, key.data, key.length) : -1;
    references->failed |= id < 0;
    if (id == count)
        map->places[id] = place;
    return id;
}

static const Place *find(const PlaceMap *map, Slice key) {
    const int32_t id = interner_find(&map->keys, key.data, key.length);
    return id < 0 ? NULL : &map->places[id];
}

static Slice before_fragment(Slice reference) {
    return (Slice){reference.data, strcspn(reference.data, "#")};
}

// The URI that `relative` stands for in a resource.
static void append_uri(const SchemaReferences *references, int32_t resource, Slice relative, Buffer *out) {
    const Interned *base = &references->resources.keys.entries[resource];
    const char *start = base->key, *end = start + base->size, *authority = memmem(start, base->size, "://", 3);
    if (relative.data[strcspn(relative.data, ":/#")] == ':')
        end = start;
    else if (*relative.data == '/')
        end = authority ? memchr(authority + 3, '/', (size_t)(end - authority - 3)) ?: end : start;
    else
        while (end > start && end[-1] != '/')
            end--;
    const size_t skipped = slice_starts_with(relative, "./") ? 2 : 0;
    buffer_append(out, start, (size_t)(end - start));
    buffer_append(out, relative.data + skipped, relative.length - skipped);
}

static void append_anchor_key(int32_t resource, Slice name, Buffer *out) {
    buffer_append(out, &resource, sizeof resource);
    buffer_append(out, name.data, name.length);
}

static void add_anchor(SchemaReferences *references, Slice name, Place place) {
    if (!name.length)
        return;
    Buffer key = {0};
    append_anchor_key(place.resource, name, &key);
    references->failed |= key.failed;
    put(references, &references->anchors, slice_of_buffer(&key), place);
    buffer_free(&key);
}

// Returns the resource that the schema's own keywords are in. Before the 2019 draft, "$id": "#name" was an anchor.
static int32_t add_names(SchemaReferences *references, json_object *schema, int32_t resource) {
    const Slice id = json_slice(json_member(schema, "$id")), relative = before_fragment(id);
    const int32_t next = references->resources.keys.count;
    if (relative.length && next < MAX_RESOURCES) {
        Buffer uri = {0};
        append_uri(references, resource, relative, &uri);
        references->failed |= uri.failed;
        if (uri.length <= MAX_URI_BYTES &&
            put(references, &references->resources, slice_of_buffer(&uri), (Place){schema, next}) == next)
            resource = next;
        buffer_free(&uri);
    }
    const Place place = {schema, resource};
    if (relative.length < id.length)
        add_anchor(references, slice_of(id.data + relative.length + 1), place);
    add_anchor(references, json_slice(json_member(schema, "$anchor")), place);
    add_anchor(references, json_slice(json_member(schema, "$dynamicAnchor")), place);
    if (resource && json_member(schema, "$ref"))
        put(references, &references->referrers, (Slice){(const char *)&schema, sizeof(json_object *)}, place);
    return resource;
}

static bool is_one_of(const char *key, const char *const *names) {
    while (*names && strcmp(key, *names) != 0)
        names++;
    return *names != NULL;
}

// The keys of a map of schemas are names, which may look like any keyword.
static void add_all(SchemaReferences *references, json_object *value, int32_t resource, bool is_map) {
    static const char *const MAPS[] = {"properties", "$defs", "definitions", "patternProperties", NULL};
    static const char *const DATA[] = {"const", "enum", "default", "examples", NULL};
    for (size_t i = 0; i < json_length(value); i++)
        add_all(references, json_object_array_get_idx(value, i), resource, false);
    if (!json_object_is_type(value, json_type_object))
        return;
    resource = is_map ? resource : add_names(references, value, resource);
    json_object_object_foreach (value, key, member) {
        if (is_map || !is_one_of(key, DATA))
            add_all(references, member, resource, !is_map && is_one_of(key, MAPS));
    }
}

static void append_unescaped(const char *fragment, Buffer *out) {
    for (const char *c = fragment; *c; c++) {
        char byte = *c;
        if (byte == '%' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            c += 2;
        }
        json_key_encode((Slice){&byte, 1}, out);
    }
}

// json-c's own function takes a failed allocation for a missing member.
static json_object *follow_pointer(SchemaReferences *references, json_object *from, const char *pointer) {
    Buffer key = {0};
    for (const char *c = pointer; from && *c;) {
        buffer_truncate(&key, 0);
        for (c++; *c && *c != '/'; c++) {
            const bool is_escape = *c == '~' && (c[1] == '0' || c[1] == '1');
            buffer_append(&key, is_escape && c[1] == '1' ? "/" : c, 1);
            c += is_escape;
        }
        const char *name = buffer_string(&key);
        const bool is_index = json_length(from) && *name && !name[strspn(name, "0123456789")];
        from = is_index ? json_object_array_get_idx(from, strtoul(name, NULL, 10)) : json_member(from, name);
    }
    references->failed |= key.failed;
    buffer_free(&key);
    return from;
}

static json_object *follow_fragment(SchemaReferences *references, int32_t resource, Slice fragment) {
    if (!fragment.length || *fragment.data == '/')
        return follow_pointer(references, references->resources.places[resource].schema, fragment.data);
    Buffer key = {0};
    append_anchor_key(resource, fragment, &key);
    references->failed |= key.failed;
    const Place *place = find(&references->anchors, slice_of_buffer(&key));
    buffer_free(&key);
    return place ? place->schema : NULL;
}

static json_object *follow(SchemaReferences *references, int32_t resource, Slice reference) {
    const Slice relative = before_fragment(reference);
    Buffer uri = {0}, fragment = {0};
    const Place *place = &references->resources.places[resource];
    if (relative.length) {
        append_uri(references, resource, relative, &uri);
        place = find(&references->resources, slice_of_buffer(&uri));
    }
    append_unescaped(reference.data + MIN(relative.length + 1, reference.length), &fragment);
    json_object *target = place ? follow_fragment(references, place->resource, slice_of_buffer(&fragment)) : NULL;
    references->failed |= uri.failed || fragment.failed;
    buffer_free(&uri);
    buffer_free(&fragment);
    return target;
}

json_object *schema_references_follow(SchemaReferences *references, json_object *schema) {
    json_object *reference = json_member(schema, "$ref");
    if (!json_object_is_type(reference, json_type_string))
        return NULL;
    if (!references->resources.keys.count &&
        put(references, &references->resources, slice_of(""), (Place){references->root, 0}) == 0)
        add_all(references, references->root, 0, false);
    if (references->failed)
        return NULL;
    const Place *own = find(&references->referrers, (Slice){(const char *)&schema, sizeof(json_object *)});
    // Generators often give a part an $id, and still point from the root.
    return (own ? follow(references, own->resource, json_slice(reference)) : NULL)
               ?: follow(references, 0, json_slice(reference));
}

static void map_free(PlaceMap *map) {
    interner_free(&map->keys);
    free(map->places);
}

void schema_references_free(SchemaReferences *references) {
    map_free(&references->resources);
    map_free(&references->anchors);
    map_free(&references->referrers);
    *references = (SchemaReferences){0};
}
