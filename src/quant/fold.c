#include "quant/fold.h"

#include "base/sizes.h"

static void fold_block(WeightType type, const BlockCodes *block, float *out) {
    const Scheme scheme = scheme_of(layout_of(type));
    const Palette *palette = weight_type_info(type)->palette;
    const float scale = f16_to_float(block->scale);
    ASSUME(scheme.bits <= 8);
    const int widening = 1 << (8 - scheme.bits); // which makes a centred code fill its byte
    int subs[16];
    for (int i = 0; i < 16; i++)
        subs[i] = (int)block->subs[i];
    const Fold fold = scheme.minimums ? fold_with_minimums(scheme.bits, subs, scale, f16_to_float(block->minimum))
                                      : fold_centred(scheme.half_strips, subs,
                                                     scale * (palette ? palette->unit : 1 / (float)widening));
    for (int i = 0; i < GROUP_COLUMNS; i++) {
        const uint32_t line = fold.lines[i / STRIP_COLUMNS], code = block->codes[i];
        const uint32_t centred = palette ? (uint32_t)palette->values[code] : code * widening - 128;
        const uint32_t sum =
            scheme.minimums ? code * line + (line >> 16) : centred * (line >> (i & 16)) + FOLD_ROUNDING;
        out[i] = fold.unit * (float)(int8_t)(sum >> 8);
    }
}

void folded_weights_to_floats(WeightType type, const void *weights, size_t count, float *out) {
    if (!type_folds(type)) {
        weights_to_floats(type, weights, count, out);
        return;
    }
    for (size_t first = 0; first < count; first += GROUP_COLUMNS) {
        BlockCodes block = {0};
        block_unpack(type, (const uint8_t *)weights + weights_size(type, first), &block);
        fold_block(type, &block, out + first);
    }
}
