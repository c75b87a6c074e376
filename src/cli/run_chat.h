// A conversation in the terminal, under either of its names.
#pragma once

#include "cli/model_options.h"
#include "cli/run_turn.h"

#define CHAT_KEYS                                                                  \
    "  Enter      send the message; after a \\, or with Alt, begin another line\n" \
    "  Up, Down   go through earlier messages\n"                                   \
    "  Ctrl-C     stop the reply, or clear the line\n"                             \
    "  Ctrl-D     leave, as /exit does\n"                                          \
    "  /clear     forget the conversation, but for the system prompt\n"            \
    "  /help      show this list"

#define CHAT_ENGINE_DEFAULTS \
    ((EngineOptions){.context_ceiling = 32768, .parallel = 1, .speculation.types = SPECULATE_AUTO})

typedef enum {
    CHAT_OR_FILTER, // a chat on a terminal with no prompt; otherwise one answer, to the prompt and standard input
    CHAT_ALWAYS,    // after the prompt, each line of standard input is a message
    CHAT_ONE_TURN,  // the prompt, or else the first such line
} ChatMode;

typedef struct {
    ModelOptions model;
    const char *system_prompt, *prompt; // or NULL
    Dialect dialect;
    ChatMode mode;
    Summary summary;
} ChatOptions;

bool chat_run(const ChatOptions *options, Error *err);
