// Deterministic automata over Unicode characters. State 0 is the start, and every edge leads on to an accepted text.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "text/grammar/interner.h"

enum {
    LAST_CHARACTER = 0x10FFFF,
    FIRST_SURROGATE = 0xD800, // no edge holds a surrogate
    LAST_SURROGATE = 0xDFFF,
    NEVER = INT32_MAX,
    DFA_MAX_STATES = 65536,
};

typedef struct {
    int32_t first, last;
} CharRange;

typedef struct {
    int32_t first, last, to;
} DfaEdge;

typedef struct {
    int32_t first_edge, end_edge; // sorted, and apart
    int32_t shortest;             // the fewest characters to an accepted text, or NEVER
} DfaState;

typedef struct {
    DfaEdge *edges;
    DfaState *states;
    int32_t count;
} Dfa;

// An automaton being explored. The caller names states by keys of its own, and describes them in the order of their
// numbers: a state's edges, rising, and then dfa_draft_close. Failure is reported once, by dfa_draft_finish.
typedef struct {
    Interner keys;
    Dfa dfa;
    size_t edge_count, edge_capacity, state_capacity;
    size_t work; // in steps of a few nanoseconds; the caller adds its own
    bool failed;
} DfaDraft;

int32_t dfa_draft_state(DfaDraft *draft, const void *key, size_t size);
// The key of the state to describe now. NULL at the end, and past a limit.
const Interned *dfa_draft_next(const DfaDraft *draft);
void dfa_draft_edge(DfaDraft *draft, CharRange range, int32_t to);
void dfa_draft_close(DfaDraft *draft, bool accepts);
// Frees the draft. This and all else that makes an automaton add their effort to `*work`, even if they fail.
Dfa *dfa_draft_finish(DfaDraft *draft, size_t *work, Error *err);

typedef enum { DFA_AND, DFA_AND_NOT } DfaOperator;

Dfa *dfa_combine(const Dfa *a, DfaOperator how, const Dfa *b, size_t *work, Error *err);
void dfa_free(Dfa *dfa);

// The state's first edge that ends at or after `character`; its `end_edge` if there is none.
int32_t dfa_edge_from(const Dfa *dfa, int32_t state, int32_t character);

// The length in characters of UTF-8 `text` if it is accepted, or else -1.
int64_t dfa_match(const Dfa *dfa, Slice text);
