// A download's progress on standard error: a bar on a terminal, and a few plain lines anywhere else.
#pragma once

#include "hub/pull.h"

bool pull_with_progress(const HubName *name, Buffer *path, Error *err);
