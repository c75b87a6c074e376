// The environment variables that heron shares with huggingface_hub and llama.cpp. An empty one counts as unset.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// NULL when unset.
const char *hub_variable(const char *name);

bool hub_is_offline(void);
long hub_stall_seconds(void);

// The two differ only if LLAMA_CACHE is set. What huggingface_hub's cache holds is then still found.
typedef enum { ROOT_FOR_DOWNLOADS, ROOT_SHARED, ROOT_COUNT } HubRoot;

// Each appends to `out`.
bool hub_cache_root(HubRoot which, Buffer *out, Error *err);
bool hub_endpoint(Buffer *out, Error *err); // with no slash at its end
bool hub_token(Buffer *out, Error *err);    // nothing when there is none
