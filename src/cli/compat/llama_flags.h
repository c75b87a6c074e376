// What llama-server and llama-cli take beyond the flags that heron shares with them.
#pragma once

#include "cli/flags/args.h"

#define LLAMA_FOREIGN_HELP                                                                                \
    "llama.cpp's other flags are ignored with a notice if they only tune it, and refused if they would\n" \
    "change a result."

// Rows to put before MODEL_FLAGS, for the flags whose defaults differ.
// clang-format off
#define LLAMA_SAMPLING_FLAGS(options)                                                                                  \
    PARAMETER_FLAG((options).parameters, "min_p", "--min-p", "P",                                                      \
                   "drop tokens under P times as likely as the best (default: the model's, or else 0.05)"),            \
    PARAMETER_FLAG((options).parameters, "samplers", "--samplers", "LIST",                                             \
                   "the stages that act, in order (default: penalties;top_k;top_p;min_p;temperature)"),                \
    PARAMETER_FLAG((options).parameters, "presence_penalty", "--presence-penalty", "X",                                \
                   "subtract X from the logit of each token that has been seen (default: 0)"),                         \
    PARAMETER_FLAG((options).parameters, "repeat_last_n", "--repeat-last-n", "N",                                      \
                   "how many of the last tokens the penalties look at; -1 for all (default: 64)")
// clang-format on

extern const Flag LLAMA_FOREIGN_FLAGS[];

// With those flags, and llama.cpp's variables and --version.
Command llama_command(const char *name, const char *description, const char *examples, const Flag *flags);
