// Changes an input's JSON as values. Changed as bytes, nearly all of it would be refused by YAJL, which is not ours.
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

enum { MAX_TEXT = 1024, KEPT_VALUES = 512, FIELD_BYTES = 8 };

static const char ODD_VALUES[] =
    "[null, true, false, 0, 1, -1, 2, 3, 7, 32, 64, 255, 65536, 2147483647, 2147483648, -2147483649, 0.5, -0.0, 1e-7,"
    " 9223372036854775807, -9223372036854775808, 18446744073709551615, 1e308, 1e999, 5e-324, NaN, -Infinity, 1., \"\","
    " \" \", \"\\u0000\", \"a\\u0000b\", \"\\n\", \"#\", \"\\ud83e\\udd99\", [], {}, [[]], [{}], [null], [\"\"]]";

// A member of an object, or with no key an item of an array.
typedef struct {
    json_object *parent, *value;
    const char *key;
    size_t index;
} Place;

static unsigned state;
static json_object *odd_values, *words;
static json_object *kept; // members of earlier inputs, each as [key, value]

static size_t below(size_t limit) {
    return limit ? (size_t)rand_r(&state) % limit : 0;
}

static json_object *any_item(json_object *array) {
    return json_object_array_get_idx(array, below(json_length(array)));
}

static json_object *copy_of(json_object *value) {
    json_object *copy = NULL;
    json_object_deep_copy(value, &copy, NULL);
    return copy;
}

// Every place at or below this one is as likely to be chosen.
static void choose_place(Place place, size_t *seen, Place *chosen) {
    if (place.parent && below(++*seen) == 0)
        *chosen = place;
    for (size_t i = 0; i < json_length(place.value); i++)
        choose_place((Place){place.value, json_object_array_get_idx(place.value, i), NULL, i}, seen, chosen);
    if (json_object_is_type(place.value, json_type_object)) {
        json_object_object_foreach (place.value, key, member)
            choose_place((Place){place.value, member, key, 0}, seen, chosen);
    }
}

static void keep(Place place) {
    json_object *pair = json_object_new_array();
    json_object_array_add(pair, json_object_new_string(place.key ?: ""));
    json_object_array_add(pair, copy_of(place.value));
    json_object_array_put_idx(kept, json_length(kept) < KEPT_VALUES ? json_length(kept) : below(KEPT_VALUES), pair);
}

static json_object *changed(json_object *value) {
    if (json_object_is_type(value, json_type_int))
        return json_object_new_int64((int32_t)(json_object_get_int(value) * (below(4) + 1) / 2 + below(3) - 1));
    char text[MAX_TEXT];
    const size_t length = MIN(json_slice(value).length, sizeof text);
    memcpy(text, json_slice(value).data, length);
    return json_object_new_string_len(text,
                                      (int)LLVMFuzzerMutate((uint8_t *)text, length, MIN(length + 32, sizeof text)));
}

static void mutate_at(Place place) {
    json_object *pair = any_item(kept), *value;
    const char *new_key = json_object_get_string(any_item(words));
    switch (below(6)) {
    case 0:
        if (place.key)
            json_object_object_del(place.parent, place.key);
        else
            json_object_array_del_idx(place.parent, place.index, 1);
        return;
    case 1:
        value = copy_of(any_item(odd_values));
        break;
    case 2:
        value = copy_of(any_item(words));
        break;
    case 3:
        value = changed(place.value);
        break;
    default:
        new_key = json_object_get_string(json_object_array_get_idx(pair, 0));
        value = copy_of(json_object_array_get_idx(pair, 1));
    }
    const bool adds = below(2);
    if (place.key)
        json_object_object_add(place.parent, adds ? new_key : place.key, value);
    else
        json_object_array_put_idx(place.parent, adds ? json_length(place.parent) : place.index, value);
}

// Leaves `out` empty if the part that it picks has no value to change.
static void mutate_part(Slice input, Buffer *out) {
    size_t start = below(input.length);
    while (start && input.data[start - 1] != PART_END)
        start--;
    Slice rest = {input.data + start, input.length - start};
    const size_t end = start + take_part(&(Slice){rest.data, rest.length}).length;
    json_object *root = take_json(&rest);
    Place place = {0};
    choose_place((Place){.value = root}, &(size_t){0}, &place);
    if (place.parent) {
        keep(place);
        mutate_at(place);
        buffer_append(out, input.data, start);
        buffer_append_string(out, json_object_to_json_string_ext(root, JSON_C_TO_STRING_NOSLASHESCAPE));
        buffer_append(out, input.data + end, input.length - end);
    }
    json_object_put(root);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (!kept) {
        kept = json_object_new_array();
        odd_values = json_tokener_parse(ODD_VALUES);
        words = json_object_from_file("words.json");
        REQUIRE(odd_values && json_length(words));
    }
    state = seed;
    Buffer mutated = {0};
    if (below(5))
        mutate_part((Slice){(const char *)data, size}, &mutated);
    if (mutated.length && mutated.length <= capacity)
        memcpy(data, mutated.data, size = mutated.length);
    else if (size >= FIELD_BYTES && below(2)) // moves nothing, as a binary header needs
        LLVMFuzzerMutate(data + below(size - FIELD_BYTES + 1), FIELD_BYTES, FIELD_BYTES);
    else
        size = LLVMFuzzerMutate(data, size, capacity);
    buffer_free(&mutated);
    return size;
}
