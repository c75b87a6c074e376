#include "device/layout.h"

Layout layout_of(WeightType type) {
    static const Layout LAYOUTS[WEIGHT_TYPE_LIMIT] = {
        [WEIGHT_Q4_0] = LAYOUT_INT4,     [WEIGHT_Q4_1] = LAYOUT_INT4_MIN, [WEIGHT_Q4_K] = LAYOUT_INT4_SUB,
        [WEIGHT_Q5_0] = LAYOUT_INT5,     [WEIGHT_Q5_1] = LAYOUT_INT5_MIN, [WEIGHT_Q5_K] = LAYOUT_INT5_SUB,
        [WEIGHT_Q6_K] = LAYOUT_INT6_SUB, [WEIGHT_Q8_0] = LAYOUT_INT8,     [WEIGHT_F16] = LAYOUT_F16,
        [WEIGHT_BF16] = LAYOUT_BF16,     [WEIGHT_F32] = LAYOUT_F32,
    };
    return LAYOUTS[type];
}
