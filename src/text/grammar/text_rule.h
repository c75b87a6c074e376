// Text that an automaton accepts and whose length is within bounds, read a byte at a time. Length is counted, so a
// large bound costs nothing. A byte is taken only if the text can still be finished.
#pragma once

#include "text/grammar/dfa.h"

enum { UNLIMITED = INT32_MAX };

typedef struct {
    const Dfa *dfa;
    int32_t least, most; // in characters
    bool is_escaped;     // as between the quotes of a JSON string

    // [rows][dfa->count]: a text that goes on from this state for at least `row` characters needs at least so many
    // more than that, or NEVER. Later rows would repeat the last.
    const int32_t *excess;
    int32_t rows;
} TextRule;

// Zeroed, the start. It has no padding.
typedef struct {
    int32_t state, length;
    int32_t bits;        // of the unfinished character
    uint8_t phase, left; // how it is being spelled, and how many bytes it lacks
    uint16_t width;      // in UTF-8
} TextPlace;

// A set of characters that stand for themselves in a JSON string.
typedef struct {
    const CharRange *ranges;
    size_t count;
} Alphabet;

// Fills in `excess`, which lives in the arena.
bool text_rule_prepare(TextRule *rule, Arena *arena, size_t *work, Error *err);
bool text_is_possible(const TextRule *rule);

// False leaves `place` meaningless.
bool text_step(const TextRule *rule, TextPlace *place, uint8_t byte);
bool text_may_end(const TextRule *rule, TextPlace place);

// A number of characters, up to `most`, such that every run of so many from the alphabet may come next.
int text_sure_run(const TextRule *rule, TextPlace place, Alphabet alphabet, int most);

// Stops counting if no bound can matter within `horizon` characters, so that places which act alike are equal.
TextPlace text_forget_length(const TextRule *rule, TextPlace place, int horizon);
