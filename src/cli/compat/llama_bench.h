// llama-bench's output formats.
#pragma once

#include <stdio.h>

#include "cli/commands/bench/bench.h"

typedef enum { FORMAT_NONE, FORMAT_MARKDOWN, FORMAT_CSV, FORMAT_JSON, FORMAT_JSONL, FORMAT_SQL, FORMATS } Format;

// The settings, beyond the model and the threads, whose every value is tried. In the order of the table's columns.
typedef enum {
    AXIS_GPU_LAYERS,
    AXIS_CPU_EXPERTS,
    AXIS_KEY_TYPE,
    AXIS_VALUE_TYPE,
    AXIS_MAIN_GPU,
    AXIS_SPLIT_MODE,
    AXIS_DEVICES,
    AXIS_TENSOR_SPLIT,
    AXES
} Axis;

typedef struct {
    BenchReport report;
    Format out, aside;          // for standard output and standard error
    const char *settings[AXES]; // now, as they were typed; NULL if not given
    bool shows_threads;
    bool on_gpu; // the first row was, which settles the table's columns
} LlamaReport;

bool llama_report_add(BenchReport *base, const Measurement *test, Error *err);
void llama_report_end(const LlamaReport *report);
