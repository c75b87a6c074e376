// draft_costs MODEL [options]: for bench/speculation.py. Times rounds of each length in turn, with all but the last
// draft accepted, and prints for each its length and the seconds that drafting and verifying took. A length of 0 is a
// plain step, and each round is timed after one like it, whose drafts it replays.
#include <stdio.h>

#include "base/clock.h"
#include "support/rounds.h"

enum { PROMPT = 256, REPEATS = 15 };
static const int LENGTHS[] = {0, 1, 3, 7};

static bool time_round(Rounds *rounds, int length, bool prints, Error *err) {
    int32_t drafts[MAX_DRAFTS];
    const double start = clock_seconds();
    if (rounds_draft(rounds, length, drafts) != length)
        return FAIL(err, ERROR_COMPUTE, "the drafter gave too few drafts");
    const double drafted = clock_seconds();
    if (!rounds_verify(rounds, length, MAX(0, length - 1), err))
        return false;
    if (prints)
        printf("%d %.6f %.6f\n", length, drafted - start, clock_seconds() - drafted);
    return true;
}

int main(int argc, char **argv) {
    static Rounds rounds;
    Error err;
    bool ok = rounds_open(&rounds, argc, argv, &err);
    for (int i = 0; ok && i < ROUNDS_CONTEXT; i++)
        rounds.tokens[i] = i * 7919 % rounds.runner.vocabulary;
    ok = ok && rounds_prefill(&rounds, PROMPT, &err);
    for (size_t i = 0; ok && i < COUNT_OF(LENGTHS) * REPEATS * 2; i++)
        ok = time_round(&rounds, LENGTHS[i / 2 % COUNT_OF(LENGTHS)], i % 2, &err);
    rounds_close(&rounds);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
