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

// The convolution's inputs at a span's row `offset`, which is negative for what came before the span. NULL stands for
// zeros.
INLINE const float *inputs_at(const GdnArguments *a, const Span *span, int offset) {
    ASSUME(a->qkv && a->states && (a->journals || !span->replay));
    if (offset >= 0)
        return a->qkv + (size_t)(span->first_row + offset) * (size_t)a->channels;
    if (offset + span->replay >= 0)
        return journal_entry(a, span, offset + span->replay);
    const int age = a->config.conv_taps - 1 + offset + span->replay;
    return span->read_state == NO_STATE ? NULL : state_at(a, span->read_state) + a->history_offset + age * a->channels;
}

// A head is convolved in runs, of which a lane has every 32nd channel. A run's taps are loaded together,
// so one that has no input loads its weights twice, and does not branch.
enum { CONVOLVED_RUN = 4 * WAVE, TAPS_AT_ONCE = 4 };

// Of the `count` channels from `first_channel` on. Past those there are zeros.
INLINE Floats4 convolved(const GdnArguments *a, const Span *span, int row, int first_channel, int count) {
    const int taps = a->config.conv_taps;
    Floats4 sums = {0};
    ROLLED for (int first = 0; first < taps; first += TAPS_AT_ONCE) {
        const float *sources[TAPS_AT_ONCE];
        Floats4 inputs[TAPS_AT_ONCE] = {0}, weights[TAPS_AT_ONCE] = {0};
        UNROLLED (i, TAPS_AT_ONCE)
            sources[i] = first + i < taps ? inputs_at(a, span, row - span->first_row - (taps - 1) + first + i) : NULL;
        UNROLLED (i, TAPS_AT_ONCE) {
            const float *tap = a->conv + MIN(first + i, taps - 1) * a->channels;
            UNROLLED (k, 4) {
                const unsigned channel = (unsigned)MIN(k * WAVE + lane_index(), MAX(count - 1, 0));
                inputs[i][k] = ((sources[i] ?: tap) + first_channel)[channel];
                weights[i][k] = (tap + first_channel)[channel];
            }
        }
        schedule_fence();
        UNROLLED (i, TAPS_AT_ONCE)
            UNROLLED (k, 4)
                sums[k] = fused(sources[i] ? inputs[i][k] : 0, weights[i][k], sums[k]);
    }
    UNROLLED (k, 4)
        sums[k] = k * WAVE + lane_index() < count ? silu(sums[k]) : 0;
    return sums;
}

// Q's heads come first, then K's.
INLINE float *unit_vector(const GdnArguments *a, int row, int vector) {
    return a->unit_vectors +
           (size_t)(row * 2 * a->config.key_heads + vector) * (size_t)(a->column_lanes * GDN_LANE_KEYS);
}

// A wave takes one head of one row. Blocks: [the heads of Q, K and V, four to each; rows].
KERNEL(GDN_THREADS) void gdn_convolve(GdnArguments a) {
    const GdnConfig *config = &a.config;
    const int vector = block_index(0) * (GDN_THREADS / WAVE) + wave_index(), head = vector - 2 * config->key_heads;
    const int row = block_index(1), own_head = MAX(head, 0), at = row * config->value_heads + own_head;
    if (head >= config->value_heads)
        return;
    const Span span = a.step->rows[row].span;
    const bool is_value = head >= 0;
    const int count = is_value ? config->value_dim : config->key_dim;
    const int padded = is_value ? count : a.column_lanes * GDN_LANE_KEYS;
    const int first_channel = is_value ? 2 * config->key_heads * config->key_dim + head * count : vector * count;
    float *out = is_value ? a.values + (size_t)at * (size_t)count : unit_vector(&a, row, vector), squares = 0;
    // As vector loads, the gates' are waited for with the taps'. Scalar ones would take a trip of their own.
    unsigned gate_at = (unsigned)at, head_at = (unsigned)own_head;
    SETTLE(gate_at);
    SETTLE(head_at);
    Floats4 gate_inputs = {a.alpha[gate_at], a.dt_bias[head_at], a.decay_rate[head_at], a.beta[gate_at]}, run = {0};
    FORGET_LOADS();

    // The first run comes last, and stays in registers until the length is known.
    ROLLED for (int first = (padded - 1) / CONVOLVED_RUN * CONVOLVED_RUN; first >= 0; first -= CONVOLVED_RUN) {
        run = convolved(&a, &span, row, first_channel + MIN(first, count - 1), count - first);
        UNROLLED (k, 4) {
            squares = fused(run[k], run[k], squares);
            if (first && first + k * WAVE + lane_index() < padded)
                out[first + k * WAVE + lane_index()] = run[k];
        }
    }
    const float length = vector < config->key_heads ? fast_rsqrt((float)count) : 1;
    const float scale = is_value ? 1 : length * fast_rsqrt(sum_over_lanes(squares, WAVE) + 1e-6f);
    UNROLLED (k, 4)
        if (k * WAVE + lane_index() < padded)
            out[k * WAVE + lane_index()] = run[k] * scale;
    ROLLED for (int i = CONVOLVED_RUN + lane_index(); i < count; i += WAVE)
        out[i] *= scale;
    if (is_value && lane_index() == 0) {
        a.gates[2 * at] = exponential(gate_inputs[2] * softplus(gate_inputs[0] + gate_inputs[1]));
        a.gates[2 * at + 1] = sigmoid(gate_inputs[3]);
    }
}

INLINE int key_head_of(const GdnConfig *config, int head) {
    return config->tiled_heads ? head % config->key_heads : head / (config->value_heads / config->key_heads);
}

INLINE float *state_column(const GdnArguments *a, int state_index, int head, int column) {
    return state_at(a, state_index) + (head * a->config.value_dim + column) * a->key_stride;
}

// Writes the inputs before row `end` of the span. Its blocks share out the channels, and the oldest inputs go first,
// so that a state can be moved on in place.
INLINE void save_history(const GdnArguments *a, const Span *span, int end, int state_index, int blocks_across) {
    enum { AGES_AT_ONCE = 3 };
    const int past = a->config.conv_taps - 1, stride = blocks_across * a->config.value_heads * GDN_THREADS;
    const int first = (block_index(1) * blocks_across + block_index(0)) * GDN_THREADS + thread_index();
    ROLLED for (int oldest = 0; oldest < past; oldest += AGES_AT_ONCE) {
        ROLLED for (int channel = first; channel < a->channels; channel += stride) {
            float inputs[AGES_AT_ONCE] = {0};
            UNROLLED (i, AGES_AT_ONCE) {
                const float *source = inputs_at(a, span, end - past + MIN(oldest + i, past - 1));
                if (source)
                    inputs[i] = source[channel];
            }
            UNROLLED (i, AGES_AT_ONCE)
                if (oldest + i < past)
                    state_at(a, state_index)[a->history_offset + (oldest + i) * a->channels + channel] = inputs[i];
        }
    }
}

// `lanes` share each column of a head's state, and take its keys in turn, four at a time. Each lane has `columns` of
// them, which share what it loads of a row's key and query. Both counts are constants in each compiled copy.
enum { LANE_QUADS = GDN_LANE_KEYS / 4, MOST_LANE_COLUMNS = 4 };

typedef struct {
    int lanes, columns;
    int head, key_head, first_column; // columns past the last shadow it, and store nothing
    Floats4 (*state)[LANE_QUADS];
} Recurrence;

INLINE int lane_share(const Recurrence *r) {
    return (int)((unsigned)thread_index() % (unsigned)r->lanes);
}

INLINE unsigned quad_at(const Recurrence *r, int quad) {
    return (unsigned)(quad * r->lanes + lane_share(r));
}

INLINE unsigned column_at(const GdnArguments *a, const Recurrence *r, int i) {
    return (unsigned)MIN(r->first_column + i, a->config.value_dim - 1);
}

// What a lane needs of one row.
typedef struct {
    Floats4 query[LANE_QUADS], key[LANE_QUADS];
    float values[MOST_LANE_COLUMNS], decay, beta;
} GdnRow;

// Rows come through shared memory a run at a time. A row is over too soon to hide the wait for the next, and all of a
// block's waves want the same keys and queries.
enum { RUN_QUADS = 2 * GDN_THREADS, MOST_RUN_ROWS = 8 };

SHARED Floats4 run_queries[RUN_QUADS], run_keys[RUN_QUADS];
SHARED _Alignas(16) float run_values[MOST_LANE_COLUMNS * GDN_THREADS]; // [rows, the block's columns]
SHARED Words4 run_scalars[MOST_RUN_ROWS];                              // the decay, β, and the state to save

INLINE int run_rows(const Recurrence *r) {
    return RUN_QUADS / (r->lanes * LANE_QUADS);
}

INLINE int block_columns(const Recurrence *r) {
    return GDN_THREADS / r->lanes * r->columns;
}

// A thread's part of a run, on its way there. Rows past `last` repeat it.
typedef struct {
    Floats4 queries[2], keys[2];
    float values[MOST_LANE_COLUMNS];
    Words4 scalars;
} RunPart;

INLINE RunPart load_run_part(const GdnArguments *a, const Recurrence *r, int first, int last) {
    const unsigned thread = (unsigned)thread_index(), quads = (unsigned)r->lanes * LANE_QUADS;
    const unsigned columns = (unsigned)block_columns(r);
    RunPart part = {0};
    UNROLLED (i, 2) {
        const int row = MIN(first + (int)((i * GDN_THREADS + thread) / quads), last);
        part.queries[i] = ((const Floats4 *)unit_vector(a, row, r->key_head))[thread % quads];
        part.keys[i] = ((const Floats4 *)unit_vector(a, row, a->config.key_heads + r->key_head))[thread % quads];
    }
    UNROLLED (i, r->columns) {
        const int row = MIN(first + (int)((i * GDN_THREADS + thread) / columns), last);
        const int column = MIN(block_index(0) * (int)columns + (int)(thread % columns), a->config.value_dim - 1);
        part.values[i] = a->values[(row * a->config.value_heads + r->head) * a->config.value_dim + column];
    }
    const int row = MIN(first + (int)(thread % MOST_RUN_ROWS), last);
    const Words2 gates = ((const Words2 *)a->gates)[row * a->config.value_heads + r->head];
    part.scalars = (Words4){gates[0], gates[1], (uint32_t)a->step->rows[row].save_state};
    return part;
}

INLINE void stage_run(const Recurrence *r, const RunPart *part) {
    const unsigned thread = (unsigned)thread_index();
    block_barrier(); // the last run's readers are done
    UNROLLED (i, 2) {
        run_queries[i * GDN_THREADS + thread] = part->queries[i];
        run_keys[i * GDN_THREADS + thread] = part->keys[i];
    }
    UNROLLED (i, r->columns)
        run_values[i * GDN_THREADS + thread] = part->values[i];
    if (wave_index() == 0)
        run_scalars[thread % MOST_RUN_ROWS] = part->scalars;
    block_barrier();
}

INLINE GdnRow staged_gdn_row(const Recurrence *r, int index) {
    GdnRow inputs = {.decay = float_from_bits(run_scalars[index][0]), .beta = float_from_bits(run_scalars[index][1])};
    UNROLLED (i, r->columns)
        inputs.values[i] =
            run_values[index * block_columns(r) + (unsigned)thread_index() / (unsigned)r->lanes * r->columns + i];
    UNROLLED (quad, LANE_QUADS) {
        inputs.query[quad] = run_queries[index * r->lanes * LANE_QUADS + quad_at(r, quad)];
        inputs.key[quad] = run_keys[index * r->lanes * LANE_QUADS + quad_at(r, quad)];
    }
    return inputs;
}

// It has no query.
INLINE GdnRow load_journal_row(const GdnArguments *a, const Recurrence *r, const float *entry) {
    const int key_dim = a->config.key_dim;
    const float *gates = entry + a->entry.gates + 2 * r->head, *keys = entry + a->entry.keys + r->key_head * key_dim;
    GdnRow inputs = {.decay = gates[0], .beta = gates[1]};
    UNROLLED (i, r->columns)
        inputs.values[i] = (entry + a->entry.values + r->head * a->config.value_dim)[column_at(a, r, i)];
    int own_keys = key_dim - 4 * lane_share(r);
    SETTLE(own_keys); // as in move_state
    UNROLLED (j, GDN_LANE_KEYS)
        if (j / 4 * 4 * r->lanes + j % 4 < own_keys)
            inputs.key[j / 4][j % 4] = keys[quad_at(r, j / 4) * 4 + j % 4];
    return inputs;
}

// AMD can issue two of these instructions together if they share no register, so each column starts at another key of a
// quad. That changes no sum's order: each has one product from every quad.
#define EACH_STATE(r, i, quad, turn) \
    UNROLLED (quad, LANE_QUADS)      \
        UNROLLED (turn, 4)           \
            UNROLLED (i, (r)->columns)

// Each column's dot product with a vector.
INLINE void dot_columns(const Recurrence *r, const Floats4 *vector, float dots[MOST_LANE_COLUMNS]) {
    Floats4 sums[MOST_LANE_COLUMNS] = {0};
    EACH_STATE (r, i, quad, turn) {
        const int k = (turn + i) % 4;
        sums[i][k] = quad ? fused(r->state[i][quad][k], vector[quad][k], sums[i][k]) : r->state[i][0][k] * vector[0][k];
    }
    UNROLLED (i, r->columns)
        dots[i] = sum_over_lanes((sums[i][0] + sums[i][1]) + (sums[i][2] + sums[i][3]), r->lanes);
}

INLINE void advance(Recurrence *r, const GdnRow *row) {
    const float decay = float_from_bits((uint32_t)uniform((int)float_bits(row->decay)));
    float deltas[MOST_LANE_COLUMNS];
    dot_columns(r, row->key, deltas);
    UNROLLED (i, r->columns)
        deltas[i] = fused(-decay, deltas[i], row->values[i]) * row->beta;
    EACH_STATE (r, i, quad, turn) {
        const int k = (turn + i) % 4;
        r->state[i][quad][k] = fused(row->key[quad][k], deltas[i], r->state[i][quad][k] * decay);
    }
}

// One of a column's lanes stores its output: the first for the first column, and so on.
INLINE void store_outputs(const GdnArguments *a, const Recurrence *r, const GdnRow *inputs, int row) {
    float outputs[MOST_LANE_COLUMNS], own = 0;
    dot_columns(r, inputs->query, outputs);
    UNROLLED (i, r->columns)
        own = i == 0 || i == lane_share(r) ? outputs[i] : own;
    const int column = r->first_column + lane_share(r);
    if (lane_share(r) < r->columns && column < a->config.value_dim)
        (a->raw + (size_t)(row * a->config.value_heads + r->head) * (size_t)a->config.value_dim)[(unsigned)column] =
            own;
}

INLINE void move_state(const GdnArguments *a, Recurrence *r, int state_index, bool stores) {
    int own_columns = a->config.value_dim - r->first_column, own_quads = a->key_stride / 4 - lane_share(r);
    SETTLE(own_columns); // or each test below is made once, ahead of the rows, and its mask is kept
    SETTLE(own_quads);
    UNROLLED (i, r->columns) {
        Floats4 *column = (Floats4 *)state_column(a, state_index, r->head, r->first_column + i) + lane_share(r);
        UNROLLED (quad, LANE_QUADS) {
            if (i >= own_columns || quad * r->lanes >= own_quads)
                continue;
            if (stores)
                column[quad * r->lanes] = r->state[i][quad];
            else
                r->state[i][quad] = column[quad * r->lanes];
        }
    }
}

// Saves the state after a row: as a snapshot, as the sequence's own, as both or as neither.
INLINE void save_after(const GdnArguments *a, Recurrence *r, const Span *span, int row, int snapshot) {
    const bool is_last_kept = row == span->first_row + span->row_count - 1 - span->drafts;
    ROLLED for (int pass = snapshot == NO_STATE; pass <= is_last_kept; pass++) {
        const int state_index = pass ? span->write_state : snapshot;
        FORGET_LOADS(); // or what saving needs is kept in registers throughout
        move_state(a, r, state_index, true);
        save_history(a, span, row + 1 - span->first_row, state_index, DIVIDE_UP(a->config.value_dim, block_columns(r)));
    }
}

// Blocks: [runs of columns, value heads, spans].
INLINE void recur(const GdnArguments *a, int lanes, int columns) {
    const Span span = a->step->spans[block_index(2)];
    const int last = span.first_row + span.row_count - 1;
    Floats4 state[MOST_LANE_COLUMNS][LANE_QUADS] = {0};
    Recurrence r = {lanes, columns, block_index(1), key_head_of(&a->config, block_index(1)), .state = state};
    r.first_column = block_index(0) * block_columns(&r) + thread_index() / lanes * columns;
    if (span.read_state != NO_STATE)
        move_state(a, &r, span.read_state, false);
    RunPart next = load_run_part(a, &r, span.first_row, last);
    ROLLED for (int index = 0; index < span.replay; index++) {
        const GdnRow accepted = load_journal_row(a, &r, journal_entry(a, &span, index));
        advance(&r, &accepted);
    }
    ROLLED for (int first = span.first_row; first <= last; first += run_rows(&r)) {
        stage_run(&r, &next);
        if (first + run_rows(&r) <= last)
            next = load_run_part(a, &r, first + run_rows(&r), last);
        ROLLED for (int row = first; row <= MIN(last, first + run_rows(&r) - 1); row++) {
            const GdnRow inputs = staged_gdn_row(&r, row - first);
            advance(&r, &inputs);
            store_outputs(a, &r, &inputs, row);
            save_after(a, &r, &span, row, uniform((int)run_scalars[row - first][2]));
        }
    }
}

#define DEFINE_RECURRENCE(unused, lanes, columns)                            \
    KERNEL(GDN_THREADS) void gdn_recur_##lanes##x##columns(GdnArguments a) { \
        recur(&a, lanes, columns);                                           \
    }
RECURRENCES(DEFINE_RECURRENCE, )

INLINE void run_phase(const GdnArguments *a, const Span *span, int row, int head, int column) {
    const int key_head = key_head_of(&a->config, head), at = row * a->config.value_heads + head;
    const int source = a->offset ? span->write_state : span->read_state, save_state = a->step->rows[row].save_state;
    const float *query = unit_vector(a, row, key_head), *key = unit_vector(a, row, a->config.key_heads + key_head);
    float *state = state_column(a, span->write_state, head, column),
          *value = a->values + at * a->config.value_dim + column;
    float sum = 0;
    for (int i = 0; i < a->key_stride; i++) {
        if (a->phase == PHASE_RECALL)
            state[i] = source == NO_STATE ? 0 : state_column(a, source, head, column)[i] * a->gates[2 * at];
        else if (a->phase == PHASE_UPDATE)
            state[i] = fused(key[i], *value, state[i]);
        else if (save_state != NO_STATE)
            state_column(a, save_state, head, column)[i] = state[i];
        sum = fused(state[i], (a->phase == PHASE_OUTPUT ? query : key)[i], sum);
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
        return unit_vector(a, row, a->config.key_heads + key / key_dim)[key % key_dim];
    return i < entry->gates ? a->values[row * (entry->gates - entry->values) + i - entry->values]
                            : a->gates[row * (entry->floats - entry->gates) + i - entry->gates];
}

INLINE float head_squares(const float *values, int count) {
    float squares = 0;
    ROLLED for (int first = 0; first < count; first += GROUP_COLUMNS)
        squares = add_squares(load_octet(values, first + lane_index() * OCTET, count), squares);
    return sum_over_lanes(squares, WAVE);
}

// The gated norm, prepared for the output projection. Heads are padded to whole octets, and a wave takes a group of
// that. A draft is written to its journal only now, when the old entries have been replayed.
// Blocks: [groups, four to each; rows].
KERNEL(GDN_THREADS) void gdn_finish(GdnArguments a) {
    const int row = block_index(1), group = block_index(0) * (GDN_THREADS / WAVE) + wave_index();
    const int heads = a.config.value_heads, value_dim = a.config.value_dim, padded = ROUND_UP(value_dim, OCTET);
    const int first = group * GROUP_COLUMNS, end = MIN(heads * padded, first + GROUP_COLUMNS);
    if (first >= end)
        return;
    const Span span = a.step->rows[row].span;
    const unsigned column = (unsigned)(first + lane_index() * OCTET), head = column / (unsigned)padded;
    const int entry = (int)column < end ? (int)(column - head * (unsigned)padded) : padded;
    const size_t row_start = (size_t)row * (size_t)(heads * value_dim), at = row_start + head * (unsigned)value_dim;
    Octet loaded[3];
    load_octets(3, (const float *[]){a.norm, a.gate + at, a.raw + at}, (int[]){entry, entry, entry}, value_dim, loaded);
    const Octet gate = loaded[1], norm = loaded[0];
    Octet values = loaded[2];
    float squares = 0;
    if (padded == GROUP_COLUMNS / 2) { // the usual width, whose heads are halves of the wave
        squares = sum_over_lanes(add_squares(values, 0), WAVE / 2);
    } else {
        ROLLED for (int other = first / padded; other * padded < end; other++) {
            const float sum = head_squares(a.raw + row_start + other * value_dim, value_dim);
            squares = other == (int)head ? sum : squares;
        }
    }
    values = values * inverse_rms(squares, value_dim, a.epsilon) * norm;
    UNROLLED (i, OCTET)
        values[i] = entry < padded ? values[i] * silu(gate[i]) : 0;
    if (!a.next.is_only_use)
        store_octet(a.output + at, entry, value_dim, values);
    if (a.next.input)
        emit_forms(&a.next.out, row, group, values);

    const int waves = DIVIDE_UP(heads * padded, GROUP_COLUMNS), draft = draft_index(&span, row);
    UNROLL_BY(4)
    for (int i = group * WAVE + lane_index(); draft >= 0 && i < a.entry.floats; i += waves * WAVE)
        journal_entry(&a, &span, draft)[i] = journal_value(&a, row, i);
}
