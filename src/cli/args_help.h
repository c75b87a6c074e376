#pragma once

#include "cli/args.h"

// To standard output. The manual page and the shell completion are made from this text.
void print_help(const Command *command);
