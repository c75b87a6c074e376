// OpenAI's Embeddings, and llama-server's older route, which takes the same request.
#pragma once

#include "server/protocol.h"

extern const Protocol OPENAI_EMBEDDINGS, LLAMA_EMBEDDINGS;
