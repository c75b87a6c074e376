#pragma once

#include <stdint.h>

typedef struct {
    char text[24];
} SizeText;

// "1.5 GiB".
SizeText size_text(uint64_t bytes);
