// The subcommands. Each takes the arguments from its own name on; main prints the error of one that fails.
#pragma once

#include "base/error.h"
#include "convert/convert.h"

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

// For a command that writes a NewFile: a signal leaves none of it behind, and a limit on the size of files is an error
// like a full disk.
void prepare_for_writing(void);

// convert_model with progress on standard error. `input` and `target` may be named as locate_model allows, and 0
// threads or fewer is one for each core. A signal clears the unfinished file away, and then ends the program.
bool quantize(ConvertRequest request, ConvertResult *result, Error *err);
