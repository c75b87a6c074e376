// What `heron bench` measures, and how it reports.
#pragma once

#include "base/json.h"
#include "base/pool.h"
#include "cli/flags/args.h"
#include "engine/hardware.h"
#include "model/checkpoint.h"

enum { MAX_REPETITIONS = 1000, MAX_VALUES = 256, MAX_BENCH_TOKENS = MAX_CONTEXT / 2 };

typedef struct {
    int values[MAX_VALUES];
    int count;
    int lowest, highest;
} Numbers;

// Every combination runs.
typedef struct {
    Numbers prompts, generations, rows, depths, threads;
    Numbers pairs; // a prompt and a generation in turn, to be timed together
    int repetitions;
    bool apart; // each row of a generation's step has a sequence of its own
    bool skips_ceilings;
    EngineOptions engine;
} BenchPlan;

#define BENCH_PLAN_UNSET                                           \
    ((BenchPlan){.prompts = {.highest = MAX_BENCH_TOKENS},         \
                 .generations = {.highest = MAX_BENCH_TOKENS},     \
                 .rows = {.lowest = 1, .highest = MAX_PARALLEL},   \
                 .depths = {.highest = MAX_BENCH_TOKENS},          \
                 .threads = {.lowest = 1, .highest = MAX_THREADS}, \
                 .pairs = {.highest = MAX_BENCH_TOKENS / 2},       \
                 .repetitions = 5})

// Rows for a command's table of flags.
// clang-format off
#define BENCH_SIZE_FLAGS(plan)                                                                                         \
    {"-p, --n-prompt", "N", "tokens of prompt to time, 0 for none (default: 512)",                                     \
     FLAG_CUSTOM, &(plan).prompts, .parse = bench_parse_numbers},                                                      \
    {"-n, --n-gen", "N", "tokens to generate, 0 for none (default: 128)",                                              \
     FLAG_CUSTOM, &(plan).generations, .parse = bench_parse_numbers},                                                  \
    {"-d, --n-depth", "N", "tokens already in the context (default: 0)",                                               \
     FLAG_CUSTOM, &(plan).depths, .parse = bench_parse_numbers}

#define BENCH_REPETITIONS_FLAG(plan)                                                                                   \
    {"-r, --repetitions", "N", "timed runs of each test (default: 5)",                                                 \
     FLAG_INT, &(plan).repetitions, 1, MAX_REPETITIONS, NULL}
// clang-format on

// Appends to a Numbers a comma list of N, FIRST-LAST, FIRST-LAST+STEP and FIRST-LAST*FACTOR.
bool bench_parse_numbers(const char *text, void *value, Error *err);

// Fills the lists that were left empty, and reads the environment.
void bench_plan_finish(BenchPlan *plan);

// One row of the report.
typedef struct {
    const char *model_path;
    const Checkpoint *checkpoint;
    const Hardware *hardware;
    int gpu_layers, most_rows; // the latter in any step
    DeviceRates ceilings;      // zeroed for a model that is split between devices
    double load_seconds;
    int prompt, generated, depth; // tokens
    int rows;                     // in a step of the generation, if there is one
    int repetitions;
    double seconds[MAX_REPETITIONS];
} Measurement;

typedef struct {
    char text[256]; // empty where Linux gives none
} ProcessorName;

ProcessorName processor_name(void);

// With heron's own field names and llama-bench's. NULL when out of memory.
json_object *measurement_json(const Measurement *test);

typedef struct BenchReport {
    bool (*add)(struct BenchReport *report, const Measurement *measurement, Error *err);
    int rows;
    json_object *array;
} BenchReport;

// For `add`: a Markdown table, printed as its rows come, and a JSON array, printed at the end.
bool report_add_row(BenchReport *report, const Measurement *test, Error *err);
bool report_add_json(BenchReport *report, const Measurement *test, Error *err);

// Prints what has been held back, and frees it.
void report_end(BenchReport *report);

// Adds a row to the report for each test of the plan, and closes the checkpoint. NULL is one that failed to open.
bool bench_checkpoint(const BenchPlan *plan, const char *name, Checkpoint *checkpoint, BenchReport *report, Error *err);

// Each takes the arguments from its own name on.
bool bench_gdn(int argc, char **argv, Error *err);
bool bench_topk(int argc, char **argv, Error *err);
