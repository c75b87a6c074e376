// One request to the engine: a prompt of tokens, how to sample, and a hook that steers the reply.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "engine/cache/scope.h"
#include "engine/sampling/sampler.h"
#include "model/config.h"

typedef enum {
    FINISH_STOP,   // the hook ended it
    FINISH_LENGTH, // max_tokens, or the end of the context
    FINISH_CANCELLED,
    FINISH_ERROR,
} FinishReason;

typedef struct {
    FinishReason reason;
    Error error; // for FINISH_ERROR
    int prompt_tokens;
    int cached_tokens;           // of the prompt, not computed again
    int diverged_at;             // how many tokens the prompt shares with a cached one that goes on differently, or 0
    int reply_tokens;            // every token that the hook was told
    int drafts, accepted_drafts; // tokens that were guessed ahead, and those of them that are in the reply
    double queue_seconds;        // until it first ran
    double prompt_seconds;       // from then until the first reply token, for prompt_tokens - cached_tokens
    double reply_seconds;        // after that, for reply_tokens - 1
} JobResult;

// What the hook asks of the next token. Zeroed, it asks nothing.
typedef struct {
    const uint64_t *allowed; // a bit for each token, or NULL for all
    bool forces;
    int32_t forced;       // is taken in place of a draw
    const uint64_t *kept; // if not NULL, `forced` is also taken in place of a draw that has no bit here
} Steering;

// A token of the reply. Log-probabilities are the model's own, before any sampling setting.
typedef struct {
    Candidate chosen; // with a log-probability only if the job asks for them
    Candidate best[MAX_TOP_LOGPROBS];
    int best_count;
    const float *logits; // the model's own, if the job asks for them; valid while the hook runs
    bool is_forced;      // the hook's token took the place of a draw
    bool fills_reply;    // no token may follow it
} Draw;

typedef enum {
    VERDICT_GO_ON,
    VERDICT_SNAPSHOT_HINT, // go on, but the next prompt may well differ right after this token
    VERDICT_STOP,
} Verdict;

// How far a job has come. The engine writes it, and any thread may read it.
typedef struct {
    atomic_bool running;
    atomic_int slot; // below the plan's `parallel`, and no other running job's; it stays once the job has left it
    atomic_int cached_tokens, computed_tokens, reply_tokens;
} JobProgress;

// How a job's tokens are drawn, and what is told of each.
typedef struct {
    Sampling sampling;
    int max_tokens; // negative for no limit but the context
    bool logprobs;
    int top_logprobs; // up to MAX_TOP_LOGPROBS
    bool logits;
    bool recomputes; // all of the prompt, whatever the cache holds
} JobOptions;

typedef struct Job Job;

// These run on the engine's thread, so they must not block. The hook is told only tokens that are final.
typedef struct {
    Steering (*steer)(Job *job); // before each token; may be NULL
    Verdict (*take)(Job *job, const Draw *draw);
    void (*finish)(Job *job, const JobResult *result); // exactly once; it may free the job
} JobHook;

// The caller owns a job and all that it points to, and keeps them alive until `finish`.
struct Job {
    const int32_t *prompt; // ids below the model's vocabulary
    int prompt_length;
    const int *turns; // where in the prompt each message opens, rising; the last is the reply's own. May be empty.
    int turn_count;
    // Parts of the prompt whose rows see each other, and so go through the model in one span. No request resumes inside
    // one. They rise, do not overlap, and each fits in the plan's `rows`. The engine itself makes an encoder's whole
    // prompt one.
    const TokenRange *indivisible;
    int indivisible_count;
    CacheScope scope;

    int token_limit; // ids from here up are padding, and are never chosen; the same for all of an engine's jobs
    JobOptions options;
    const JobHook *hook;

    // With a pooling, the job draws no token, and its prompt may fill the context. The model must have a pooling too.
    Pooling pooling;  // only POOLING_LAST takes anything from the cache
    float *embedding; // receives the first `dimensions` entries of the pooled hidden states, brought to length 1
    int dimensions;

    JobProgress progress;
    atomic_bool cancelled; // set it from any thread, or a signal handler; work stops within one step
};
