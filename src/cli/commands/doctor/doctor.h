// The parts of heron doctor.
#pragma once

#include "cli/commands/bench/bench.h"
#include "model/random_model.h"

// What the doctor says goes to standard output at once, and to the report if one is open, so that a crash loses
// nothing. It replaces an earlier report, but no other file.
bool doctor_open_report(const char *path, Error *err);
bool doctor_close_report(Error *err); // fails if anything could not be written
void doctor_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Says text that may quote the user's paths and variables, which the report leaves out.
void doctor_quote(const char *lead, const char *text);

// Quotes the log's warnings that have not been said yet, and drops its other lines.
void doctor_take_log(void);

typedef struct {
    ModelShape shapes[2];
    int shape_count;
    int depth; // negative for the default
} TimingPlan;

// Times a few layers of each shape on one card, or for NULL on the CPU. Returns how many could not be timed.
int doctor_time_ops(const TimingPlan *plan, const EngineOptions *options, const char *card);
