#include "base/units.h"

#include <stdio.h>

#include "base/sizes.h"

SizeText size_text(uint64_t bytes) {
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(UNITS); unit++)
        size /= 1024;
    SizeText out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit == 0 ? 0 : unit < 3 ? 1 : 2, size, UNITS[unit]);
    return out;
}
