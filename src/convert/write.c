// Writes a blueprint. Each task reads, converts and writes one slice, so memory does not grow with the model.
#include <stdatomic.h>
#include <stdlib.h>

#include "base/new_file.h"
#include "base/pool.h"
#include "base/sizes.h"
#include "convert/blueprint.h"

enum { SLICE_BYTES = 256 << 10, SLICES_PER_THREAD = 32 }; // the observer is called after that many

// A piece is cut into slices of whole rows, or of any bytes if it is copied.
typedef struct {
    const NewFile *file;
    const Piece *piece;
    uint64_t start; // of the piece, in the file
    uint64_t slice_bytes, first_slice;
    atomic_bool failed;
    Error *err; // the first failure's
} Round;

static uint64_t row_bytes_of(const Piece *piece) {
    return piece->source.rows ? piece->bytes / (uint64_t)piece->source.rows : 1;
}

static bool write_rows(const Round *round, uint64_t at, const uint8_t *rows, uint64_t length, Error *err) {
    const uint64_t head = (uint64_t)round->piece->interleave, row_bytes = row_bytes_of(round->piece);
    if (!head)
        return new_file_write_at(round->file, round->start + at, rows, length, err);
    bool ok = true;
    for (uint64_t done = 0; ok && done < length; done += row_bytes) {
        // Rows j and j + head / 2 of a head become its rows 2j and 2j + 1.
        const uint64_t row = (at + done) / row_bytes, j = row % head;
        const uint64_t place = row - j + 2 * (j % (head / 2)) + j / (head / 2);
        ok = new_file_write_at(round->file, round->start + place * row_bytes, rows + done, row_bytes, err);
    }
    return ok;
}

static void write_slice(void *context, int index, int thread) {
    (void)thread;
    Round *round = context;
    const Tensor *source = &round->piece->source;
    const uint64_t at = (round->first_slice + (uint64_t)index) * round->slice_bytes;
    const uint64_t length = MIN(round->slice_bytes, round->piece->bytes - at), row_bytes = row_bytes_of(round->piece);
    uint8_t *bytes = malloc(length);
    Error err;
    const bool read = !bytes ? FAIL_MEMORY(&err)
                      : source->rows
                          ? tensor_read_rows(source, (int)(at / row_bytes), (int)(length / row_bytes), bytes, &err)
                          : file_read_at(source->file, source->offset + at, bytes, length, &err);
    if (!(read && write_rows(round, at, bytes, length, &err)) && !atomic_exchange(&round->failed, true))
        *round->err = err;
    free(bytes);
}

static bool write_pieces(const Blueprint *blueprint, const NewFile *file, uint64_t header_bytes, Pool *pool,
                         const ConvertRequest *request, Error *err) {
    const uint64_t total = header_bytes + blueprint->writer.data_bytes;
    const uint64_t per_round = (uint64_t)request->threads * SLICES_PER_THREAD;
    for (const Piece *piece = blueprint->pieces; piece < blueprint->pieces + blueprint->count; piece++) {
        Round round = {file, piece, header_bytes + piece->offset, ROUND_UP(SLICE_BYTES, row_bytes_of(piece)),
                       .err = err};
        const uint64_t slices = piece->ready ? 0 : DIVIDE_UP(piece->bytes, round.slice_bytes);
        if (piece->ready && !new_file_write_at(file, round.start, piece->ready, piece->bytes, err))
            return false;
        for (; round.first_slice < slices; round.first_slice += per_round) {
            request->observer(request->context, round.start - header_bytes + round.first_slice * round.slice_bytes,
                              total);
            pool_run(pool, (int)MIN(per_round, slices - round.first_slice), write_slice, &round);
            if (round.failed)
                return false;
        }
        new_file_start_flush(file);
    }
    request->observer(request->context, total, total);
    return true;
}

bool blueprint_write(const Blueprint *blueprint, const Buffer *header, const ConvertRequest *request, Error *err) {
    NewFile file;
    if (!new_file_create(&file, request->output, header->length + blueprint->writer.data_bytes, err))
        return false;
    Pool *pool = pool_new(request->threads, err);
    const bool ok = pool && new_file_write_at(&file, 0, header->data, header->length, err) &&
                    write_pieces(blueprint, &file, header->length, pool, request, err) && new_file_publish(&file, err);
    pool_free(pool);
    new_file_close(&file);
    return ok;
}
