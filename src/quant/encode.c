#include "quant/encode.h"

bool encode_rows(const Encoding *encoding, void *out) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return encode_rows_avx512(encoding, out);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return encode_rows_avx2(encoding, out);
#endif
    return encode_rows_portable(encoding, out);
}
