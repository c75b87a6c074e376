// JSON's numbers within bounds, as automata over their digits.
#pragma once

#include "text/grammar/dfa.h"

enum { NUMBER_TEXT_SIZE = 360 }; // holds any double without an exponent

typedef struct {
    long double value; // wide enough for every 64-bit integer; infinite for no bound
    bool is_exclusive;
} Bound;

// `units` / 10^`places`. No units, no constraint.
typedef struct {
    int64_t units;
    int places;
} Multiple;

typedef struct {
    Bound low, high;
    Multiple multiple;
    bool is_integer;
} NumberRange;

// The shortest decimal with no exponent that reads back as `value`, which is an integer or a finite double.
Slice number_spell(long double value, char out[NUMBER_TEXT_SIZE]);

// Narrows `multiple` to what is also a multiple of positive `factor`. False if that is too fine or too coarse to track.
bool multiple_include(Multiple *multiple, long double factor);

Dfa *number_dfa(const NumberRange *range, size_t *work, Error *err);
