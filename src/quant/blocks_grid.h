// Takes apart the blocks whose weights are points of a grid. Only blocks.c calls these.
#pragma once

#include "quant/blocks.h"

void unpack_iq1_s(const uint8_t *bytes, BlockCodes *out);
void unpack_iq1_m(const uint8_t *bytes, BlockCodes *out);
void unpack_iq2_xxs(const uint8_t *bytes, BlockCodes *out);
void unpack_iq2_xs(const uint8_t *bytes, BlockCodes *out);
void unpack_iq2_s(const uint8_t *bytes, BlockCodes *out);
void unpack_iq3_xxs(const uint8_t *bytes, BlockCodes *out);
void unpack_iq3_s(const uint8_t *bytes, BlockCodes *out);
