// One request's inputs on their way to vectors. A Request carries it, and it is filled when that has ended well.
#pragma once

#include "runtime/instance.h"

typedef struct Embeddings Embeddings;

// For at least one input. Keeps the first `dimensions` entries of each vector; 0 for all. NULL when out of memory.
Embeddings *embeddings_new(size_t count, int dimensions);
void embeddings_free(Embeddings *embeddings);

// The parts are borrowed until the request ends. Text gets the tokens that the model's tokenizer puts around it.
void embeddings_set_input(Embeddings *embeddings, size_t index, RawText input);

size_t embeddings_count(const Embeddings *embeddings);
int embeddings_dimensions(const Embeddings *embeddings);
const float *embeddings_vector(const Embeddings *embeddings, size_t index);

// Settles the pooling and the dimensions, or says why the model cannot give such vectors.
bool embeddings_fit(Embeddings *embeddings, const InstanceInfo *model, Error *err);

// Tokenises every input, so that one which is too long is refused before any work, and starts the engine on them.
// Calls `end` once, perhaps before it returns, with the inputs' figures added up.
void embeddings_start(Embeddings *embeddings, const LoadedModel *model, CacheScope scope,
                      void (*end)(Reply *reply, const JobResult *result), Reply *reply);

// Safe in a signal handler.
void embeddings_cancel(Embeddings *embeddings);
