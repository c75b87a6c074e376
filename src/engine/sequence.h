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
    Lookup lookup; // kept to be judged, whether or not the drafts came from it
    DraftBlocks blocks;
} Drafts;

typedef struct Sequence {
    Job *job;
    Lease lease;
    int max_tokens;
    JobResult result;
    TokenRange whole;                   // the prompt, for a model that takes it as one indivisible part
    double submitted, started, replied; // on the clock; each is 0 until it has happened

    int64_t arrival;
    bool resumed;   // it has a cursor, and may run
    int resumed_at; // the position at which it last resumed
    bool preempted;
    int fork;          // where it parts from a cached sequence, or from the one that it waits for; or 0
    int awaited;       // where the nearest sequence that waits for it will part from it, or 0
    int snapshot_hint; // the length at which the hook last gave one

    // Its span in the step that is being planned.
    int span_end, first_new_position;
    Drafts drafts;
    TAILQ_ENTRY(Sequence) link;
} Sequence;

// The job's prompt must be one that engine_submit takes. NULL when out of memory.
Sequence *sequence_new(Job *job, int context, const PrefixHash *root);

// Gives the job its result, and frees the sequence, which must hold nothing in the cache.
void sequence_finish(Sequence *sequence, FinishReason reason);

// Tokens that have yet to go through the model.
static inline int sequence_remaining(const Sequence *sequence) {
    return sequence->lease.table.length - sequence->lease.cursor.position;
}

// Where the next prompt of the same conversation is expected to differ.
int sequence_tip(const Sequence *sequence);

// Whether the job takes none of its prompt from the cache.
bool sequence_recomputes(const Sequence *sequence);

// Why a snapshot after `length` tokens is worth taking, if it is.
Mark sequence_mark(const Sequence *sequence, int length);

// Draws the next token from an output row whose logits are finite, and tells the hook. Returns false, with a reason,
// when the reply has ended.
bool sequence_advance(Sequence *sequence, Sampler *sampler, Outputs *outputs, int output_row, FinishReason *reason);

// Whether the job's embedding needs the hidden state of any row of this span.
bool sequence_pools(const Sequence *sequence, const Span *span);

// Adds the span's rows that are pooled to the job's embedding, and with the prompt's last span brings it to length 1.
// Rows are added one by one, in order, so where the prompt was cut into spans changes no bit.
bool sequence_pool(const Sequence *sequence, const Span *span, const Outputs *outputs, Error *err);
