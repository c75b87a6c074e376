// A grammar as a deterministic automaton over bytes, built as far as it is used. A state stands for every way in which
// the bytes so far can be read, so a step that has been taken before is one look-up.
#pragma once

#include "text/grammar/grammar.h"

typedef int32_t StateId;

enum { STATE_UNKNOWN, STATE_DEAD }; // from any other, the text can be finished

typedef struct {
    struct Thread *threads;
    size_t count, capacity;
} ThreadList;

typedef struct {
    const Grammar *grammar;
    Interner states;  // sorted sets of threads
    Interner tallies; // which members a record has had
    StateId **rows;   // [state][byte]
    size_t row_capacity;
    Arena row_arena;
    size_t crowded_at; // in bytes: somewhat over twice what was needed at the last collection
    ThreadList found;
    Buffer tally;
    bool failed; // memory ran out, and steps since then may wrongly be dead

    // In units of about 10 ns, each of which takes at most a few bytes. Its owner may set it. Once it is negative,
    // every step that has not been taken before is dead, and is not remembered.
    int64_t work_left;
} Pushdown;

// Returns the start. Call pushdown_free even if `failed` is set.
StateId pushdown_init(Pushdown *pushdown, const Grammar *grammar);
void pushdown_free(Pushdown *pushdown);

StateId pushdown_start(Pushdown *pushdown);

StateId pushdown_first_step(Pushdown *pushdown, StateId from, uint8_t byte);

static inline StateId pushdown_step(Pushdown *pushdown, StateId from, uint8_t byte) {
    const StateId to = pushdown->rows[from][byte];
    return __builtin_expect(to != STATE_UNKNOWN, 1) ? to : pushdown_first_step(pushdown, from, byte);
}

bool pushdown_is_complete(const Pushdown *pushdown, StateId state);

// As text_sure_run and text_forget_length. A state that has forgotten is good for `horizon` bytes.
int pushdown_sure_run(Pushdown *pushdown, StateId state, Alphabet alphabet, int most);
StateId pushdown_forget_lengths(Pushdown *pushdown, StateId state, int horizon);

// A state is the union of its threads: what one of them allows, it allows.
size_t pushdown_thread_count(const Pushdown *pushdown, StateId state);
StateId pushdown_thread_alone(Pushdown *pushdown, StateId state, size_t index);

// If states take much memory, drops all that `*state` does not need, numbers the rest anew and returns true.
bool pushdown_collect(Pushdown *pushdown, StateId *state);

size_t pushdown_bytes(const Pushdown *pushdown);
bool pushdown_is_overfull(const Pushdown *pushdown); // what the last collection kept is over half of its limit
