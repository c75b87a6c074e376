// Nondeterministic automata, as a regular expression gives them, and their deterministic form.
#pragma once

#include "text/grammar/dfa.h"

// In place of an edge's first character: it reads none, and may be taken anywhere, or only at one end of the text.
enum { NFA_ANYWHERE = -1, NFA_AT_START = -2, NFA_AT_END = -3 };

// The text is accepted as soon as NFA_MATCHED is reached, whatever follows.
enum { NFA_START, NFA_MATCHED };

typedef struct {
    int32_t from, to;
    CharRange range;
} NfaEdge;

typedef struct {
    NfaEdge *edges;
    size_t edge_count, edge_capacity;
    int32_t state_count;
} Nfa;

Dfa *nfa_to_dfa(const Nfa *nfa, size_t *work, Error *err);
