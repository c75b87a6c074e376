// Work whose only purpose is to be timed.
#pragma once

#include "device/gpu/kernels/math.h"

KERNEL(256) void rate_read(RateArguments a) {
    const Words4 *at = (const Words4 *)a.memory + (size_t)block_index(0) * (size_t)a.rounds * 1024 + thread_index();
    Words4 sum = {0};
    for (int round = 0; round < a.rounds; round++, at += 1024)
        UNROLLED (i, 4)
            sum += at[i * 256];
    if ((sum[0] ^ sum[1] ^ sum[2] ^ sum[3]) == 0x12345678)
        *a.sink = 1;
}

KERNEL(256) void rate_multiply(RateArguments a) {
    const Operand rows = load_columns(a.memory), columns = load_columns((const uint8_t *)a.memory + OPERAND_BYTES);
    IntTile tiles[8];
    UNROLLED (i, 8)
        tiles[i] = i + (IntTile){0};
    ROLLED for (int round = 0; round < a.rounds; round++)
        UNROLLED (i, 8)
            tiles[i] = tile_i8(rows, columns, tiles[i]);
    uint32_t sum = 0;
    UNROLLED (i, 64)
        sum += (uint32_t)tiles[i / 8][i % 8];
    if (sum == 0x12345678)
        *a.sink = 1;
}
