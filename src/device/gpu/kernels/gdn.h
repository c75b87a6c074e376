// Gated DeltaNet:  S ← decay × S;  δ = β (v − Sᵀk);  S ← S + k δᵀ;  o = Sᵀq.
// All rows are convolved at once. The recurrence then takes them in turn, with the state in registers: its columns
// never meet, so a few lanes share each. The norm, which needs a whole head, comes last.
#pragma once

#include "device/gpu/kernels/prepare.h"

INLINE float *state_at(const GdnArguments *a, int state_index) {
    return a->states + state_index * a->state_floats;
}

INLINE float *journal_entry(const GdnArguments *a, const Span *span, int index) {
    return a->journals + (size_t)(span->journal * a->journal_rows + index) * (size_t)a->entry.floats;
}

// The convolution's input at a span's row `offset`, which is negative for what came before the span.
INLINE float input_at(const GdnArguments *a, const Span *span, int offset, int channel) {
    if (offset >= 0)
        return a->qkv[(span->first_row + offset) * a->channels + channel];
    if (offset + span->replay >= 0)
        return journal_entry(a, span, offset + span->replay)[channel];
    const int age = a->config.conv_taps - 1 + offset + span->replay;
    return span->read_state == NO_STATE
               ? 0
               : state_at(a, span->read_state)[a->history_offset + age * a->channels + channel];
}

INLINE float convolved(const GdnArguments *a, int row, int channel) {
    const Span *span = &a->step->spans[a->step->rows[row].span];
    const int taps = a->config.conv_taps;
    float sum = 0;
    for (int tap = 0; tap < taps; tap++)
        sum = fused(input_at(a, span, row - span->first_row - (taps - 1) + tap, channel),
                    a->conv[tap * a->channels + channel], sum);
    return silu(sum);
}

// Q's heads come first, then K's.
INLINE float *unit_vector(const GdnArguments *a, int row, int vector) {
    return a->unit_vectors +
           (size_t)(row * 2 * a->config.key_heads + vector) * (size_t)(a->column_lanes * GDN_LANE_KEYS);
}

// A column's lanes take its keys in turn, so that they read its state together.
INLINE int key_place(const GdnArguments *a, int key) {
    return key % a->column_lanes * GDN_LANE_KEYS + key / a->column_lanes;
}

INLINE void make_unit_vector(const GdnArguments *a, int row, int vector) {
    const int count = a->config.key_dim;
    float *out = unit_vector(a, row, vector), squares = 0;
    for (int i = lane_index(); i < a->column_lanes * GDN_LANE_KEYS; i += WAVE) {
        const float value = out[key_place(a, i)] = i < count ? convolved(a, row, vector * count + i) : 0;
        squares = fused(value, value, squares);
    }
    const float length = vector < a->config.key_heads ? fast_rsqrt((float)count) : 1;
    const float scale = length * fast_rsqrt(sum_over_lanes(squares, WAVE) + 1e-6f);
    for (int i = lane_index(); i < count; i += WAVE)
        out[key_place(a, i)] *= scale;
}

INLINE void make_value(const GdnArguments *a, int row, int head) {
    const int count = a->config.value_dim, at = row * a->config.value_heads + head;
    for (int i = lane_index(); i < count; i += WAVE)
        a->values[at * count + i] = convolved(a, row, 2 * a->config.key_heads * a->config.key_dim + head * count + i);
    if (lane_index() == 0) {
        a->gates[2 * at] = exponential(a->decay_rate[head] * softplus(a->alpha[at] + a->dt_bias[head]));
        a->gates[2 * at + 1] = sigmoid(a->beta[at]);
    }
}

// A wave takes one head of one row. Blocks: [the heads of Q, K and V, four to each; rows].
KERNEL(GDN_THREADS) void gdn_convolve(GdnArguments a) {
    const int vector = block_index(0) * (GDN_THREADS / WAVE) + wave_index(), head = vector - 2 * a.config.key_heads;
    if (head < 0)
        make_unit_vector(&a, block_index(1), vector);
    else if (head < a.config.value_heads)
        make_value(&a, block_index(1), head);
}

INLINE int key_head_of(const GdnConfig *config, int head) {
    return config->tiled_heads ? head % config->key_heads : head / (config->value_heads / config->key_heads);
}

INLINE float *state_column(const GdnArguments *a, int state_index, int head, int column) {
    return state_at(a, state_index) + (head * a->config.value_dim + column) * a->config.key_dim;
}

// Writes the inputs before row `end` of the span. Its blocks share out the channels, and the oldest input goes first,
// so that a state can be moved on in place.
INLINE void save_history(const GdnArguments *a, const Span *span, int end, int state_index, int blocks_across) {
    const int past = a->config.conv_taps - 1, stride = blocks_across * a->config.value_heads * GDN_THREADS;
    const int first = (block_index(1) * blocks_across + block_index(0)) * GDN_THREADS + thread_index();
    for (int channel = first; channel < a->channels; channel += stride)
        for (int age = 0; age < past; age++)
            state_at(a, state_index)[a->history_offset + age * a->channels + channel] =
                input_at(a, span, end - past + age, channel);
}

// What a lane needs of one row.
typedef struct {
    Floats4 query[GDN_LANE_KEYS / 4], key[GDN_LANE_KEYS / 4];
    float value, decay, beta;
    int save_state;
} GdnRow;

INLINE GdnRow load_gdn_row(const GdnArguments *a, int row, int head, int key_head, int column, int share) {
    const int at = row * a->config.value_heads + head;
    GdnRow inputs = {.value = a->values[at * a->config.value_dim + column],
                     .decay = a->gates[2 * at],
                     .beta = a->gates[2 * at + 1],
                     .save_state = a->step->rows[row].save_state};
    UNROLLED (quad, GDN_LANE_KEYS / 4) {
        inputs.query[quad] = ((const Floats4 *)unit_vector(a, row, key_head))[share * 4 + quad];
        inputs.key[quad] = ((const Floats4 *)unit_vector(a, row, a->config.key_heads + key_head))[share * 4 + quad];
    }
    return inputs;
}

INLINE float dot_column(const float *state, const Floats4 *vector, int lanes) {
    float sums[4] = {0};
    UNROLLED (j, GDN_LANE_KEYS)
        sums[j % 4] = fused(state[j], vector[j / 4][j % 4], sums[j % 4]);
    return sum_over_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]), lanes);
}

INLINE void advance_column(float *state, const Floats4 *key, float value, float decay, float beta, int lanes) {
    const float delta = fused(-decay, dot_column(state, key, lanes), value) * beta;
    UNROLLED (j, GDN_LANE_KEYS)
        state[j] = fused(key[j / 4][j % 4], delta, state[j] * decay);
}

INLINE void replay(const GdnArguments *a, const Span *span, int head, int column, int lanes, float *state) {
    const int key_dim = a->config.key_dim, share = thread_index() % lanes;
    ROLLED for (int index = 0; index < span->replay; index++) {
        const float *entry = journal_entry(a, span, index), *gates = entry + a->entry.gates + 2 * head;
        const float *keys = entry + a->entry.keys + key_head_of(&a->config, head) * key_dim;
        Floats4 key[GDN_LANE_KEYS / 4];
        UNROLLED (j, GDN_LANE_KEYS)
            key[j / 4][j % 4] = j * lanes + share < key_dim ? keys[j * lanes + share] : 0;
        advance_column(state, key, entry[a->entry.values + head * a->config.value_dim + column], gates[0], gates[1],
                       lanes);
    }
}

// Blocks: [runs of columns, value heads, spans]. Lanes past the last column shadow it, and store nothing.
INLINE void recur(const GdnArguments *a, int lanes) {
    const Span *span = &a->step->spans[block_index(2)];
    const int head = block_index(1), key_head = key_head_of(&a->config, head), share = thread_index() % lanes;
    const int columns = GDN_THREADS / lanes, value_dim = a->config.value_dim;
    const int wanted = block_index(0) * columns + thread_index() / lanes, column = MIN(wanted, value_dim - 1);
    const int keys = wanted < value_dim ? a->config.key_dim : 0, last = span->first_row + span->row_count - 1;

    float state[GDN_LANE_KEYS];
    UNROLLED (j, GDN_LANE_KEYS)
        state[j] = span->read_state != NO_STATE && j * lanes + share < keys
                       ? state_column(a, span->read_state, head, column)[j * lanes + share]
                       : 0;
    replay(a, span, head, column, lanes, state);
    GdnRow next = load_gdn_row(a, span->first_row, head, key_head, column, share);
    ROLLED for (int row = span->first_row; row <= last; row++) {
        const GdnRow now = next;
        next = load_gdn_row(a, MIN(row + 1, last), head, key_head, column, share); // its latency hides behind this row
        advance_column(state, now.key, now.value, now.decay, now.beta, lanes);
        const float output = dot_column(state, now.query, lanes);
        if (share == 0 && keys)
            a->raw[(row * a->config.value_heads + head) * value_dim + column] = output;

        ROLLED for (int pass = now.save_state == NO_STATE; pass <= (row == last - span->drafts); pass++) {
            const int state_index = pass ? span->write_state : now.save_state;
            UNROLLED (j, GDN_LANE_KEYS)
                if (j * lanes + share < keys)
                    state_column(a, state_index, head, column)[j * lanes + share] = state[j];
            save_history(a, span, row + 1 - span->first_row, state_index, DIVIDE_UP(value_dim, columns));
        }
    }
}

KERNEL(GDN_THREADS) void gdn_recur_8(GdnArguments a) {
    recur(&a, 8);
}

KERNEL(GDN_THREADS) void gdn_recur_32(GdnArguments a) {
    recur(&a, 32);
}

INLINE void run_phase(const GdnArguments *a, const Span *span, int row, int head, int column) {
    const int key_head = key_head_of(&a->config, head), at = row * a->config.value_heads + head;
    const int source = a->offset ? span->write_state : span->read_state, save_state = a->step->rows[row].save_state;
    const float *query = unit_vector(a, row, key_head), *key = unit_vector(a, row, a->config.key_heads + key_head);
    float *state = state_column(a, span->write_state, head, column),
          *value = a->values + at * a->config.value_dim + column;
    float sum = 0;
    for (int i = 0; i < a->config.key_dim; i++) {
        if (a->phase == PHASE_RECALL)
            state[i] = source == NO_STATE ? 0 : state_column(a, source, head, column)[i] * a->gates[2 * at];
        else if (a->phase == PHASE_UPDATE)
            state[i] = fused(key[key_place(a, i)], *value, state[i]);
        else if (save_state != NO_STATE)
            state_column(a, save_state, head, column)[i] = state[i];
        sum = fused(state[i], (a->phase == PHASE_OUTPUT ? query : key)[key_place(a, i)], sum);
    }
    if (a->phase == PHASE_RECALL)
        *value = (*value - sum) * a->gates[2 * at + 1];
    else if (a->phase == PHASE_OUTPUT)
        a->raw[at * a->config.value_dim + column] = sum;
}

// The plain way, to compare with: a launch for each operation on each row, and a thread for each column in memory.
KERNEL(GDN_THREADS) void gdn_unfused(GdnArguments a) {
    const Span *span = &a.step->spans[block_index(2)];
    const int column = block_index(0) * GDN_THREADS + thread_index(), row = span->first_row + a.offset;
    const int blocks_across = DIVIDE_UP(a.config.value_dim, GDN_THREADS);
    if (a.offset >= span->row_count)
        return;
    if (column < a.config.value_dim)
        run_phase(&a, span, row, block_index(1), column);
    if (a.phase == PHASE_OUTPUT && a.step->rows[row].save_state != NO_STATE)
        save_history(&a, span, a.offset + 1, a.step->rows[row].save_state, blocks_across);
    if (a.phase == PHASE_OUTPUT && a.offset == span->row_count - 1)
        save_history(&a, span, span->row_count, span->write_state, blocks_across);
}

INLINE float journal_value(const GdnArguments *a, int row, int i) {
    const GdnJournalEntry *entry = &a->entry;
    const int key = i - entry->keys, key_dim = a->config.key_dim;
    if (i < entry->keys)
        return a->qkv[row * a->channels + i];
    if (i < entry->values)
        return unit_vector(a, row, a->config.key_heads + key / key_dim)[key_place(a, key % key_dim)];
    return i < entry->gates ? a->values[row * (entry->gates - entry->values) + i - entry->values]
                            : a->gates[row * (entry->floats - entry->gates) + i - entry->gates];
}

// The gated norm, prepared for the output projection. A draft is written to its journal only now, when the old entries
// have been replayed. Blocks: [groups, rows].
KERNEL(GROUP_COLUMNS) void gdn_finish(GdnArguments a) {
    SHARED float scales[GROUP_COLUMNS]; // of the heads that reach into this group
    const int row = block_index(1), value_dim = a.config.value_dim, width = a.prepared.columns;
    const int first = block_index(0) * GROUP_COLUMNS, column = first + thread_index(), first_head = first / value_dim;
    for (int head = first_head + wave_index(); head * value_dim < MIN(width, first + GROUP_COLUMNS);
         head += BLOCK_WAVES)
        scales[head - first_head] = wave_inverse_rms(a.raw + row * width + head * value_dim, value_dim, a.epsilon);
    block_barrier();
    float value = 0;
    if (column < width) {
        const int at = row * width + column;
        value = a.output[at] =
            a.raw[at] * scales[column / value_dim - first_head] * a.norm[column % value_dim] * silu(a.gate[at]);
    }
    emit_forms(a.prepared, row, block_index(0), value);

    const Span *span = &a.step->spans[a.step->rows[row].span];
    for (int i = column; draft_index(span, row) >= 0 && i < a.entry.floats; i += a.prepared.groups * GROUP_COLUMNS)
        journal_entry(&a, span, draft_index(span, row))[i] = journal_value(&a, row, i);
}
