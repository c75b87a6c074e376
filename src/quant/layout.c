#include "quant/layout.h"

Layout layout_of(WeightType type) {
    static const Layout LAYOUTS[WEIGHT_TYPE_LIMIT] = {
        [WEIGHT_Q4_0] = LAYOUT_INT4,     [WEIGHT_Q4_1] = LAYOUT_INT4_MIN, [WEIGHT_Q4_K] = LAYOUT_INT4_SUB,
        [WEIGHT_Q5_0] = LAYOUT_INT5,     [WEIGHT_Q5_1] = LAYOUT_INT5_MIN, [WEIGHT_Q5_K] = LAYOUT_INT5_SUB,
        [WEIGHT_Q6_K] = LAYOUT_INT6_SUB, [WEIGHT_Q8_0] = LAYOUT_INT8,     [WEIGHT_F16] = LAYOUT_F16,
        [WEIGHT_BF16] = LAYOUT_BF16,     [WEIGHT_F32] = LAYOUT_F32,       [WEIGHT_Q2_K] = LAYOUT_INT2_SUB,
    };
    const WeightTypeInfo *info = weight_type_info(type);
    if (!info->palette)
        return LAYOUTS[type];
    // The types with the smaller sub-blocks are also those with at most 8 values.
    return !info->sub_block_weights                   ? LAYOUT_INDEX4
           : info->sub_block_weights == STRIP_COLUMNS ? LAYOUT_INDEX4_SUB
                                                      : LAYOUT_INDEX3_SUB;
}

uint64_t layout_widening(WeightType type, uint64_t count) {
    const Scheme scheme = scheme_of(layout_of(type));
    if (!scheme.indexed)
        return 0;
    const int scale_bytes = scheme.sub_scales ? 2 + sub_scale_bytes(scheme) : 2 * GROUP_STRIPS;
    return count * (uint64_t)(scale_bytes + GROUP_COLUMNS * scheme.bits / 8) / GROUP_COLUMNS -
           weights_size(type, count);
}
