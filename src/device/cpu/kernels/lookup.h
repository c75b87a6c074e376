// A palette, as the integer matmuls look values up in it. Entries are raised by LOOKUP_CENTRE, to be unsigned.
//
// Without VNNI, a strip's products fit 16 bits only for values within ±16. Larger ones are split into two digits, and
// the weights are multiplied once for each.
#pragma once

#include "device/cpu/kernels/dot.h"
#include "quant/blocks.h"

#ifdef HAS_VNNI
enum { MAX_DIGITS = 1, LOOKUP_CENTRE = 128 };
#else
enum { MAX_DIGITS = 2, LOOKUP_CENTRE = GROUP_START_CENTRE };
#endif

typedef struct {
    Words table;
    float unit;
    bool bf16_scale;
} Lookup;

// Returns how many digits there are.
static inline int make_lookups(const Palette *palette, Lookup lookups[MAX_DIGITS]) {
    enum { ENTRIES = sizeof palette->values };
    int digits = 1;
    for (int i = 0; i < ENTRIES; i++)
        if (palette->values[i] < -16 || palette->values[i] > 16)
            digits = MAX_DIGITS;
    for (int digit = 0; digit < digits; digit++) {
        uint8_t entries[ENTRIES];
        for (int i = 0; i < ENTRIES; i++) {
            const int sixteens = digits > 1 ? (palette->values[i] + 8) >> 4 : 0;
            entries[i] = (uint8_t)(LOOKUP_CENTRE + (digit ? sixteens : palette->values[i] - 16 * sixteens));
        }
        lookups[digit] = (Lookup){.unit = palette->unit * (digit ? 16.0f : 1.0f), .bf16_scale = palette->bf16_scale};
        for (size_t at = 0; at < sizeof(Words); at += ENTRIES)
            memcpy((uint8_t *)&lookups[digit].table + at, entries, ENTRIES);
    }
    return digits;
}

INLINE Floats load_lookup_scales(const Lookup *lookup, const void *scales) {
    typedef uint16_t Narrow __attribute__((vector_size(LANES * 2)));
    Narrow bits;
    memcpy(&bits, scales, sizeof bits);
    return (lookup->bf16_scale ? (Floats)(__builtin_convertvector(bits, Words) << 16) : load_f16(scales)) *
           lookup->unit;
}
