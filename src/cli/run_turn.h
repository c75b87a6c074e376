// One reply, shown as it forms: the answer on standard output, the reasoning and the speed on standard error.
#pragma once

#include "runtime/instance.h"
#include "server/defaults.h"

// The line that follows a reply.
typedef enum { SUMMARY_HERON, SUMMARY_LLAMA_CLI, SUMMARY_NONE } Summary;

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
               Summary summary, Turn *turn, Error *err);
void turn_free(Turn *turn);
