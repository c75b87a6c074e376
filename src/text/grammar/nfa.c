#include "text/grammar/nfa.h"

#include <stdlib.h>

#include "base/sizes.h"

// A deterministic state's key is whether it accepts, and then the edges that may read its next character, rising.
// While a key is made, a "visit" is twice a state, plus one if the way there holds only at the text's end.
typedef struct {
    const Nfa *nfa;
    DfaDraft draft;
    int32_t *first_edge, *next_edge; // for each state, a chain of the edges out of it, numbered from 1
    int32_t *visited_in, round;      // by visit
    int32_t *pending, pending_count;
    int32_t *key, *cuts;
} Subsets;

static int compare_numbers(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void visit(Subsets *subsets, int32_t state, bool at_end) {
    if (subsets->visited_in[2 * state + at_end] != subsets->round)
        subsets->pending[subsets->pending_count++] = 2 * state + at_end;
    subsets->visited_in[2 * state + at_end] = subsets->round;
}

// The state for all that the pending visits reach without reading.
static int32_t close_over(Subsets *subsets, bool at_start) {
    int32_t *key = subsets->key, length = 1;
    while (subsets->pending_count) {
        const int32_t visiting = subsets->pending[--subsets->pending_count];
        const bool at_end = visiting % 2;
        for (int32_t at = subsets->first_edge[visiting / 2]; at; at = subsets->next_edge[at]) {
            const NfaEdge *edge = &subsets->nfa->edges[at - 1];
            subsets->draft.work += 2;
            if (edge->range.first >= 0 && !at_end)
                key[length++] = at - 1;
            else if (edge->range.first < 0 && (edge->range.first != NFA_AT_START || at_start))
                visit(subsets, edge->to, at_end || edge->range.first == NFA_AT_END);
        }
    }
    const int32_t *matched_in = subsets->visited_in + 2 * NFA_MATCHED, round = subsets->round++;
    if (matched_in[0] == round)
        return dfa_draft_state(&subsets->draft, NULL, 0); // the empty key: anything may follow
    key[0] = matched_in[1] == round;
    qsort(key + 1, length - 1, sizeof *key, compare_numbers);
    subsets->draft.work += 4 * (size_t)length;
    return dfa_draft_state(&subsets->draft, key, length * sizeof *key);
}

static void describe(Subsets *subsets, const int32_t *reading, size_t count) {
    const NfaEdge *edges = subsets->nfa->edges;
    int32_t *cuts = subsets->cuts;
    for (size_t i = 0; i < count; i++) {
        cuts[2 * i] = edges[reading[i]].range.first;
        cuts[2 * i + 1] = edges[reading[i]].range.last + 1;
    }
    qsort(cuts, 2 * count, sizeof *cuts, compare_numbers);
    subsets->draft.work += 8 * count;
    for (size_t cut = 1; cut < 2 * count && dfa_draft_next(&subsets->draft); cut++) {
        const CharRange range = {cuts[cut - 1], cuts[cut] - 1};
        if (range.first > range.last)
            continue;
        for (size_t i = 0; i < count; i++)
            if (edges[reading[i]].range.first <= range.first && range.first <= edges[reading[i]].range.last)
                visit(subsets, edges[reading[i]].to, false);
        subsets->draft.work += count;
        if (subsets->pending_count)
            dfa_draft_edge(&subsets->draft, range, close_over(subsets, false));
    }
}

static void explore(Subsets *subsets) {
    for (int32_t at = (int32_t)subsets->nfa->edge_count; at > 0; at--) {
        subsets->next_edge[at] = subsets->first_edge[subsets->nfa->edges[at - 1].from];
        subsets->first_edge[subsets->nfa->edges[at - 1].from] = at;
    }
    DfaDraft *draft = &subsets->draft;
    visit(subsets, NFA_START, false);
    close_over(subsets, true);
    for (const Interned *next; (next = dfa_draft_next(draft));) {
        const int32_t *key = next->key;
        const size_t length = next->size / sizeof *key;
        if (length)
            describe(subsets, key + 1, length - 1);
        else
            dfa_draft_edge(draft, (CharRange){0, LAST_CHARACTER}, draft->dfa.count);
        if (dfa_draft_next(draft))
            dfa_draft_close(draft, !length || key[0]);
    }
}

Dfa *nfa_to_dfa(const Nfa *nfa, size_t *work, Error *err) {
    const size_t states = nfa->state_count * sizeof(int32_t), edges = (nfa->edge_count + 1) * sizeof(int32_t);
    Arena arena = {0};
    Subsets subsets = {
        .nfa = nfa,
        .first_edge = arena_zeroed(&arena, states),
        .next_edge = arena_zeroed(&arena, edges),
        .visited_in = arena_zeroed(&arena, 2 * states),
        .round = 1,
        .pending = arena_zeroed(&arena, 2 * states),
        .key = arena_zeroed(&arena, edges),
        .cuts = arena_zeroed(&arena, 2 * edges),
    };
    if (subsets.first_edge && subsets.next_edge && subsets.visited_in && subsets.pending && subsets.key && subsets.cuts)
        explore(&subsets);
    else
        subsets.draft.failed = true;
    arena_free(&arena);
    return dfa_draft_finish(&subsets.draft, work, err);
}
