// encode TYPE_ID COLUMNS [importance]: reads float32 rows, and writes their blocks. With `importance`, the first row
// is that. Fails unless each instruction set that the processor has, and a row at a time, give the same bytes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quant/encode.h"

enum { MAX_VALUES = 1 << 18, REFUSED = 2, DIFFERENT = 3 };

typedef bool Encoder(const Encoding *encoding, void *out);

static float values[MAX_VALUES], whole[MAX_VALUES], other[MAX_VALUES];

static bool agrees_row_by_row(Encoder *encoder, const Encoding *encoding) {
    const size_t row_bytes = weights_size(encoding->type, (size_t)encoding->columns);
    for (int i = 0; i < encoding->rows; i++) {
        Encoding row = *encoding;
        row.values += (size_t)i * row.columns;
        row.rows = 1;
        if (!encoder(&row, other) || memcmp(other, (const char *)whole + i * row_bytes, row_bytes) != 0)
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    const int columns = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0, skipped = argc > 3;
    if (columns < 1)
        return 1;
    const int rows = (int)fread(values, sizeof *values, MAX_VALUES, stdin) / columns - skipped;
    const Encoding encoding = {(WeightType)strtol(argv[1], NULL, 10), values + skipped * columns, rows, columns,
                               skipped ? values : NULL};
    if (!encode_rows(&encoding, whole))
        return REFUSED;
    bool same = agrees_row_by_row(encode_rows, &encoding) && agrees_row_by_row(encode_rows_portable, &encoding);
#if defined(__x86_64__)
    same = same && (!__builtin_cpu_supports("avx2") || agrees_row_by_row(encode_rows_avx2, &encoding));
#endif
    fwrite(whole, 1, weights_size(encoding.type, (size_t)rows * columns), stdout);
    return same ? 0 : DIFFERENT;
}
