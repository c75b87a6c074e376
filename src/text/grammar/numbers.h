// JSON's numbers within bounds, as automata over their digits.
#pragma once

#include "text/grammar/dfa.h"

enum { NUMBER_TEXT_SIZE = 360 }; // holds any double without an exponent

typedef struct {
    long double value; // wide enough for every 64-bit integer
    Slice digits;      // of a larger integer, with its sign; `value` is then rounded
} Number;

typedef struct {
    Number number; // infinite for no bound; its digits are fewer than NUMBER_TEXT_SIZE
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

// Negative, zero or positive, as `a` is below, at or above `b`.
int number_compare(Number a, Number b);

// Narrows `multiple` to what is also a multiple of positive `factor`. False if that is too fine or too coarse to track.
bool multiple_include(Multiple *multiple, long double factor);

Dfa *number_dfa(const NumberRange *range, size_t *work, Error *err);
