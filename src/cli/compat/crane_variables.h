#pragma once

#include "engine/options.h"

// Turns on what Crane's switches and rocBLAS's ask for. They hold under every program's name, each with the values
// that its owner takes.
void crane_apply_variables(EngineOptions *options);
