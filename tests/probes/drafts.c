// drafts MODEL [options]: reads as text a count of tokens, those, the prompt's length, and then for each round how many
// tokens to draft and to accept. For each round it writes, as float32, the drafter's logits and then its choices.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/rounds.h"

static Rounds rounds;
static Device unwatched;

// The logits are at hand whenever the best of them are selected.
static void write_logits(Device *device, const Op *op) {
    const size_t bytes = sizeof(float) * rounds.runner.step->output_count * op->top_k.width;
    Error err;
    const void *logits = unwatched.wait(device, op->top_k.logits, bytes, &err);
    if (logits)
        fwrite(logits, bytes, 1, stdout);
    unwatched.ops[OP_TOP_K].run(device, op);
}

static int read_number(void) {
    char word[16];
    return scanf("%15s", word) == 1 ? (int)strtol(word, NULL, 10) : -1;
}

static bool run(Error *err) {
    Device *device = rounds.runner.placement.devices[rounds.runner.placement.count - 1];
    unwatched = *device;
    OpImpl watched[OP_KINDS];
    memcpy(watched, device->ops, sizeof watched);
    watched[OP_TOP_K].run = write_logits;
    for (int count = read_number(), i = 0; i < count && i < ROUNDS_CONTEXT; i++)
        rounds.tokens[i] = read_number();
    bool ok = rounds_prefill(&rounds, read_number(), err);
    for (int count = read_number(); ok && count >= 0 && count <= MAX_DRAFTS; count = read_number()) {
        int32_t drafts[MAX_DRAFTS];
        device->ops = watched;
        const int drafted = rounds_draft(&rounds, count, drafts);
        device->ops = unwatched.ops;
        for (int i = 0; i < drafted; i++)
            fwrite(&(float){(float)drafts[i]}, sizeof(float), 1, stdout);
        ok = rounds_verify(&rounds, count, read_number(), err);
    }
    return ok;
}

int main(int argc, char **argv) {
    Error err;
    const bool ok = rounds_open(&rounds, argc, argv, &err) && run(&err);
    rounds_close(&rounds);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
