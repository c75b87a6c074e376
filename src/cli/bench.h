// What `heron bench` measures, and how it reports.
#pragma once

#include "base/json.h"
#include "engine/devices.h"
#include "format/checkpoint.h"

enum { MAX_REPETITIONS = 1000, MAX_VALUES = 256 };

typedef struct {
    int values[MAX_VALUES];
    int count;
    int lowest, highest;
} Numbers;

// Every combination runs.
typedef struct {
    Numbers prompts, generations, rows, depths, threads;
    int repetitions;
    EngineOptions engine;
} BenchPlan;

// One row of the report: a prompt or a generation, never both.
typedef struct {
    const char *model_path;
    const Checkpoint *checkpoint;
    const Hardware *hardware;
    int gpu_layers;
    DeviceRates ceilings; // zeroed for a model that is split between devices
    double load_seconds;
    int prompt, generated, depth; // tokens
    int rows;                     // in a step, at most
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

// Adds a row to the report for each test of the plan.
bool bench_run(const BenchPlan *plan, const char *name, const Checkpoint *checkpoint, Report *report, Error *err);

// Each takes the arguments from its own name on.
bool bench_gdn(int argc, char **argv, Error *err);
bool bench_topk(int argc, char **argv, Error *err);
