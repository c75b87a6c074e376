// How the CPU arranges each layout of weights.
//
// A matrix is cut into panels of W rows, two vectors wide, and a panel into groups of 256 columns. A group is made of
// lines, which hold four bytes for each of the W rows. Vector lanes therefore run across outputs: no kernel sums across
// lanes, and each output's terms are added in the order of its columns, however many rows of input there are.
//
// A float group is one line for each column (F32) or pair of columns (BF16), or W halves a column (F16).
// An integer group is a header, then a strip of `bits` lines for each 32 columns. A strip unfolds to 8 lines of byte
// codes, line i holding columns 4i to 4i + 3:
//   2 bits  stored line i holds lines 4i to 4i + 3, from its low bits up
//   3 bits  lines 2i and 2i + 1 are the low and high halves of line i of 6 bits
//   4 bits  lines 2i and 2i + 1 are the low and high nibbles of stored line i
//   5 bits  as 4 bits, and bit i of stored line 4 is line i's fifth bit
//   6 bits  three stored lines hold four: their own in bits 0-5, and a third of the fourth's in bits 6-7
//   8 bits  as stored
// The header is W f16 scales for each strip, then as many minimums if the layout has them. With sub-scales, it is W
// scales and any W minimums for the whole group, then the sub-scales, as lines of 8 or 6 bits.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/sizes.h"
#include "quant/layout.h"

enum { STRIP_LINES = 8, MAX_PANEL_ROWS = 32 };

static inline int sub_scale_bits(Scheme scheme) {
    return has_six_bit_subs(scheme) ? 6 : 8;
}

// The lines that a group's sub-scales take once they are unfolded.
static inline int sub_scale_lines(Scheme scheme) {
    return 2 * sub_scale_bytes(scheme) / sub_scale_bits(scheme);
}

// The bytes of a group's header, for each row.
static inline int header_bytes(Scheme scheme, int strips) {
    if (scheme.bits > 8)
        return 0;
    if (scheme.sub_scales)
        return (scheme.minimums ? 4 : 2) + sub_scale_bytes(scheme);
    return strips * (scheme.minimums ? 4 : 2);
}

// A row's bytes, for any number of strips: only a row's last group may be short.
static inline size_t packed_bytes(Scheme scheme, int strips) {
    const size_t headers = scheme.sub_scales ? (size_t)header_bytes(scheme, GROUP_STRIPS) * (strips / GROUP_STRIPS)
                                             : (size_t)header_bytes(scheme, strips);
    return headers + (size_t)strips * scheme.bits * 4;
}
