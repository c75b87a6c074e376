#include "text/grammar/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum {
    EXACT_DIGITS = 15, // a double holds any integer of so many
    MAX_PLACES = 9,
};

Slice number_spell(long double value, char out[NUMBER_TEXT_SIZE]) {
    if (value == floorl(value))
        return (Slice){out, snprintf(out, NUMBER_TEXT_SIZE, "%.0Lf", value == 0 ? 0 : value)};
    char scientific[32];
    for (int places = 0; places <= 16; places++) {
        snprintf(scientific, sizeof scientific, "%.*e", places, fabs((double)value));
        if (strtod(scientific, NULL) == fabs((double)value))
            break;
    }
    const char *mark = strchr(scientific, 'e');
    const int exponent = (int)strtol(mark + 1, NULL, 10);
    size_t length = snprintf(out, NUMBER_TEXT_SIZE, "%s%s", value < 0 ? "-" : "", exponent < 0 ? "0." : "");
    for (int place = -1; place > exponent; place--)
        out[length++] = '0';
    int place = exponent;
    for (const char *c = scientific; c < mark; c++) {
        if (*c < '0' || *c > '9') // the locale's decimal point
            continue;
        out[length++] = *c;
        if (place-- == 0)
            out[length++] = '.';
    }
    out[length] = '\0';
    return (Slice){out, length};
}

int number_compare(Number a, Number b) {
    if (a.value != b.value || !(a.digits.length || b.digits.length))
        return (a.value > b.value) - (a.value < b.value);
    char room[NUMBER_TEXT_SIZE];
    const Slice x = a.digits.length ? a.digits : number_spell(a.value, room);
    const Slice y = b.digits.length ? b.digits : number_spell(b.value, room);
    const int size = x.length == y.length ? memcmp(x.data, y.data, x.length) : x.length > y.length ? 1 : -1;
    return a.value < 0 ? -size : size;
}

bool multiple_include(Multiple *multiple, long double factor) {
    char text[NUMBER_TEXT_SIZE];
    const Slice spelled = number_spell(factor, text);
    const char *point = strchr(text, '.');
    Multiple a = {0, point ? (int)strlen(point + 1) : 0}, b = *multiple;
    if (a.places > MAX_PLACES || factor > DFA_MAX_STATES)
        return false;
    for (size_t i = 0; i < spelled.length; i++)
        a.units = text[i] == '.' ? a.units : 10 * a.units + text[i] - '0';
    if (b.units) {
        for (; a.places < b.places; a.places++)
            a.units *= 10;
        for (; b.places < a.places; b.places++)
            b.units *= 10;
        int64_t divisor = b.units;
        for (int64_t other = a.units, rest; other; divisor = other, other = rest)
            rest = divisor % other;
        if (__builtin_mul_overflow(a.units, b.units / divisor, &a.units))
            return false;
    }
    if (a.units > DFA_MAX_STATES)
        return false;
    *multiple = a;
    return true;
}

// A bound as digits.
typedef struct {
    char text[NUMBER_TEXT_SIZE];
    const char *whole, *fraction;
    int whole_length, fraction_length;
    bool is_set, is_negative, is_exclusive;
} Digits;

typedef struct {
    const NumberRange *range;
    Digits bounds[2];            // low, high
    int most_whole, most_places; // counts of digits stop here, since more would change nothing
} Rules;

typedef enum { START, SIGN, ZERO, WHOLE, POINT, FRACTION, MARK, EXPONENT_SIGN, EXPONENT, LAST_EXPONENT } Part;

// All that matters of the digits so far.
typedef struct {
    int32_t part, is_negative, is_nonzero, whole_length, places, remainder;
    int32_t may_shrink, may_grow; // after an exponent's mark: whether every exponent of that sign stays in range
    int32_t order[2];             // of the digits against each bound's, at the first that differs: -1, 0 or 1
} Reading;

static void spell_bound(Digits *digits, Bound bound, bool is_integer, double inwards) {
    long double value = bound.number.value;
    *digits = (Digits){.is_set = isfinite(value), .is_exclusive = bound.is_exclusive};
    if (!digits->is_set)
        return;
    // A decimal just inside an exclusive bound would be read as the bound itself, so the next double takes its place.
    if (bound.is_exclusive && !is_integer && value != 0 && fabsl(value) < 1e15) {
        value = nextafter((double)value, inwards);
        digits->is_exclusive = false;
    }
    if (bound.number.digits.length)
        memcpy(digits->text, bound.number.digits.data, bound.number.digits.length);
    else
        number_spell(value, digits->text);
    digits->is_negative = value < 0;
    digits->whole = digits->text + digits->is_negative;
    digits->whole_length = (int)strcspn(digits->whole, ".");
    digits->fraction = digits->whole + digits->whole_length + (digits->whole[digits->whole_length] == '.');
    digits->fraction_length = (int)strlen(digits->fraction);
}

static int sign_of(int difference) {
    return (difference > 0) - (difference < 0);
}

static void read_digit(const Rules *rules, Reading *reading, char digit) {
    const bool is_whole = reading->part != FRACTION;
    for (int i = 0; i < 2; i++) {
        const Digits *bound = &rules->bounds[i];
        if (!bound->is_set)
            continue;
        if (is_whole && reading->whole_length >= bound->whole_length)
            reading->order[i] = 1;
        else if (is_whole && !reading->order[i])
            reading->order[i] = sign_of(digit - bound->whole[reading->whole_length]);
        else if (!reading->order[i])
            reading->order[i] =
                sign_of(digit - (reading->places < bound->fraction_length ? bound->fraction[reading->places] : '0'));
    }
    const Multiple multiple = rules->range->multiple;
    if (multiple.units && (is_whole || reading->places < multiple.places))
        reading->remainder = (10 * reading->remainder + digit - '0') % multiple.units;
    reading->is_nonzero |= digit != '0';
    if (is_whole)
        reading->whole_length = MIN(reading->whole_length + 1, rules->most_whole);
    else
        reading->places = MIN(reading->places + 1, rules->most_places);
}

static void end_whole_part(const Rules *rules, Reading *reading) {
    for (int i = 0; i < 2; i++)
        if (reading->whole_length < rules->bounds[i].whole_length)
            reading->order[i] = -1;
    reading->whole_length = rules->most_whole;
}

static bool is_in_range(const Rules *rules, Reading reading) {
    if (reading.part >= MARK)
        return reading.part >= EXPONENT;
    if (reading.part != ZERO && reading.part != WHOLE && reading.part != FRACTION)
        return false;
    end_whole_part(rules, &reading);
    for (int i = 0; i < 2; i++) {
        const Digits *bound = &rules->bounds[i];
        if (!bound->is_set)
            continue;
        if (reading.is_negative && !reading.is_nonzero) // or a minimum of 0 would let a minus sign through
            return false;
        const int size = reading.order[i] ? reading.order[i] : -(reading.places < bound->fraction_length);
        const int order = (reading.is_negative ? -1 : 1) * (reading.is_negative == bound->is_negative ? size : 1);
        if (order == (i ? 1 : -1) || (!order && bound->is_exclusive))
            return false;
    }
    const Multiple multiple = rules->range->multiple;
    for (int place = reading.places; place < multiple.places; place++)
        reading.remainder = 10 * reading.remainder % multiple.units;
    return reading.remainder == 0;
}

static bool read_mark(const Rules *rules, Reading *reading, char c) {
    const Part part = reading->part;
    if (c == '-' && part == START) {
        *reading = (Reading){.part = SIGN, .is_negative = true};
        return true;
    }
    if (c == '-' || c == '+') {
        const bool may_scale = c == '-' ? reading->may_shrink : reading->may_grow;
        *reading = (Reading){.part = EXPONENT_SIGN};
        return part == MARK && may_scale;
    }
    if (rules->range->is_integer || (part != ZERO && part != WHOLE && part != FRACTION))
        return false;
    if (c == '.') {
        // Past the digits that a double holds, a fraction could be rounded across a bound.
        const bool is_exact = reading->whole_length <= EXACT_DIGITS;
        end_whole_part(rules, reading);
        reading->part = POINT;
        return part != FRACTION && is_exact;
    }
    const bool may_scale = !rules->range->multiple.units && is_in_range(rules, *reading);
    const Digits *near = &rules->bounds[reading->is_negative], *far = &rules->bounds[!reading->is_negative];
    const bool reaches_zero =
        !near->is_set || near->is_negative != reading->is_negative || strcmp(near->text, "0") == 0;
    *reading = (Reading){.part = MARK, .may_shrink = reaches_zero, .may_grow = !far->is_set};
    return may_scale;
}

static bool read_character(const Rules *rules, Reading *reading, char c) {
    if (c < '0' || c > '9')
        return read_mark(rules, reading, c);
    const Part part = reading->part;
    if (part == ZERO || part == LAST_EXPONENT)
        return false;
    if (part >= MARK) {
        const bool may_scale = part != MARK || reading->may_grow;
        *reading = (Reading){.part = part == EXPONENT ? LAST_EXPONENT : EXPONENT};
        return may_scale;
    }
    const Multiple multiple = rules->range->multiple;
    if (part >= POINT && multiple.units && reading->places >= multiple.places && c != '0')
        return false;
    reading->part = part >= POINT ? FRACTION : part != WHOLE && c == '0' ? ZERO : WHOLE;
    read_digit(rules, reading, c);
    return true;
}

Dfa *number_dfa(const NumberRange *range, size_t *work, Error *err) {
    Rules rules = {range, .most_places = range->multiple.places};
    spell_bound(&rules.bounds[0], range->low, range->is_integer, INFINITY);
    spell_bound(&rules.bounds[1], range->high, range->is_integer, -INFINITY);
    for (const Digits *bound = rules.bounds; bound < rules.bounds + 2; bound++) {
        rules.most_whole = MAX(rules.most_whole, bound->whole_length);
        rules.most_places = MAX(rules.most_places, bound->fraction_length);
    }
    DfaDraft draft = {0};
    dfa_draft_state(&draft, &(Reading){.part = START}, sizeof(Reading));
    for (const Interned *next; (next = dfa_draft_next(&draft));) {
        const Reading *from = next->key;
        for (const char *c = "+-.0123456789Ee"; *c; c++) {
            Reading to = *from;
            if (read_character(&rules, &to, *c))
                dfa_draft_edge(&draft, (CharRange){*c, *c}, dfa_draft_state(&draft, &to, sizeof to));
        }
        dfa_draft_close(&draft, is_in_range(&rules, *from));
    }
    return dfa_draft_finish(&draft, work, err);
}
