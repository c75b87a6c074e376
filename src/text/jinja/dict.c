// Ordered mappings: a plain array while they are small, with a hash index once they are not.
#include "text/jinja/value.h"

enum { FIRST_CAPACITY = 2, LARGEST_UNINDEXED = 16 };

// Equal keys hash alike. Collisions cost steps, so no choice of keys can stall the renderer.
static uint32_t hash_key(Runtime *run, const Value *key) {
    uint32_t hash = 2166136261U; // FNV-1a
    if (value_is_any_number(*key)) {
        const double real = value_as_real(run, *key);
        return real > -0x1p62 && real < 0x1p62 ? (uint32_t)(int64_t)real * hash : 0;
    }
    if (key->kind == VALUE_STRING) {
        runtime_spend_bytes(run, key->text.length);
        for (size_t at = 0; at < key->text.length; at++)
            hash = (hash ^ (uint8_t)key->text.bytes[at]) * 16777619U;
    }
    return hash;
}

static bool is_key(Runtime *run, const DictEntry *entry, const Value *key) {
    if (key->kind == VALUE_STRING && entry->key.kind == VALUE_STRING && key->text.length != entry->key.text.length)
        return false;
    return value_equal(run, &entry->key, key);
}

// The slot that holds the key, or the empty one where it belongs.
static uint32_t *find_slot(Runtime *run, const Dict *dict, const Value *key) {
    for (size_t probe = hash_key(run, key);; probe++) {
        runtime_spend(run, 1);
        uint32_t *slot = &dict->slots[probe & (2 * dict->capacity - 1)];
        if (!*slot || is_key(run, &dict->entries[*slot - 1], key))
            return slot;
    }
}

static void grow(Runtime *run, Dict *dict) {
    dict->capacity = dict->capacity ? 2 * dict->capacity : FIRST_CAPACITY;
    DictEntry *entries = runtime_allocate(run, dict->capacity, sizeof *entries);
    if (dict->count)
        memcpy(entries, dict->entries, dict->count * sizeof *entries);
    dict->entries = entries;
    if (dict->capacity <= LARGEST_UNINDEXED)
        return;
    dict->slots = runtime_allocate(run, 2 * dict->capacity, sizeof *dict->slots);
    memset(dict->slots, 0, 2 * dict->capacity * sizeof *dict->slots);
    for (size_t i = 0; i < dict->count; i++)
        *find_slot(run, dict, &entries[i].key) = (uint32_t)i + 1;
}

Value dict_new(Runtime *run) {
    Dict *dict = RUNTIME_NEW(run, Dict);
    *dict = (Dict){0};
    return (Value){.kind = VALUE_DICT, .dict = dict};
}

// The entry that has the key, or the count of entries.
static size_t find_index(Runtime *run, const Dict *dict, const Value *key) {
    if (key->kind == VALUE_LIST || key->kind == VALUE_DICT)
        value_fail_type(run, *key, "a key");
    if (dict->slots) {
        const uint32_t slot = *find_slot(run, dict, key);
        return slot ? slot - 1 : dict->count;
    }
    size_t index = 0;
    while (index < dict->count && !is_key(run, &dict->entries[index], key))
        index++;
    return index;
}

Value *dict_find(Runtime *run, const Dict *dict, const Value *key) {
    const size_t index = find_index(run, dict, key);
    return index < dict->count ? &dict->entries[index].value : NULL;
}

void dict_set(Runtime *run, Dict *dict, Value key, Value value) {
    const size_t index = find_index(run, dict, &key);
    if (index < dict->count) {
        dict->entries[index].value = value;
        return;
    }
    if (dict->count == dict->capacity)
        grow(run, dict);
    dict->entries[dict->count++] = (DictEntry){key, value};
    if (dict->slots)
        *find_slot(run, dict, &key) = (uint32_t)dict->count;
}

Value dict_pairs(Runtime *run, const Dict *dict) {
    Value pairs = EMPTY_LIST;
    for (size_t i = 0; i < dict->count; i++)
        list_append(run, &pairs, value_pair(run, dict->entries[i].key, dict->entries[i].value));
    return pairs;
}
