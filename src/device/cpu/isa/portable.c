// Plain C, for any processor. The compiler maps the 128-bit vectors onto what it has.
#define LANES 4

#include "base/half.h"
#include "device/cpu/kernels/all.h"

typedef int16_t Shorts __attribute__((vector_size(LANES * 4)));

// Unfused, since without the instruction a fused multiply-add is a slow library call.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return a * b + c;
}

INLINE Floats maximum(Floats a, Floats b) {
    return select_floats(a > b, a, b);
}

// As f16_to_float, on a vector.
INLINE Floats load_f16(const void *halves) {
    uint16_t narrow[LANES];
    memcpy(narrow, halves, sizeof narrow);
    const Words bits = {narrow[0], narrow[1], narrow[2], narrow[3]};
    const Floats magnitude = (Floats)((bits & 0x7fff) << 13) * 0x1p112f;
    const Words infinite = (Words)((bits & 0x7c00) == 0x7c00) & 0x7f800000;
    return (Floats)((Words)magnitude | infinite | (bits & 0x8000) << 16);
}

INLINE Floats load_int8(const void *bytes) {
    const int8_t *narrow = bytes;
    return to_floats((Ints){narrow[0], narrow[1], narrow[2], narrow[3]});
}

INLINE void store_f16(void *halves, Floats values) {
    for (int i = 0; i < LANES; i++)
        ((uint16_t *)halves)[i] = float_to_f16(values[i]);
}

INLINE HalfWords dot_byte_pairs(Words unsigned_bytes, Words signed_bytes) {
    const HalfWords low = (HalfWords)((Shorts)((HalfWords)signed_bytes << 8) >> 8);
    const HalfWords high = (HalfWords)((Shorts)signed_bytes >> 8);
    return ((HalfWords)unsigned_bytes & 0xff) * low + ((HalfWords)unsigned_bytes >> 8) * high;
}

INLINE Ints dot_short_pairs(Words a, Words b) {
    return ((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16) + ((Ints)a >> 16) * ((Ints)b >> 16);
}

INLINE Words look_up_bytes(Words table, Words indices) {
    uint8_t entries[sizeof table], bytes[sizeof indices];
    memcpy(entries, &table, sizeof entries);
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = entries[bytes[i]];
    return load_words(bytes);
}

void kernels_add_portable(CpuKernels *kernels) {
    add_all_kernels(kernels);
}
