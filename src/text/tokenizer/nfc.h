// Unicode normalisation form C, in linear time.
#pragma once

#include "base/buffer.h"

// Appends the normal form of `text`, which is valid UTF-8. False when out of memory.
bool nfc_append(Buffer *out, Slice text);
