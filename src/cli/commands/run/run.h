// A conversation in the terminal, under either of its names.
#pragma once

#include "cli/flags/model_options.h"
#include "runtime/instance.h"
#include "server/core/dialect.h"

// ---- One reply, shown as it forms: the answer on standard output, the reasoning and the speed on standard error.

// Prints the line that follows a reply.
typedef void SummaryPrinter(const JobResult *result, int max_tokens);
SummaryPrinter turn_show_summary;

typedef struct {
    Buffer reasoning, text;
    JobResult result;
    bool output_closed; // whoever read standard output has gone, and the reply was dropped
} Turn;

// Call it once, first. With `catch_interrupts`, SIGINT stops the reply in progress instead of the program.
void turns_begin(bool catch_interrupts);

// Replies to `conversation`, or without one continues `raw_prompt`. A request that fails is no failure here: see
// `turn->result`. Call turn_free in any case.
bool turn_take(Instance *instance, const RequestDefaults *settings, const Conversation *conversation, Slice raw_prompt,
               SummaryPrinter *show_summary, Turn *turn, Error *err);
void turn_free(Turn *turn);

// ---- The chat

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
    const Dialect *dialect;
    ChatMode mode;
    SummaryPrinter *show_summary; // or NULL
} ChatOptions;

bool chat_run(const ChatOptions *options, Error *err);
