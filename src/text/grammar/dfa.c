#include "text/grammar/dfa.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/sizes.h"

enum { MAX_WORK = 20 * 1000 * 1000, WORK_OF_A_STATE = 8, NO_STATE = -1 };

int32_t dfa_draft_state(DfaDraft *draft, const void *key, size_t size) {
    const int32_t state = intern(&draft->keys, key, size);
    draft->failed |= state < 0;
    draft->work += WORK_OF_A_STATE;
    return state;
}

const Interned *dfa_draft_next(const DfaDraft *draft) {
    const bool gives_up = draft->failed || draft->keys.count > DFA_MAX_STATES || draft->work > MAX_WORK;
    return gives_up || draft->dfa.count == draft->keys.count ? NULL : &draft->keys.entries[draft->dfa.count];
}

static int32_t open_edges_start(const DfaDraft *draft) {
    return draft->dfa.count ? draft->dfa.states[draft->dfa.count - 1].end_edge : 0;
}

static void append_edge(DfaDraft *draft, DfaEdge edge) {
    if (edge.first > edge.last)
        return;
    if ((int32_t)draft->edge_count > open_edges_start(draft)) {
        DfaEdge *previous = &draft->dfa.edges[draft->edge_count - 1];
        if (previous->to == edge.to && previous->last + 1 == edge.first) {
            previous->last = edge.last;
            return;
        }
    }
    if (ARRAY_RESERVE(draft->dfa.edges, draft->edge_capacity, draft->edge_count + 1))
        draft->dfa.edges[draft->edge_count++] = edge;
    else
        draft->failed = true;
}

void dfa_draft_edge(DfaDraft *draft, CharRange range, int32_t to) {
    append_edge(draft, (DfaEdge){range.first, MIN(range.last, FIRST_SURROGATE - 1), to});
    append_edge(draft, (DfaEdge){MAX(range.first, LAST_SURROGATE + 1), range.last, to});
}

void dfa_draft_close(DfaDraft *draft, bool accepts) {
    const DfaState state = {open_edges_start(draft), (int32_t)draft->edge_count, accepts ? 0 : NEVER};
    if (ARRAY_RESERVE(draft->dfa.states, draft->state_capacity, (size_t)draft->dfa.count + 1))
        draft->dfa.states[draft->dfa.count++] = state;
    else
        draft->failed = true;
}

// Searches backwards from the accepting states.
static bool measure_shortest(Dfa *dfa, size_t edge_count) {
    // For each state, a chain of the edges into it, numbered from 1.
    struct {
        int32_t from, next;
    } *arrivals = calloc(edge_count + 1, sizeof *arrivals);
    int32_t *chains = calloc((size_t)dfa->count + 1, sizeof *chains);
    int32_t *queue = calloc((size_t)dfa->count + 1, sizeof *queue);
    const bool ok = arrivals && chains && queue;
    int32_t queued = 0;
    for (int32_t state = 0; ok && state < dfa->count; state++) {
        for (int32_t edge = dfa->states[state].first_edge; edge < dfa->states[state].end_edge; edge++) {
            arrivals[edge + 1].from = state;
            arrivals[edge + 1].next = chains[dfa->edges[edge].to];
            chains[dfa->edges[edge].to] = edge + 1;
        }
        if (dfa->states[state].shortest == 0)
            queue[queued++] = state;
    }
    for (int32_t i = 0; i < queued; i++)
        for (int32_t at = chains[queue[i]]; at; at = arrivals[at].next)
            if (dfa->states[arrivals[at].from].shortest == NEVER) {
                dfa->states[arrivals[at].from].shortest = dfa->states[queue[i]].shortest + 1;
                ASSUME(queued < dfa->count); // each state is queued once
                queue[queued++] = arrivals[at].from;
            }
    free(arrivals);
    free(chains);
    free(queue);
    return ok;
}

static void drop_dead_ends(Dfa *dfa) {
    int32_t kept = 0;
    for (DfaState *state = dfa->states; state < dfa->states + dfa->count; state++) {
        const int32_t first = kept;
        for (int32_t edge = state->first_edge; edge < state->end_edge; edge++)
            if (dfa->states[dfa->edges[edge].to].shortest != NEVER)
                dfa->edges[kept++] = dfa->edges[edge];
        state->first_edge = first;
        state->end_edge = kept;
    }
}

Dfa *dfa_draft_finish(DfaDraft *draft, size_t *work, Error *err) {
    *work += draft->work;
    const bool is_too_large = !draft->failed && draft->dfa.count < draft->keys.count;
    const bool is_whole = !draft->failed && !is_too_large && measure_shortest(&draft->dfa, draft->edge_count);
    Dfa *dfa = is_whole ? malloc(sizeof *dfa) : NULL;
    if (is_too_large)
        error_set(err, ERROR_LIMIT, "needs too large an automaton: the limit is %d states", DFA_MAX_STATES);
    else if (!dfa)
        error_out_of_memory(err);
    if (dfa) {
        *dfa = draft->dfa;
        drop_dead_ends(dfa);
    } else {
        free(draft->dfa.edges);
        free(draft->dfa.states);
    }
    interner_free(&draft->keys);
    return dfa;
}

void dfa_free(Dfa *dfa) {
    if (!dfa)
        return;
    free(dfa->edges);
    free(dfa->states);
    free(dfa);
}

int32_t dfa_edge_from(const Dfa *dfa, int32_t state, int32_t character) {
    int32_t low = dfa->states[state].first_edge, high = dfa->states[state].end_edge;
    while (low < high) {
        const int32_t middle = (low + high) / 2;
        if (dfa->edges[middle].last < character)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The run of characters from `first` that all lead to one state, which may be NO_STATE.
static DfaEdge run_from(const Dfa *dfa, int32_t state, int32_t first) {
    const int32_t at = state == NO_STATE ? 0 : dfa_edge_from(dfa, state, first);
    if (state == NO_STATE || at == dfa->states[state].end_edge)
        return (DfaEdge){first, LAST_CHARACTER, NO_STATE};
    const DfaEdge edge = dfa->edges[at];
    return edge.first > first ? (DfaEdge){first, edge.first - 1, NO_STATE} : (DfaEdge){first, edge.last, edge.to};
}

Dfa *dfa_combine(const Dfa *a, DfaOperator how, const Dfa *b, size_t *work, Error *err) {
    DfaDraft draft = {0};
    dfa_draft_state(&draft, (int32_t[]){0, 0}, sizeof(int32_t[2]));
    for (const Interned *next; (next = dfa_draft_next(&draft));) {
        const int32_t *pair = next->key;
        for (int32_t first = 0, last; first <= LAST_CHARACTER; first = last + 1) {
            const DfaEdge in_a = run_from(a, pair[0], first), in_b = run_from(b, pair[1], first);
            last = in_a.to == NO_STATE ? in_a.last : MIN(in_a.last, in_b.last);
            draft.work++;
            if (in_a.to != NO_STATE && (in_b.to != NO_STATE || how == DFA_AND_NOT))
                dfa_draft_edge(&draft, (CharRange){first, last},
                               dfa_draft_state(&draft, (int32_t[]){in_a.to, in_b.to}, sizeof(int32_t[2])));
        }
        const bool b_accepts = pair[1] != NO_STATE && b->states[pair[1]].shortest == 0;
        dfa_draft_close(&draft, a->states[pair[0]].shortest == 0 && b_accepts == (how == DFA_AND));
    }
    return dfa_draft_finish(&draft, work, err);
}

int64_t dfa_match(const Dfa *dfa, Slice text) {
    int32_t state = 0;
    int64_t length = 0;
    for (size_t at = 0; at < text.length; length++) {
        int32_t character;
        const utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)text.data + at, text.length - at, &character);
        state = width < 0 ? NO_STATE : run_from(dfa, state, character).to;
        if (state == NO_STATE)
            return -1;
        at += width;
    }
    return dfa->states[state].shortest == 0 ? length : -1;
}
