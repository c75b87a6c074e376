// The environment variables that heron shares with huggingface_hub. An empty variable counts as unset.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// NULL when unset.
const char *hub_variable(const char *name);

bool hub_is_offline(void);
long hub_stall_seconds(void);

// Each appends to `out`.
bool hub_cache_root(Buffer *out, Error *err);
bool hub_endpoint(Buffer *out, Error *err); // with no slash at its end
bool hub_token(Buffer *out, Error *err);    // nothing when there is none
