// An importance matrix, as llama-imatrix writes it: the mean square of each input of each matrix, over some text.
#pragma once

#include "format/tensor_table.h"

typedef struct {
    char name[MAX_TENSOR_NAME]; // of the matrix, in a GGUF
    float *values;              // [experts, columns], where a dense matrix is one expert
    size_t count;
} ImportanceEntry;

// A zeroed one has no entries.
typedef struct {
    const char *path; // the caller's
    ImportanceEntry *entries;
    size_t count, capacity;
} Importance;

// Takes a GGUF, or the older .dat form. Free the importance whatever the result.
bool importance_read(Importance *importance, const char *path, Error *err);
void importance_free(Importance *importance);

// Gives [experts, columns], each expert's scaled so that its largest is 1; or NULL for a matrix without an entry. An
// entry of another size is an error.
bool importance_find(const Importance *importance, const char *name, int experts, int columns, const float **out,
                     Error *err);
