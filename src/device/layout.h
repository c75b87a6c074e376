// The few layouts that every weight type is repacked onto, exactly. Kernels know only these; each device arranges their
// bytes in its own way.
#pragma once

#include <stdbool.h>

#include "format/blocks.h"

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
    LAYOUT_F16,
    LAYOUT_BF16,
    LAYOUT_F32,
    LAYOUT_COUNT,
} Layout;

typedef struct {
    int bits;
    bool minimums;   // if not, codes are centred on half their range
    bool sub_scales; // small integer scales under one float a group, instead of a float a strip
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
        return (Scheme){.bits = 6, .sub_scales = true};
    case LAYOUT_INT8:
        return (Scheme){.bits = 8};
    default:
        return (Scheme){.bits = layout == LAYOUT_F32 ? 32 : 16};
    }
}

Layout layout_of(WeightType type);
