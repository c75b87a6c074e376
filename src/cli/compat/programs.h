// The programs that heron stands in for, when it is called through a link with one's name.
#pragma once

#include "base/error.h"

typedef struct {
    const char *name;
    bool (*run)(int argc, char **argv, Error *err);
} Program;

// NULL for any other name.
const Program *program_named(const char *name);

bool llama_server(int argc, char **argv, Error *err);
bool llama_cli(int argc, char **argv, Error *err);
bool llama_quantize(int argc, char **argv, Error *err);
bool llama_bench(int argc, char **argv, Error *err);
bool crane_serve(int argc, char **argv, Error *err);
bool crane_gdn_bench(int argc, char **argv, Error *err);
bool crane_topk_bench(int argc, char **argv, Error *err);

// heron's version, as llama.cpp's programs print theirs.
void llama_print_version(void);
