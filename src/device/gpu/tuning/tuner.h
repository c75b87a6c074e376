// Chooses a card's variants by running them on it. One whose bits differ from the plain one's is dropped, so a kernel
// that is wrong on some silicon costs speed, and never an answer.
#pragma once

#include "device/check/check.h"
#include "device/gpu/driver.h"

// What became of one value of a knob.
typedef struct {
    char fault[320]; // why it is dropped; empty if it is not
    double seconds;  // the geometric mean over the knob's timed workloads; 0 if it was not timed
} Verdict;

typedef struct {
    Variants chosen;
    Verdict verdicts[KNOB_COUNT][MAX_KNOB_VALUES];
    int knobs_tuned;   // the others are plain
    bool is_full_size; // if not, the card was too slow for its timings to decide anything
} Tuning;

// Tries the knobs that are not tuned yet, each on top of the choices so far, and leaves those in `card`, on which the
// target must open its devices. It stops trying after `seconds`. A value under which the card fails gets a fault, and
// values that have one are not run. It fails only if a plain kernel does, as on a card that is lost.
bool tuner_run(const CheckTarget *target, Driver *card, double seconds, Tuning *tuning, Error *err);

// The index of the value to use: the usual one, or the nearest below it that is sound, unless another is 3% faster.
int tuner_choose(Knob knob, int usual_value, const Verdict *verdicts);
