#pragma once

#include "convert/convert.h"

// convert_model with progress on standard error. `input` and `target` may be named as locate_model allows, and 0
// threads or fewer is one for each core. A signal clears the unfinished file away, and then ends the program.
bool quantize(ConvertRequest request, ConvertResult *result, Error *err);
