// The stand-in GPU, opened as heron opens a real one. tests/standin/settings.h has the faults that it can be given.
#pragma once

#include "device/gpu/driver.h"

// Opens a card of 16 GiB behind HIP for an `index` of 0, and behind CUDA for 1. False past the last, and
// with HERON_TEST_NATIVE set; any other failure ends the program. It sets variables, so no other thread may be reading
// them.
bool standin_open(int index, Driver **out, const char **name);
