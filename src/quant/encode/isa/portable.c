#define LANES 4

#include "quant/encode/rows.h"

INLINE Floats minimum(Floats a, Floats b) {
    return choose(a < b, a, b);
}

INLINE Floats maximum(Floats a, Floats b) {
    return choose(a > b, a, b);
}

bool encode_rows_portable(const Encoding *encoding, void *out) {
    return encode_any_type(encoding, out);
}
