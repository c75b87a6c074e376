// What the models of a process share: the GPUs' drivers, one pool of CPU threads, and a ledger of memory. Each model's
// engine has a thread of its own, and they take turns on the hardware, a step at a time.
#pragma once

#include "engine/engine.h"

typedef struct Runtime Runtime;

// Reads only the options that choose hardware: the threads, the kernels, the cards and their split, the memory limit,
// and those for measuring.
Runtime *runtime_open(const EngineOptions *options, Error *err);

// As runtime_open, but gives the runtime of an earlier call with the same hardware options if that is still open.
Runtime *runtime_share(const EngineOptions *options, Error *err);

// Gives up what runtime_open or runtime_share returned. The runtime closes once its engines have closed too.
void runtime_release(Runtime *runtime);

// Loads a model into the memory that the runtime's other engines have not planned for, while they go on running. May be
// called from any thread; loads wait for each other. The options that choose hardware are the runtime's.
Engine *runtime_open_engine(Runtime *runtime, const Checkpoint *checkpoint, const EngineOptions *options, Error *err);

// Closes an engine, which may be NULL, and returns its memory to the ledger.
void runtime_close_engine(Runtime *runtime, Engine *engine);
