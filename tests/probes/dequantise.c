// dequantise TYPE_ID [folded]: reads blocks of one weight type, and writes their values as float32.
#include <stdio.h>
#include <stdlib.h>

#include "quant/fold.h"

int main(int argc, char **argv) {
    if (argc < 2)
        return 1;
    const uint32_t id = (uint32_t)strtoul(argv[1], NULL, 10);
    const WeightTypeInfo *type = weight_type_info(id);
    if (!type || !type->block_bytes)
        return 1;
    uint8_t block[sizeof(float) * MAX_BLOCK_WEIGHTS];
    float values[MAX_BLOCK_WEIGHTS];
    while (fread(block, (size_t)type->block_bytes, 1, stdin) == 1) {
        (argc > 2 ? folded_weights_to_floats : weights_to_floats)((WeightType)id, block, (size_t)type->block_weights,
                                                                  values);
        fwrite(values, sizeof *values, (size_t)type->block_weights, stdout);
    }
    return 0;
}
