// A loaded model that takes requests and answers with events. The server, the terminal and the library are all built on
// this.
#pragma once

#include "runtime/request.h"
#include "runtime/runtime.h"

// Nothing here changes once it is loaded.
typedef struct {
    Tokenizer *tokenizer;
    struct ChatTemplate *template;
    uint64_t *non_eos_mask; // a bit for each token that does not end a reply
    Engine *engine;
    struct TokenIndex **token_index; // for grammars; a preparer's thread builds it when it is first needed
} LoadedModel;

typedef struct {
    const char *name;
    EngineInfo engine;
    int vocabulary;    // a request's token ids are below this
    Sampling sampling; // the model's recommended values, else heron's; the seed is 0
    RecommendedSampling recommended;
    ModelConfig config;
    const char *type_name; // "Q4_K_M"
    uint64_t parameters, weight_bytes;
} InstanceInfo;

typedef struct Instance Instance;
typedef struct Reply Reply;

// Returns when the model is loaded and has been seen to run. The instance keeps the runtime open, so the caller may
// release that.
Instance *instance_open(Runtime *runtime, const char *model_path, const ConfigOverrides *overrides,
                        const EngineOptions *options, Error *err);

// Ends every request that is left, as cancelled, before it returns. The runtime's other instances go on running.
void instance_close(Instance *instance);

const InstanceInfo *instance_info(const Instance *instance);
const LoadedModel *instance_model(const Instance *instance);

// May be called from any thread, and does not wait for the engine.
EngineStats instance_stats(Instance *instance);

// Whether the model can write text, and whether it can take conversations; if not, `err` says why.
bool instance_can_generate(const Instance *instance, Error *err);
bool instance_can_chat(const Instance *instance, Error *err);

// Never waits: rendering and tokenising happen on the instance's own threads. Fails only for want of memory, or if the
// model is not of the kind that the request needs.
Reply *instance_submit(Instance *instance, const Request *request, Error *err);

// Asks for an early EVENT_END. Safe from any thread and from a signal handler, until reply_free.
void reply_cancel(Reply *reply);

// How far a reply has come. The pointer is valid until reply_free.
const JobProgress *reply_progress(const Reply *reply);

// Frees a reply once its EVENT_END has been delivered; inside that callback is allowed.
void reply_free(Reply *reply);

// A seed for a request that names none.
uint64_t random_seed(void);
