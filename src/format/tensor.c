#include "format/tensor.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "quant/encode.h"
#include "quant/noise.h"

enum { CONVERTED_AT_ONCE = 1 << 15 }; // weights: their floats stay in the cache

void tensor_convert(Tensor *tensor, WeightType type) {
    tensor->conversion = (Conversion){.active = true, .from = tensor->type};
    tensor->type = type;
}

static int untiled(HeadTiling tiling, int index) {
    if (tiling.group <= 1 || index < tiling.first)
        return index;
    const int head = (index - tiling.first) / tiling.head_size;
    return index + (head % tiling.key_heads * tiling.group + head / tiling.key_heads - head) * tiling.head_size;
}

static int stored_row(const Tensor *tensor, int row) {
    const int head = tensor->interleaved_head;
    if (!head)
        return untiled(tensor->conversion.rows, row);
    const int j = row % head; // rows j and j + head / 2 of a head are stored as its rows 2j and 2j + 1
    return row - j + 2 * (j % (head / 2)) + j / (head / 2);
}

// Rows from this one to the end of its run of `run_rows`, which is 0 if there is just one.
static int left_in_run(int row, int run_rows) {
    return run_rows ? run_rows - row % run_rows : INT_MAX;
}

static bool read_stored(const Tensor *tensor, WeightType type, int first, int count, uint8_t *out, Error *err) {
    const size_t row_bytes = weights_size(type, (size_t)tensor->columns);
    for (int done = 0, run = 1; done < count; done += run, run = 1) {
        const int row = stored_row(tensor, first + done);
        const int each = tensor->stack.rows, most = MIN(count - done, left_in_run(row, each));
        const Location start = each ? tensor->stack.starts[row / each] : (Location){tensor->file, tensor->offset};
        const uint64_t offset = start.offset + (size_t)(each ? row % each : row) * row_bytes;
        while (!tensor->random && run < most && stored_row(tensor, first + done + run) == row + run)
            run++;
        if (tensor->random)
            noise_row(type, offset, tensor->columns, out + (size_t)done * row_bytes);
        else if (!file_read_at(start.file, offset, out + (size_t)done * row_bytes, (size_t)run * row_bytes, err))
            return false;
    }
    return true;
}

static void apply_transform(ValueTransform transform, float *values, size_t count) {
    for (size_t i = 0; transform != VALUES_AS_STORED && i < count; i++)
        values[i] = transform == VALUES_PLUS_ONE ? values[i] + 1 : -expf(values[i]);
}

// `spare` holds a row.
static void tile_columns(const Tensor *tensor, int rows, float *values, float *spare) {
    const HeadTiling tiling = tensor->conversion.columns;
    for (int row = 0; tiling.group > 1 && row < rows; row++, values += tensor->columns) {
        memcpy(spare, values, (size_t)tensor->columns * sizeof *values);
        for (int column = tiling.first; column < tensor->columns; column += tiling.head_size)
            memcpy(values + column, spare + untiled(tiling, column), (size_t)tiling.head_size * sizeof *values);
    }
}

static bool read_converted(const Tensor *tensor, int first, int count, uint8_t *out, Error *err) {
    const Conversion *conversion = &tensor->conversion;
    const size_t columns = (size_t)tensor->columns, row_bytes = weights_size(tensor->type, columns);
    const int most_rows = (int)DIVIDE_UP(CONVERTED_AT_ONCE, columns);
    float *values = calloc(2 * columns * most_rows, sizeof *values); // no stored type is wider than a float
    if (!values)
        return FAIL_MEMORY(err);
    float *stored = values + columns * most_rows;
    bool ok = true;
    for (int done = 0, rows; ok && done < count; done += rows) {
        const int each = conversion->importance_rows;
        const float *importance =
            each ? conversion->importance + (first + done) / each * columns : conversion->importance;
        rows = MIN(MIN(most_rows, count - done), left_in_run(first + done, each));
        ok = read_stored(tensor, conversion->from, first + done, rows, (uint8_t *)stored, err);
        if (!ok)
            break;
        weights_to_floats(conversion->from, stored, columns * rows, values);
        apply_transform(tensor->transform, values, columns * rows);
        tile_columns(tensor, rows, values, stored);
        const Encoding encoding = {tensor->type, values, rows, tensor->columns, importance};
        ok = encode_rows(&encoding, out + done * row_bytes) ||
             FAIL(err, ERROR_BAD_FILE, "%s: tensor %s holds a value that is not finite, or is too large for %s",
                  tensor->file->path, tensor->name, weight_type_info(tensor->type)->name);
    }
    free(values);
    return ok;
}

// Encoding a quantised type afresh could only lose.
static bool read_whole_rows(const Tensor *tensor, int first, int count, void *out, Error *err) {
    const Conversion *conversion = &tensor->conversion;
    const bool stays = conversion->from == tensor->type && weight_type_info(tensor->type)->block_weights > 1;
    return conversion->active && !stays ? read_converted(tensor, first, count, out, err)
                                        : read_stored(tensor, tensor->type, first, count, out, err);
}

static void resize(Tensor *tensor, const Cut *cut, int things) {
    const Band *bands = cut->bands;
    *(cut->of_columns ? &tensor->columns : &tensor->rows) =
        things * (bands[0].size * bands[0].repeats + bands[1].size * bands[1].repeats);
}

void tensor_cut(Tensor *tensor, Cut cut) {
    if (!tensor->file)
        return;
    tensor->cut = cut;
    resize(tensor, &cut, cut.share.count);
}

// Where an index of a cut tensor is in the whole one, and how many lie together from there.
static int uncut(const Cut *cut, int index, int *together) {
    const Band *band = cut->bands;
    const int in_first = band->size * band->repeats;
    int start = 0;
    if (index >= cut->share.count * in_first) {
        index -= cut->share.count * in_first;
        start = cut->share.of * in_first;
        band++;
    }
    const int run = cut->share.count * band->size;
    ASSUME(run > 0);
    *together = run - index % run;
    return start + (index / run * cut->share.of + cut->share.first) * band->size + index % run;
}

static bool read_cut_columns(const Tensor *tensor, const Tensor *whole, int first, int count, uint8_t *out,
                             Error *err) {
    const size_t row_bytes = weights_size(whole->type, (size_t)whole->columns);
    uint8_t *rows = malloc(row_bytes * count);
    const bool ok = rows ? read_whole_rows(whole, first, count, rows, err) : FAIL_MEMORY(err);
    for (int row = 0; ok && row < count; row++)
        for (int column = 0, run; column < tensor->columns; column += run) {
            const size_t offset = weights_size(whole->type, (size_t)uncut(&tensor->cut, column, &run));
            out = mempcpy(out, rows + row * row_bytes + offset, weights_size(whole->type, (size_t)run));
        }
    free(rows);
    return ok;
}

bool tensor_read_rows(const Tensor *tensor, int first, int count, void *out, Error *err) {
    if (!tensor->cut.share.of)
        return read_whole_rows(tensor, first, count, out, err);
    Tensor whole = *tensor;
    resize(&whole, &tensor->cut, tensor->cut.share.of);
    if (tensor->cut.of_columns)
        return read_cut_columns(tensor, &whole, first, count, out, err);
    for (int done = 0, run; done < count; done += run) {
        const int row = uncut(&tensor->cut, first + done, &run);
        run = MIN(run, count - done);
        if (!read_whole_rows(&whole, row, run, (uint8_t *)out + done * weights_size(whole.type, (size_t)whole.columns),
                             err))
            return false;
    }
    return true;
}

bool tensor_read_floats(const Tensor *tensor, float *out, Error *err) {
    const size_t count = (size_t)tensor->rows * (size_t)tensor->columns;
    void *stored = malloc(weights_size(tensor->type, count));
    if (!stored)
        return FAIL_MEMORY(err);
    const bool ok = tensor_read_rows(tensor, 0, tensor->rows, stored, err);
    if (ok)
        weights_to_floats(tensor->type, stored, count, out);
    if (ok && !tensor->conversion.active)
        apply_transform(tensor->transform, out, count);
    free(stored);
    return ok;
}
