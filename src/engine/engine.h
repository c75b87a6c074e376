// Turns prompts into tokens, on a thread of its own. It knows nothing of text or chat.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "engine/sampler.h"
#include "format/checkpoint.h"

typedef struct {
    int context;         // tokens of prompt and reply; 0 for the smaller of the model's and DEFAULT_CONTEXT
    int threads;         // 0 for one a physical core
    const char *kernels; // a CPU kernel set by name; NULL for the best that the machine runs
} EngineOptions;

enum { DEFAULT_CONTEXT = 32768 };

typedef struct {
    int context, threads;
    const char *kernels;
} EngineInfo;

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
    int cached_tokens;     // of the prompt, not computed again
    int reply_tokens;      // every token that the hook was told
    double prompt_seconds; // until the first reply token, for prompt_tokens - cached_tokens
    double reply_seconds;  // after it, for reply_tokens - 1
} JobResult;

// The caller owns a job and its prompt, and keeps both alive until on_finish, which is called exactly once and may
// free them. Both hooks run on the engine's thread, so they must not block.
typedef struct Job {
    const int32_t *prompt; // ids below the model's vocabulary
    int prompt_length;
    int stable_length; // how much of the prompt the next turn is expected to repeat: a snapshot goes there
    int max_tokens;    // negative for no limit but the context
    int token_limit;   // ids from here up are padding, and are never chosen
    Sampling sampling;

    bool (*on_token)(struct Job *job, int32_t token); // false ends the job
    void (*on_finish)(struct Job *job, const JobResult *result);

    atomic_bool cancelled; // set it from any thread, or a signal handler; work stops within one step
    struct Job *next;      // the engine's
} Job;

typedef struct Engine Engine;

// Loads the weights and runs a prefill and a decode step. Keeps no reference to the checkpoint.
Engine *engine_open(const Checkpoint *checkpoint, const EngineOptions *options, Error *err);

// Finishes every job that is left as cancelled.
void engine_close(Engine *engine);

const EngineInfo *engine_info(const Engine *engine);

// Whether a prompt of this length can be answered. A job whose prompt cannot finishes with the same error.
bool engine_accepts(const Engine *engine, int prompt_length, Error *err);

// Queues a job, from any thread, without waiting. Jobs run in order of arrival.
void engine_submit(Engine *engine, Job *job);
