// Times one op with sizes from the command line, for heron bench and for the programs that it stands in for.
#pragma once

#include <stdio.h>

#include "cli/flags/args.h"
#include "device/check/timing.h"

// `command` has the name and the help, and `device_line` is where the device is named. The caller may set `first_only`.
bool bench_time_gdn(Command command, int argc, char **argv, FILE *device_line, GdnTiming *timing, Error *err);
void bench_print_gdn(const GdnTiming *timing, int arm, const char *suffix);

// `command` has the name and the help, and `device_line` is where the device is named.
bool bench_time_top_k(Command command, int argc, char **argv, FILE *device_line, TopKTiming *timing, Error *err);
void bench_print_top_k(const TopKTiming *timing, int arm, const char *label);
