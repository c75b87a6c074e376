#include "text/grammar/regex.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "text/grammar/nfa.h"

enum { MAX_EDGES = 200000, MAX_GROUP_DEPTH = 64, MAX_LOOKAHEADS = 16, NO_LIMIT = -1, NOT_ONE_CHARACTER = -1 };

// A part of the automaton, with its own first and last state.
typedef struct {
    int32_t start, end;
} Piece;

typedef struct {
    const char *at, *end;
    Nfa nfa;
    CharRange *ranges; // of the class being read
    size_t range_count, range_capacity;
    int depth;
    Error *err;
    bool failed;
} Parser;

static const CharRange DIGITS[] = {{'0', '9'}};
static const CharRange WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const CharRange LINE_ENDS[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const CharRange SPACES[] = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                                   {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                   {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};

// Skips the rest of the pattern, so that every loop ends.
static void fail(Parser *parser, ErrorCode code, const char *reason) {
    if (!parser->failed)
        error_set(parser->err, code, "%s", reason);
    parser->failed = true;
    parser->at = parser->end;
}

static bool sees(const Parser *parser, const char *text) {
    return (size_t)(parser->end - parser->at) >= strlen(text) && memcmp(parser->at, text, strlen(text)) == 0;
}

static bool eat(Parser *parser, const char *text) {
    const bool found = sees(parser, text);
    parser->at += found ? strlen(text) : 0;
    return found;
}

static int32_t read_character(Parser *parser) {
    int32_t character;
    const utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)parser->at, parser->end - parser->at, &character);
    if (width <= 0) {
        fail(parser, ERROR_INVALID, "ends too early");
        return 0;
    }
    parser->at += width;
    return character;
}

// Up to `most` digits; -1 if there are fewer than `least`. Large values stop growing.
static int32_t read_number(Parser *parser, int base, int least, int most) {
    int32_t value = 0, count = 0;
    for (; count < most && parser->at < parser->end; count++, parser->at++) {
        const int c = (uint8_t)*parser->at, letter = c | 0x20;
        const int digit = c >= '0' && c <= '9' ? c - '0' : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : base;
        if (digit >= base)
            break;
        value = MIN(value * base + digit, LAST_CHARACTER + 1);
    }
    return count < least ? -1 : value;
}

static void add_edge(Parser *parser, int32_t from, int32_t to, CharRange range) {
    Nfa *nfa = &parser->nfa;
    if (nfa->edge_count == MAX_EDGES)
        fail(parser, ERROR_LIMIT, "is too large: the limit is 200000 elements, with repetitions written out");
    else if (!ARRAY_RESERVE(nfa->edges, nfa->edge_capacity, nfa->edge_count + 1))
        fail(parser, ERROR_MEMORY, "out of memory");
    else
        nfa->edges[nfa->edge_count++] = (NfaEdge){from, to, range};
}

static void join(Parser *parser, int32_t from, int32_t to) {
    add_edge(parser, from, to, (CharRange){NFA_ANYWHERE, 0});
}

static Piece new_piece(Parser *parser) {
    parser->nfa.state_count += 2;
    return (Piece){parser->nfa.state_count - 2, parser->nfa.state_count - 1};
}

static void add_range(Parser *parser, int32_t first, int32_t last) {
    if (!ARRAY_RESERVE(parser->ranges, parser->range_capacity, parser->range_count + 1))
        fail(parser, ERROR_MEMORY, "out of memory");
    else if (first <= last)
        parser->ranges[parser->range_count++] = (CharRange){first, last};
}

static int32_t add_class(Parser *parser, const CharRange *ranges, size_t count, bool is_negated) {
    for (size_t i = 0; i < count; i++)
        if (is_negated)
            add_range(parser, i ? ranges[i - 1].last + 1 : 0, ranges[i].first - 1);
        else
            add_range(parser, ranges[i].first, ranges[i].last);
    if (is_negated)
        add_range(parser, ranges[count - 1].last + 1, LAST_CHARACTER);
    return NOT_ONE_CHARACTER;
}

static int32_t read_code(Parser *parser, bool is_unicode) {
    const bool is_braced = is_unicode && eat(parser, "{");
    const int digits = is_unicode ? 4 : 2;
    const int32_t code = is_braced ? read_number(parser, 16, 1, 8) : read_number(parser, 16, digits, digits);
    if (code < 0 || code > LAST_CHARACTER || (is_braced && !eat(parser, "}"))) {
        fail(parser, ERROR_INVALID, "has a malformed character code");
        return 0;
    }
    const char *after = parser->at;
    if (code >> 10 == FIRST_SURROGATE >> 10 && eat(parser, "\\u")) {
        const int32_t low = read_number(parser, 16, 4, 4);
        if (low >> 10 == LAST_SURROGATE >> 10)
            return 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    }
    parser->at = after;
    return code;
}

// After a backslash. A class such as \d goes straight into the ranges.
static int32_t read_escape(Parser *parser, bool in_class) {
    static const char LETTERS[] = "tnvfr0", MEANINGS[] = "\t\n\v\f\r\0";
    const int32_t c = read_character(parser), lower = c | 0x20;
    if (lower == 'd')
        return add_class(parser, DIGITS, COUNT_OF(DIGITS), c == 'D');
    if (lower == 'w')
        return add_class(parser, WORD, COUNT_OF(WORD), c == 'W');
    if (lower == 's')
        return add_class(parser, SPACES, COUNT_OF(SPACES), c == 'S');
    if (c == 'x' || c == 'u')
        return read_code(parser, c == 'u');
    if (c == 'b' && in_class)
        return '\b';
    if ((lower < 'a' || lower > 'z') && (c < '0' || c > '9'))
        return c;
    const char *letter = strchr(LETTERS, c);
    if (letter)
        return MEANINGS[letter - LETTERS];
    fail(parser, ERROR_UNSUPPORTED, "has an escape that cannot be enforced, such as \\b, \\p or a back-reference");
    return 0;
}

static int32_t read_member(Parser *parser, bool in_class) {
    return eat(parser, "\\") ? read_escape(parser, in_class) : read_character(parser);
}

static void read_class(Parser *parser) {
    while (!parser->failed && !eat(parser, "]")) {
        const int32_t first = read_member(parser, true);
        if (first == NOT_ONE_CHARACTER)
            continue;
        int32_t last = !sees(parser, "-]") && eat(parser, "-") ? read_member(parser, true) : first;
        if (last == NOT_ONE_CHARACTER) { // as in [a-\d], where the dash is itself
            add_range(parser, '-', '-');
            last = first;
        }
        if (last < first)
            fail(parser, ERROR_INVALID, "has a range out of order");
        add_range(parser, first, last);
    }
}

static int compare_ranges(const void *a, const void *b) {
    return ((const CharRange *)a)->first - ((const CharRange *)b)->first;
}

static Piece piece_of_ranges(Parser *parser, bool is_negated) {
    const Piece piece = new_piece(parser);
    if (parser->range_count > 1)
        qsort(parser->ranges, parser->range_count, sizeof *parser->ranges, compare_ranges);
    int32_t uncovered = 0;
    for (size_t i = 0; i < parser->range_count; i++) {
        const CharRange range = parser->ranges[i];
        if (!is_negated)
            add_edge(parser, piece.start, piece.end, range);
        else if (uncovered < range.first)
            add_edge(parser, piece.start, piece.end, (CharRange){uncovered, range.first - 1});
        uncovered = MAX(uncovered, range.last + 1);
    }
    if (is_negated && uncovered <= LAST_CHARACTER)
        add_edge(parser, piece.start, piece.end, (CharRange){uncovered, LAST_CHARACTER});
    parser->range_count = 0;
    return piece;
}

static Piece read_alternatives(Parser *parser);

// From after a group's opening to after its ")".
static Piece read_group_body(Parser *parser) {
    if (++parser->depth > MAX_GROUP_DEPTH)
        fail(parser, ERROR_LIMIT, "nests groups more than 64 deep");
    const Piece piece = read_alternatives(parser);
    parser->depth--;
    if (!eat(parser, ")"))
        fail(parser, ERROR_INVALID, "has a group that is not closed");
    return piece;
}

static Piece read_group(Parser *parser) {
    if (!sees(parser, "?<=") && !sees(parser, "?<!") && (eat(parser, "?<") || eat(parser, "?P<"))) {
        while (!parser->failed && !eat(parser, ">"))
            read_character(parser);
    } else if (!eat(parser, "?:") && sees(parser, "?")) {
        fail(parser, ERROR_UNSUPPORTED, "has flags or a look-around that cannot be enforced");
    }
    return read_group_body(parser);
}

static Piece read_atom(Parser *parser) {
    if (eat(parser, "("))
        return read_group(parser);
    if (sees(parser, "^") || sees(parser, "$")) {
        const Piece piece = new_piece(parser);
        add_edge(parser, piece.start, piece.end, (CharRange){*parser->at++ == '^' ? NFA_AT_START : NFA_AT_END, 0});
        return piece;
    }
    bool is_negated = false;
    if (eat(parser, "[")) {
        is_negated = eat(parser, "^");
        read_class(parser);
    } else if (eat(parser, ".")) {
        add_class(parser, LINE_ENDS, COUNT_OF(LINE_ENDS), true);
    } else if (sees(parser, "*") || sees(parser, "+") || sees(parser, "?")) {
        fail(parser, ERROR_INVALID, "has nothing to repeat");
    } else {
        const int32_t character = read_member(parser, false);
        if (character != NOT_ONE_CHARACTER)
            add_range(parser, character, character);
    }
    return piece_of_ranges(parser, is_negated);
}

// A brace that opens no count is an ordinary character.
static bool read_quantifier(Parser *parser, int32_t *least, int32_t *most) {
    const char *start = parser->at;
    if (eat(parser, "*") || eat(parser, "+") || eat(parser, "?")) {
        *least = *start == '+';
        *most = *start == '?' ? 1 : NO_LIMIT;
        return true;
    }
    *least = eat(parser, "{") ? read_number(parser, 10, 1, INT32_MAX) : -1;
    if (*least >= 0) {
        *most = eat(parser, ",") ? read_number(parser, 10, 1, INT32_MAX) : *least;
        if (eat(parser, "}"))
            return true;
    }
    parser->at = start;
    return false;
}

static Piece read_repetition(Parser *parser) {
    const int32_t first_state = parser->nfa.state_count;
    const size_t first_edge = parser->nfa.edge_count;
    const Piece atom = read_atom(parser);
    const int32_t state_count = parser->nfa.state_count - first_state;
    const size_t end_edge = parser->nfa.edge_count;
    int32_t least, most;
    if (!read_quantifier(parser, &least, &most))
        return atom;
    eat(parser, "?"); // laziness does not change what matches
    if (most != NO_LIMIT && most < least)
        fail(parser, ERROR_INVALID, "has a count out of order");
    const Piece whole = new_piece(parser);
    const int32_t copies = most == NO_LIMIT ? MAX(least, 1) : most;
    int32_t reached = whole.start;
    for (int32_t copy = 0; copy < copies && !parser->failed; copy++) {
        const int32_t shift = copy ? parser->nfa.state_count - first_state : 0;
        parser->nfa.state_count += copy ? state_count : 0;
        for (size_t i = first_edge; copy && i < end_edge; i++) {
            const NfaEdge edge = parser->nfa.edges[i];
            add_edge(parser, edge.from + shift, edge.to + shift, edge.range);
        }
        if (copy >= least)
            join(parser, reached, whole.end);
        join(parser, reached, atom.start + shift);
        reached = atom.end + shift;
        if (most == NO_LIMIT && copy == copies - 1)
            join(parser, reached, atom.start + shift);
    }
    join(parser, reached, whole.end);
    return whole;
}

static int32_t read_sequence(Parser *parser, int32_t reached) {
    while (parser->at < parser->end && !sees(parser, "|") && !sees(parser, ")")) {
        const Piece next = read_repetition(parser);
        join(parser, reached, next.start);
        reached = next.end;
    }
    return reached;
}

static Piece read_alternatives(Parser *parser) {
    const Piece whole = new_piece(parser);
    do
        join(parser, read_sequence(parser, whole.start), whole.end);
    while (eat(parser, "|"));
    return whole;
}

// Takes the automaton that has been read, and leaves the parser ready for another.
static Dfa *take_dfa(Parser *parser, Piece piece, size_t *work) {
    join(parser, NFA_START, piece.start);
    join(parser, piece.end, NFA_MATCHED);
    *work += parser->nfa.edge_count;
    Dfa *dfa = parser->failed ? NULL : nfa_to_dfa(&parser->nfa, work, parser->err);
    parser->nfa.edge_count = 0;
    parser->nfa.state_count = NFA_MATCHED + 1;
    return dfa;
}

// Look-aheads right after a leading ^ are conditions on the whole text, so each is an automaton of its own.
static Dfa *read_lookaheads(Parser *parser, int lookaheads, size_t *work) {
    const bool wants = eat(parser, "(?=");
    if (wants || eat(parser, "(?!")) {
        if (lookaheads == MAX_LOOKAHEADS)
            fail(parser, ERROR_LIMIT, "has more than 16 look-aheads");
        Dfa *condition = take_dfa(parser, read_group_body(parser), work);
        Dfa *rest = condition ? read_lookaheads(parser, lookaheads + 1, work) : NULL;
        Dfa *both = rest ? dfa_combine(rest, wants ? DFA_AND : DFA_AND_NOT, condition, work, parser->err) : NULL;
        dfa_free(condition);
        dfa_free(rest);
        return both;
    }
    const Piece piece = new_piece(parser);
    join(parser, read_sequence(parser, piece.start), piece.end);
    if (sees(parser, "|"))
        fail(parser, ERROR_UNSUPPORTED, "has a look-ahead beside an alternative, which cannot be enforced");
    if (parser->at < parser->end)
        fail(parser, ERROR_INVALID, "closes a group that is not open");
    return take_dfa(parser, piece, work);
}

static Dfa *read_search(Parser *parser, size_t *work) {
    add_edge(parser, NFA_START, NFA_START, (CharRange){0, LAST_CHARACTER});
    const Piece piece = read_alternatives(parser);
    if (parser->at < parser->end)
        fail(parser, ERROR_INVALID, "closes a group that is not open");
    return take_dfa(parser, piece, work);
}

Dfa *regex_compile(Slice pattern, size_t *work, Error *err) {
    Parser parser = {pattern.data, pattern.data + pattern.length, .nfa.state_count = NFA_MATCHED + 1, .err = err};
    const bool looks_ahead = (sees(&parser, "^(?=") || sees(&parser, "^(?!")) && eat(&parser, "^");
    Dfa *dfa = looks_ahead ? read_lookaheads(&parser, 0, work) : read_search(&parser, work);
    free(parser.nfa.edges);
    free(parser.ranges);
    return dfa;
}

void regex_append_literal(Buffer *pattern, Slice text) {
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] && strchr("\\^$.|?*+()[]{}", text.data[i]))
            buffer_append_string(pattern, "\\");
        buffer_append(pattern, text.data + i, 1);
    }
}
