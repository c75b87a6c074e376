#include "text/grammar/text_rule.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { NOT_COUNTED = -1, MAX_TABLE_WORK = 4 * 1000 * 1000, MAX_FRONT = 16, FIRST_LOW_SURROGATE = 0xDC00 };

typedef enum {
    BETWEEN_CHARACTERS,
    IN_UTF8,
    IN_TAKEN_UTF8, // every way to finish the character leads to the same state, which has been entered
    AFTER_BACKSLASH,
    IN_HEX,
    IN_LOW_SURROGATE, // its \u included
} Phase;

bool text_rule_prepare(TextRule *rule, Arena *arena, size_t *work, Error *err) {
    const Dfa *dfa = rule->dfa;
    const size_t count = dfa->count, row_work = count + dfa->states[count - 1].end_edge;
    int32_t *table = NULL;
    size_t capacity = 0, rows = 0;
    bool ok = true;
    for (bool repeats = false; !repeats && rows <= (size_t)rule->least; rows++) {
        if (rows * row_work > MAX_TABLE_WORK)
            ok = FAIL(err, ERROR_LIMIT, "is too large to enforce together with a pattern or format");
        else if (!ARRAY_RESERVE(table, capacity, (rows + 1) * count))
            ok = FAIL_MEMORY(err);
        if (!ok)
            break;
        int32_t *row = table + rows * count;
        for (size_t state = 0; state < count; state++) {
            row[state] = rows ? NEVER : dfa->states[state].shortest;
            for (int32_t edge = dfa->states[state].first_edge; rows && edge < dfa->states[state].end_edge; edge++)
                row[state] = MIN(row[state], (row - count)[dfa->edges[edge].to]);
        }
        repeats = rows && memcmp(row, row - count, count * sizeof *row) == 0;
    }
    *work += rows * row_work;
    rule->rows = (int32_t)rows;
    rule->excess = ok ? arena_copy(arena, table, rows * count * sizeof *table) : NULL;
    free(table);
    return ok && (rule->excess || FAIL_MEMORY(err));
}

static bool can_finish(const TextRule *rule, int32_t state, int32_t length) {
    if (length == NOT_COUNTED)
        return true;
    const int32_t lacking = MAX(rule->least - length, 0);
    const int32_t excess = rule->excess[MIN(lacking, rule->rows - 1) * rule->dfa->count + state];
    return excess != NEVER && (int64_t)length + lacking + excess <= rule->most;
}

bool text_is_possible(const TextRule *rule) {
    return can_finish(rule, 0, 0);
}

static int32_t one_longer(const TextRule *rule, int32_t length) {
    return length == NOT_COUNTED || (rule->most == UNLIMITED && length >= rule->least) ? length : length + 1;
}

// An edge that may be taken for some character from `first` to `last`, or NULL.
static const DfaEdge *find_edge(const TextRule *rule, const TextPlace *place, int32_t first, int32_t last) {
    const Dfa *dfa = rule->dfa;
    const int32_t end = first <= last ? dfa->states[place->state].end_edge : 0;
    for (int32_t at = dfa_edge_from(dfa, place->state, first); at < end && dfa->edges[at].first <= last; at++)
        if (can_finish(rule, dfa->edges[at].to, one_longer(rule, place->length)))
            return &dfa->edges[at];
    return NULL;
}

static bool take_character(const TextRule *rule, TextPlace *place, int32_t character) {
    const DfaEdge *edge = find_edge(rule, place, character, character);
    if (edge)
        *place = (TextPlace){.state = edge->to, .length = one_longer(rule, place->length)};
    return edge;
}

static bool go_on_in_utf8(const TextRule *rule, TextPlace *place) {
    static const int32_t LOWEST[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000}; // anything lower is overlong
    const uint8_t left = place->left;
    const int32_t first = place->bits << 6 * left, last = first + (1 << 6 * left) - 1, lowest = LOWEST[place->width];
    const DfaEdge *edge = find_edge(rule, place, MAX(first, lowest), last);
    if (edge && MAX(edge->first, lowest) <= first && last <= edge->last)
        *place = (TextPlace){edge->to, one_longer(rule, place->length),
                             .phase = left ? IN_TAKEN_UTF8 : BETWEEN_CHARACTERS, .left = left};
    return edge;
}

static bool start_character(const TextRule *rule, TextPlace *place, uint8_t byte) {
    if (rule->is_escaped && byte == '\\') {
        place->phase = AFTER_BACKSLASH;
        return find_edge(rule, place, 0, LAST_CHARACTER);
    }
    if (byte < 0x80)
        return !(rule->is_escaped && (byte == '"' || byte < ' ')) && take_character(rule, place, byte);
    place->phase = IN_UTF8;
    place->left = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    place->width = place->left + 1;
    place->bits = byte & 0x3F >> place->left;
    return byte >= 0xC0 && byte < 0xF8 && go_on_in_utf8(rule, place);
}

static bool read_escape(const TextRule *rule, TextPlace *place, uint8_t byte) {
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(LETTERS, byte, sizeof LETTERS - 1);
    if (letter)
        return take_character(rule, place, MEANINGS[letter - LETTERS]);
    place->phase = IN_HEX;
    place->left = 4;
    return byte == 'u';
}

static int32_t from_surrogates(int32_t high, int32_t low) {
    return 0x10000 + (high - FIRST_SURROGATE) * 0x400 + (low - FIRST_LOW_SURROGATE);
}

// `bits` holds this code's digits, and in a pair, the high surrogate's ten bits above them.
static bool read_hex(const TextRule *rule, TextPlace *place, uint8_t byte) {
    if (--place->left >= 4)
        return byte == (place->left == 5 ? '\\' : 'u');
    const int letter = byte | 0x20;
    const int digit = byte >= '0' && byte <= '9' ? byte - '0' : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
    if (digit < 0)
        return false;
    place->bits |= digit << 4 * place->left;
    const int32_t first = place->bits & 0xFFFF, last = first + (1 << 4 * place->left) - 1;
    if (place->phase == IN_LOW_SURROGATE) {
        const int32_t high = FIRST_SURROGATE + (place->bits >> 16);
        const int32_t from = from_surrogates(high, MAX(first, FIRST_LOW_SURROGATE));
        return find_edge(rule, place, from, from_surrogates(high, MIN(last, LAST_SURROGATE))) &&
               (place->left || take_character(rule, place, from));
    }
    if (find_edge(rule, place, first, last))
        return place->left || take_character(rule, place, first);
    if (!find_edge(rule, place, from_surrogates(MAX(first, FIRST_SURROGATE), FIRST_LOW_SURROGATE),
                   from_surrogates(MIN(last, FIRST_LOW_SURROGATE - 1), LAST_SURROGATE)))
        return false;
    if (!place->left)
        *place = (TextPlace){place->state, place->length, (first & 0x3FF) << 16, IN_LOW_SURROGATE, .left = 6};
    return true;
}

bool text_step(const TextRule *rule, TextPlace *place, uint8_t byte) {
    switch ((Phase)place->phase) {
    case BETWEEN_CHARACTERS:
        return start_character(rule, place, byte);
    case IN_UTF8:
        place->bits = place->bits << 6 | (byte & 0x3F);
        place->left--;
        return byte >> 6 == 2 && go_on_in_utf8(rule, place);
    case IN_TAKEN_UTF8:
        place->phase = --place->left ? IN_TAKEN_UTF8 : BETWEEN_CHARACTERS;
        return byte >> 6 == 2;
    case AFTER_BACKSLASH:
        return read_escape(rule, place, byte);
    default:
        return read_hex(rule, place, byte);
    }
}

bool text_may_end(const TextRule *rule, TextPlace place) {
    return place.phase == BETWEEN_CHARACTERS && rule->dfa->states[place.state].shortest == 0 &&
           (place.length == NOT_COUNTED || place.length >= rule->least);
}

// The states that runs of one length lead to.
typedef struct {
    int32_t count, length;
    int32_t states[MAX_FRONT];
} Front;

// False unless every character of the range may be taken from the state.
static bool advance_front(const TextRule *rule, int32_t state, CharRange range, Front *front) {
    const Dfa *dfa = rule->dfa;
    for (int32_t at = dfa_edge_from(dfa, state, range.first); range.first <= range.last; at++) {
        if (at == dfa->states[state].end_edge || dfa->edges[at].first > range.first)
            return false;
        const DfaEdge edge = dfa->edges[at];
        int i = 0;
        while (i < front->count && front->states[i] != edge.to)
            i++;
        if (i == MAX_FRONT || !can_finish(rule, edge.to, front->length))
            return false;
        front->states[i] = edge.to;
        front->count = MAX(front->count, i + 1);
        range.first = edge.last + 1;
    }
    return true;
}

int text_sure_run(const TextRule *rule, TextPlace place, Alphabet alphabet, int most) {
    if (place.phase != BETWEEN_CHARACTERS)
        return 0;
    Front front = {1, place.length, {place.state}};
    for (int run = 0; run < most; run++) {
        Front next = {.length = one_longer(rule, front.length)};
        for (int i = 0; i < front.count; i++)
            for (size_t range = 0; range < alphabet.count; range++)
                if (!advance_front(rule, front.states[i], alphabet.ranges[range], &next))
                    return run;
        if (memcmp(&next, &front, sizeof next) == 0)
            break;
        front = next;
    }
    return most;
}

TextPlace text_forget_length(const TextRule *rule, TextPlace place, int horizon) {
    // No state is further from an accepted text than there are states.
    if (place.length >= rule->least && rule->most != UNLIMITED &&
        rule->most - place.length > horizon + rule->dfa->count)
        place.length = NOT_COUNTED;
    return place;
}
