// The few layouts that every weight type is repacked onto, exactly. Kernels know only these; each device arranges their
// bytes in its own way.
#pragma once

#include <stdbool.h>

#include "quant/blocks.h"

// Columns are cut into groups, and a group into strips.
enum { GROUP_COLUMNS = 256, STRIP_COLUMNS = 32, GROUP_STRIPS = 8 };

typedef enum {
    LAYOUT_INT4,
    LAYOUT_INT4_MIN,
    LAYOUT_INT4_SUB,
    LAYOUT_INT5,
    LAYOUT_INT5_MIN,
    LAYOUT_INT5_SUB,
    LAYOUT_INT6_SUB,
    LAYOUT_INT8,
    LAYOUT_INT2_SUB,
    LAYOUT_INDEX3_SUB,
    LAYOUT_INDEX4,
    LAYOUT_INDEX4_SUB,
    LAYOUT_F16,
    LAYOUT_BF16,
    LAYOUT_F32,
    LAYOUT_COUNT,
} Layout;

// X(name), in the order above.
// clang-format off
#define EACH_INTEGER_LAYOUT(X) \
    X(INT4) X(INT4_MIN) X(INT4_SUB) X(INT5) X(INT5_MIN) X(INT5_SUB) X(INT6_SUB) X(INT8) X(INT2_SUB) \
    X(INDEX3_SUB) X(INDEX4) X(INDEX4_SUB)
// clang-format on
#define EACH_LAYOUT(X) EACH_INTEGER_LAYOUT(X) X(F16) X(BF16) X(F32)

typedef struct {
    int bits;
    bool minimums;    // if not, codes are centred on half their range, or are indices
    bool sub_scales;  // small integer scales under one float a group, instead of a float a strip
    bool half_strips; // there is a sub-scale for each half of a strip
    bool indexed;     // codes are indices into the matrix's Palette, which kernels take at run time
} Scheme;

// In the header, so that kernels fold it into constants.
static inline __attribute__((always_inline)) Scheme scheme_of(Layout layout) {
    switch (layout) {
    case LAYOUT_INT4:
        return (Scheme){.bits = 4};
    case LAYOUT_INT4_MIN:
        return (Scheme){.bits = 4, .minimums = true};
    case LAYOUT_INT4_SUB:
        return (Scheme){.bits = 4, .minimums = true, .sub_scales = true};
    case LAYOUT_INT5:
        return (Scheme){.bits = 5};
    case LAYOUT_INT5_MIN:
        return (Scheme){.bits = 5, .minimums = true};
    case LAYOUT_INT5_SUB:
        return (Scheme){.bits = 5, .minimums = true, .sub_scales = true};
    case LAYOUT_INT6_SUB:
        return (Scheme){.bits = 6, .sub_scales = true, .half_strips = true};
    case LAYOUT_INT8:
        return (Scheme){.bits = 8};
    case LAYOUT_INT2_SUB:
        return (Scheme){.bits = 2, .minimums = true, .sub_scales = true, .half_strips = true};
    case LAYOUT_INDEX3_SUB:
        return (Scheme){.bits = 3, .sub_scales = true, .half_strips = true, .indexed = true};
    case LAYOUT_INDEX4:
        return (Scheme){.bits = 4, .indexed = true};
    case LAYOUT_INDEX4_SUB:
        return (Scheme){.bits = 4, .sub_scales = true, .indexed = true};
    default:
        return (Scheme){.bits = layout == LAYOUT_F32 ? 32 : 16};
    }
}

// Sub-scales are bytes, as in BlockCodes, except that 8 of them with 8 sub-minimums take only 6 bits each.
static inline __attribute__((always_inline)) bool has_six_bit_subs(Scheme scheme) {
    return scheme.sub_scales && scheme.minimums && !scheme.half_strips;
}

// For a row's group.
static inline __attribute__((always_inline)) int sub_scale_bytes(Scheme scheme) {
    return has_six_bit_subs(scheme) ? 12 : scheme.half_strips ? 2 * GROUP_STRIPS : GROUP_STRIPS;
}

Layout layout_of(WeightType type);

// How many more bytes `count` weights take in their layout than in a file, on any device, before padding.
uint64_t layout_widening(WeightType type, uint64_t count);
