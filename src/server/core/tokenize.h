// The routes that turn text, tokens and conversations into one another.
#pragma once

#include "server/core/protocol.h"

extern const Protocol LLAMA_TOKENIZE, LLAMA_DETOKENIZE, LLAMA_APPLY_TEMPLATE, CRANE_TOKENIZE, CRANE_DETOKENIZE;
extern const Protocol ANTHROPIC_COUNT, RESPONSES_COUNT;
