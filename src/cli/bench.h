// What `heron bench` measures, and how it reports.
#pragma once

#include "base/json.h"
#include "format/checkpoint.h"

enum { MAX_REPETITIONS = 1000 };

// One row of the report: a prompt or a generation, never both.
typedef struct {
    const char *model_path;
    const Checkpoint *checkpoint;
    const char *kernels;
    int threads;
    int prompt, generated, depth; // tokens
    int repetitions;
    double seconds[MAX_REPETITIONS];
} Measurement;

// A Markdown table, printed as its rows come, or else a JSON array, printed at the end.
typedef struct {
    bool json;
    int rows;
    json_object *array;
} Report;

bool report_add(Report *report, const Measurement *measurement, Error *err);

// Prints what has been held back, and frees it.
void report_end(Report *report);
