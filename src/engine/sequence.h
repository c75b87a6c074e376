// A job inside the engine: its tokens so far, where to keep snapshots of them, and the drawing of the next.
#pragma once

#include "engine/cache/cache.h"
#include "engine/job.h"
#include "engine/outputs.h"
#include "engine/speculation/lookup.h"

// The guesses at a sequence's next tokens, for one step.
typedef struct {
    int asked, count;
    int32_t tokens[MAX_DRAFTS];
    bool looked_up;
    Lookup lookup; // whether or not they came from it
    DraftBlocks blocks;
} Drafts;

typedef struct Sequence {
    Job *job;
    Lease lease;
    int max_tokens;
    JobResult result;
    double submitted, started, replied; // on the clock; the last two are 0 until then

    int64_t arrival;
    bool resumed;   // it has a cursor, and may run
    int resumed_at; // where
    bool preempted;
    int fork;          // where it parts from a cached sequence, or from the one that it waits for; or 0
    int awaited;       // where the nearest sequence that waits for it will part from it, or 0
    int snapshot_hint; // the hook's last

    // Its span in the step that is being planned.
    int span_end, first_new_position;
    Drafts drafts;
    TAILQ_ENTRY(Sequence) link;
} Sequence;

// The prompt must be as engine_submit says. NULL when out of memory.
Sequence *sequence_new(Job *job, int context, const PrefixHash *root);

// Gives the job its result, and frees the sequence, which must hold nothing in the cache.
void sequence_finish(Sequence *sequence, FinishReason reason);

// Tokens that have yet to go through the model.
static inline int sequence_remaining(const Sequence *sequence) {
    return sequence->lease.table.length - sequence->lease.cursor.position;
}

// Where the next prompt of the same conversation is expected to differ.
int sequence_tip(const Sequence *sequence);

// Why the state after `length` tokens is worth keeping, if it is.
Mark sequence_mark(const Sequence *sequence, int length);

// Draws the next token from an output row whose logits are finite, and tells the hook. Returns false, with a reason,
// when the reply has ended.
bool sequence_advance(Sequence *sequence, Sampler *sampler, Outputs *outputs, int output_row, FinishReason *reason);
