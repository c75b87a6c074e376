// Writes a model or a drafter, from either kind of file, as one GGUF of a mix.
#pragma once

#include "base/error.h"
#include "convert/type_rules.h"

// Told the bytes written so far, on the caller's thread. False stops the work.
typedef bool ConvertObserver(void *context, uint64_t done, uint64_t total);

typedef struct {
    const char *input, *output;
    const TypeMix *mix;
    TypeRules rules;        // only for a GGUF
    const char *importance; // an importance matrix, or NULL
    const char *target;     // the model that a DFlash folder drafts for, or NULL
    int threads;
    bool dry_run; // nothing is written
    ConvertObserver *observer;
    void *context;
} ConvertRequest;

typedef struct {
    uint64_t bytes, tensor_bytes, weights;
} ConvertResult;

// The output appears whole or not at all, and must not exist.
bool convert_model(const ConvertRequest *request, ConvertResult *result, Error *err);
