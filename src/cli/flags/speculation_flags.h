// The flags of speculative decoding, with llama.cpp's names.
#pragma once

#include "cli/flags/args.h"
#include "engine/options.h"

// Rows for a command's table of flags.
// clang-format off
#define SPECULATION_FLAGS(speculation)                                                                                 \
    {"--spec-type", "TYPES", "how to guess tokens ahead: auto, none, or ngram and one of draft-mtp, draft-dflash and " \
     "draft-simple (default: auto)", FLAG_CUSTOM, &(speculation).types, .parse = speculation_flags_parse_types},       \
    {"-md, --model-draft, --spec-draft-model", "MODEL", "an MTP head, a DFlash drafter or a smaller model",            \
     FLAG_TEXT, .value = &(speculation).draft_model},                                                                  \
    {"-hfd, -hfrd, --hf-repo-draft, --spec-draft-hf", "OWNER/REPO[:TAG]", "one on the hub; -md then names its file",   \
     FLAG_TEXT, .value = &(speculation).draft_repository},                                                             \
    {"--spec-draft-n-max, --draft-max, --draft-n, --draft", "N", "the most tokens guessed at once, up to 31 "          \
     "(default: 3 for a named drafter, otherwise up to 15)",                                                           \
     FLAG_CUSTOM, &(speculation).max_drafts, .parse = speculation_flags_parse_length}
// clang-format on

bool speculation_flags_parse_types(const char *text, void *value, Error *err);
bool speculation_flags_parse_length(const char *text, void *value, Error *err);
