// What the stand-in reads from the code that it is given, though it runs its own copy. An image is an AMD code object,
// PTX, or the text "placeholder for TARGET", which a test build has in place of one that it could not compile.
#pragma once

#include <stdbool.h>

#include "fibers.h"

bool image_suits(const char *image, const char *chip);

// Also false if the code object was compiled for another block size or argument than the kernel's.
bool image_has_kernel(const char *image, const HostKernel *kernel);
