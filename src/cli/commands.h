// The subcommands. Each takes the arguments from its own name on; main prints the error of one that fails.
#pragma once

#include "base/error.h"

bool command_run(int argc, char **argv, Error *err);
bool command_serve(int argc, char **argv, Error *err);
bool command_setup(int argc, char **argv, Error *err);
bool command_pull(int argc, char **argv, Error *err);
bool command_info(int argc, char **argv, Error *err);
bool command_quantize(int argc, char **argv, Error *err);
bool command_perplexity(int argc, char **argv, Error *err);
bool command_bench(int argc, char **argv, Error *err);
bool command_doctor(int argc, char **argv, Error *err);

const char *build_commit(void);

// One line, with the commit.
void print_version(void);
