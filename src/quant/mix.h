// The mixes of weight types that GGUF files are named by, as llama-quantize makes them.
#pragma once

#include "base/error.h"
#include "quant/blocks.h"

// Which layers get more bits for their values and for their FFN's way down.
typedef enum {
    FAVOUR_NONE,
    FAVOUR_SPREAD,        // Q6_K in the first and last eighths, and in every third layer between
    FAVOUR_EARLY,         // Q5_K for the first four layers' values, and the first eighth's ways down
    FAVOUR_EARLY_WEIGHED, // with an importance matrix, Q4_1 for the first eighth's ways down
} Favour;

typedef struct {
    const char *name;
    int file_type; // GGUF's number for it
    WeightType usual, head;
    Favour favour;
} TypeMix;

#define MIX_NAMES "Q4_K_M, Q4_K_S, Q5_K_M, Q5_K_S, Q6_K, Q8_0, Q4_0, F16, BF16 or F32"

// In either case. Q4_K and Q5_K mean the M mixes.
bool mix_parse(const char *name, const TypeMix **out, Error *err);

// NULL if no mix has that number.
const TypeMix *mix_with_file_type(int64_t file_type);

// What a file with that number is called, whether or not heron writes such files. NULL where its commonest type says as
// much, or the number is unknown.
const char *mix_label(int64_t file_type);

// A mix, and what it needs to know of the model.
typedef struct {
    const TypeMix *mix;
    int blocks; // the layers, with the MTP head's
    bool tied;  // the embedding is the head too
    bool has_importance;
    int experts;
} Recipe;

// The type for a matrix, by its name in a GGUF.
WeightType recipe_type(const Recipe *recipe, const char *name, int columns);

// `type`, or if its blocks do not divide such rows, one that is at least as exact.
WeightType type_that_divides(WeightType type, int columns);
