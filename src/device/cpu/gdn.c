// The Gated DeltaNet op. A task takes one span through one key head and the value heads that read it. Those share
// nothing with other heads, so convolution, recurrence and norm run with no barrier between them.
//
// A recurrent state is the matrices as [value_heads, tiles, key_dim, STATE_COLUMNS], then the convolution's last
// inputs, oldest first, as [conv_taps - 1, channels].
#include <math.h>
#include <string.h>

#include "device/cpu/ops.h"

enum { VARIANT_FUSED, VARIANT_OP_BY_OP };
enum { CHUNK_ROWS = 32 };
_Static_assert((int)MAX_DRAFTS <= (int)CHUNK_ROWS, "a span's drafts are one chunk");
static const float L2_NORM_EPSILON = 1e-6f;

typedef struct {
    alignas(64) float queries[CHUNK_ROWS * MAX_HEAD_DIM];
    float keys[CHUNK_ROWS * MAX_HEAD_DIM], values[CHUNK_ROWS * MAX_HEAD_DIM];
    float state[MAX_HEAD_DIM * STATE_COLUMNS]; // a copy of one tile, for drafts
    float decays[CHUNK_ROWS], betas[CHUNK_ROWS];
} Scratch;

typedef struct {
    const Cpu *cpu;
    const GdnOp *op;
    const GdnConfig *config;
    int channels;
    int group;          // value heads for each key head
    int value_width;    // value_dim, padded
    size_t head_floats; // of state
    GdnJournalEntry entry;
    void (*delta_rule)(const DeltaRule *rule);
} Job;

// One task's work on some consecutive rows.
typedef struct {
    const Job *job;
    Scratch *scratch;
    int state;
    int first_row, rows;
    float *journal; // NULL unless the rows are drafts
} Chunk;

ScratchBytes cpu_gdn_scratch(void) {
    return (ScratchBytes){0, sizeof(Scratch)};
}

static float *state_at(const Job *job, int state, size_t offset) {
    return floats_of(job->op->states) + state * (gdn_state_bytes(job->config) / sizeof(float)) + offset;
}

static size_t matrix_offset(const Job *job, int value_head) {
    return value_head * job->head_floats;
}

static size_t history_offset(const Job *job, int age, int channel) {
    return matrix_offset(job, job->config->value_heads) + (size_t)age * job->channels + channel;
}

static int value_head_of(const Job *job, int key_head, int i) {
    return job->config->tiled_heads ? i * job->config->key_heads + key_head : key_head * job->group + i;
}

static int query_channel(const GdnConfig *config, int key_head) {
    return key_head * config->key_dim;
}

static int key_channel(const GdnConfig *config, int key_head) {
    return (config->key_heads + key_head) * config->key_dim;
}

static int value_channel(const GdnConfig *config, int value_head) {
    return 2 * config->key_heads * config->key_dim + value_head * config->value_dim;
}

static void copy_floats(const Job *job, int from, int to, size_t offset, size_t count) {
    if (from == NO_STATE)
        memset(state_at(job, to, offset), 0, sizeof(float) * count);
    else
        memcpy(state_at(job, to, offset), state_at(job, from, offset), sizeof(float) * count);
}

static void copy_history(const Job *job, int from, int to, int channel, int count) {
    for (int age = 0; age < job->config->conv_taps - 1; age++)
        copy_floats(job, from, to, history_offset(job, age, channel), (size_t)count);
}

// Copies the part of a state that belongs to one key head.
static void copy_state(const Job *job, int from, int to, int key_head) {
    const GdnConfig *config = job->config;
    if (from == to)
        return;
    copy_history(job, from, to, query_channel(config, key_head), config->key_dim);
    copy_history(job, from, to, key_channel(config, key_head), config->key_dim);
    for (int i = 0; i < job->group; i++) {
        const int head = value_head_of(job, key_head, i);
        copy_history(job, from, to, value_channel(config, head), config->value_dim);
        copy_floats(job, from, to, matrix_offset(job, head), job->head_floats);
    }
}

static void copy_rows(const float *from, int from_stride, float *to, int to_stride, int rows, int count) {
    for (int row = 0; row < rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, sizeof *to * count);
}

// Notes `count` floats of each row, if the rows are drafts.
static void write_journal(const Chunk *chunk, const float *values, int stride, int offset, int count) {
    if (chunk->journal)
        copy_rows(values, stride, chunk->journal + offset, chunk->job->entry.floats, chunk->rows, count);
}

// Moves `count` channels of the state's history past the chunk's rows, whose inputs are `stride` apart.
static void advance_history(const Chunk *chunk, const float *inputs, int stride, int channel, int count) {
    const Job *job = chunk->job;
    const int past = job->config->conv_taps - 1;
    for (int age = 0, source = chunk->rows; age < past; age++, source++)
        memcpy(state_at(job, chunk->state, history_offset(job, age, channel)),
               source < past ? state_at(job, chunk->state, history_offset(job, source, channel))
                             : inputs + (source - past) * stride + channel,
               sizeof(float) * count);
}

// A task's part of a row is too short for the hardware's prefetcher, so each row asks for its like in the next chunk.
static void prefetch_for_next_chunk(const Chunk *chunk, const float *values, int row_floats, int count) {
    for (int i = 0; chunk->rows == CHUNK_ROWS && i < count; i += CACHE_LINE_BYTES / sizeof *values)
        __builtin_prefetch(values + CHUNK_ROWS * row_floats + i, 0, TO_SECOND_LEVEL);
}

static void convolve_channels(const Chunk *chunk, int channel, int count, float *out, int out_stride) {
    const Job *job = chunk->job;
    const int past = job->config->conv_taps - 1;
    const float *qkv = floats_of(job->op->qkv) + (size_t)chunk->first_row * job->channels;
    const float *inputs[MAX_CONV_TAPS + CHUNK_ROWS];
    for (int age = 0; age < past; age++)
        inputs[age] = state_at(job, chunk->state, history_offset(job, age, channel));
    for (int row = 0; row < chunk->rows; row++)
        inputs[past + row] = qkv + row * job->channels + channel;
    for (int row = 0; row < chunk->rows; row++) {
        prefetch_for_next_chunk(chunk, inputs[past + row], job->channels, count);
        job->cpu->kernels.convolve(inputs + row, floats_of(job->op->conv) + channel, (size_t)job->channels, past + 1,
                                   count, out + row * out_stride);
    }
    write_journal(chunk, qkv + channel, job->channels, channel, count);
    if (!chunk->journal)
        advance_history(chunk, qkv, job->channels, channel, count);
}

static void prepare_unit_vectors(const Chunk *chunk, int channel, float scale, float *out) {
    const int key_dim = chunk->job->config->key_dim;
    convolve_channels(chunk, channel, key_dim, out, key_dim);
    for (int row = 0; row < chunk->rows; row++)
        chunk->job->cpu->kernels.normalize(out + row * key_dim, NULL, key_dim, 1, L2_NORM_EPSILON, scale,
                                           out + row * key_dim);
}

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

// Adds Sᵀ × vector to `out`.
static void read_state(const DeltaRule *rule, const float *vector, float *restrict out) {
    for (int i = 0; i < rule->key_dim; i++)
        for (int j = 0; j < STATE_COLUMNS; j++)
            out[j] += rule->state[i * STATE_COLUMNS + j] * vector[i];
}

// What the fused kernel is compared with: a pass over the state for each operation.
static void delta_rule_op_by_op(const DeltaRule *rule) {
    for (int row = 0; row < rule->rows; row++) {
        const float *key = rule->keys + row * rule->key_dim, decay = rule->decays[row];
        float *value = rule->values + row * rule->value_stride;
        float recalled[STATE_COLUMNS] = {0}, delta[STATE_COLUMNS], output[STATE_COLUMNS] = {0};
        for (int i = 0; i < rule->key_dim; i++)
            for (int j = 0; j < STATE_COLUMNS; j++)
                rule->state[i * STATE_COLUMNS + j] *= decay;
        read_state(rule, key, recalled);
        for (int j = 0; j < STATE_COLUMNS; j++)
            delta[j] = rule->betas[row] * (value[j] - recalled[j]);
        for (int i = 0; i < rule->key_dim; i++) {
            const float entry = key[i];
            for (int j = 0; j < STATE_COLUMNS; j++)
                rule->state[i * STATE_COLUMNS + j] += entry * delta[j];
        }
        read_state(rule, rule->queries + row * rule->key_dim, output);
        memcpy(value, output, sizeof output);
    }
}

// Takes a head's state through the rows that the scratch holds. Their values become their outputs.
static void recur(const Chunk *chunk, int head, const float *queries) {
    const Job *job = chunk->job;
    const int key_dim = job->config->key_dim, value_dim = job->config->value_dim;
    Scratch *scratch = chunk->scratch;
    for (int row = 0; row < chunk->rows; row++)
        memset(scratch->values + row * job->value_width + value_dim, 0, sizeof(float) * (job->value_width - value_dim));
    for (int column = 0; column < value_dim; column += STATE_COLUMNS) {
        float *state = state_at(job, chunk->state, matrix_offset(job, head) + column * key_dim);
        const float *next_state = state + key_dim * STATE_COLUMNS;
        if (chunk->journal)
            state = memcpy(scratch->state, state, sizeof *state * key_dim * STATE_COLUMNS);
        job->delta_rule(&(DeltaRule){state, key_dim, chunk->rows, queries, scratch->keys, scratch->decays,
                                     scratch->betas, scratch->values + column, job->value_width, next_state});
    }
}

static void run_value_head(const Chunk *chunk, int head) {
    const Job *job = chunk->job;
    const GdnOp *op = job->op;
    const CpuKernels *kernels = &job->cpu->kernels;
    const int heads = job->config->value_heads, value_dim = job->config->value_dim;
    Scratch *scratch = chunk->scratch;

    convolve_channels(chunk, value_channel(job->config, head), value_dim, scratch->values, job->value_width);
    for (int row = 0; row < chunk->rows; row++) {
        const size_t at = (size_t)(chunk->first_row + row) * heads + head;
        const float interval = softplus(floats_of(op->alpha)[at] + floats_of(op->dt_bias)[head]);
        scratch->decays[row] = expf(floats_of(op->decay_rate)[head] * interval);
        scratch->betas[row] = 1 / (1 + expf(-floats_of(op->beta)[at]));
    }
    write_journal(chunk, scratch->values, job->value_width, job->entry.values + head * value_dim, value_dim);
    write_journal(chunk, scratch->decays, 1, job->entry.gates + 2 * head, 1);
    write_journal(chunk, scratch->betas, 1, job->entry.gates + 2 * head + 1, 1);
    recur(chunk, head, scratch->queries);
    for (int row = 0; row < chunk->rows; row++) {
        const size_t at = ((size_t)(chunk->first_row + row) * heads + head) * value_dim;
        float *out = scratch->values + row * job->value_width;
        prefetch_for_next_chunk(chunk, floats_of(op->gate) + at, heads * value_dim, value_dim);
        prefetch_for_next_chunk(chunk, floats_of(op->output) + at, heads * value_dim, value_dim);
        kernels->normalize(out, floats_of(op->norm), value_dim, 1.0f / (float)value_dim, op->epsilon, 1, out);
        kernels->silu_gate(out, floats_of(op->gate) + at, value_dim, floats_of(op->output) + at);
    }
}

// Replaying does the same arithmetic as when the rows ran, so the state ends with the same bits as if they had never
// been drafts.
static void replay(const Chunk *chunk, const float *journal, int key_head) {
    const Job *job = chunk->job;
    const GdnConfig *config = job->config;
    const int stride = job->entry.floats, key_dim = config->key_dim, value_dim = config->value_dim;
    Scratch *scratch = chunk->scratch;
    advance_history(chunk, journal, stride, query_channel(config, key_head), key_dim);
    advance_history(chunk, journal, stride, key_channel(config, key_head), key_dim);
    copy_rows(journal + job->entry.keys + key_head * key_dim, stride, scratch->keys, key_dim, chunk->rows, key_dim);
    for (int i = 0; i < job->group; i++) {
        const int head = value_head_of(job, key_head, i);
        advance_history(chunk, journal, stride, value_channel(config, head), value_dim);
        copy_rows(journal + job->entry.values + head * value_dim, stride, scratch->values, job->value_width,
                  chunk->rows, value_dim);
        copy_rows(journal + job->entry.gates + 2 * head, stride, scratch->decays, 1, chunk->rows, 1);
        copy_rows(journal + job->entry.gates + 2 * head + 1, stride, scratch->betas, 1, chunk->rows, 1);
        recur(chunk, head, scratch->keys);
    }
}

static void run_chunk(const Chunk *chunk, int key_head) {
    const Job *job = chunk->job;
    const GdnConfig *config = job->config;
    prepare_unit_vectors(chunk, query_channel(config, key_head), 1 / sqrtf((float)config->key_dim),
                         chunk->scratch->queries);
    prepare_unit_vectors(chunk, key_channel(config, key_head), 1, chunk->scratch->keys);
    write_journal(chunk, chunk->scratch->keys, config->key_dim, job->entry.keys + key_head * config->key_dim,
                  config->key_dim);
    for (int i = 0; i < job->group; i++)
        run_value_head(chunk, value_head_of(job, key_head, i));
}

// A chunk ends at a row whose state is to be saved.
static int chunk_rows(const Row *rows, int remaining) {
    int count = 1;
    while (count < MIN(remaining, CHUNK_ROWS) && rows[count - 1].save_state == NO_STATE)
        count++;
    return count;
}

static void run_key_head(void *context, int index, int thread) {
    const Job *job = context;
    const Step *step = job->cpu->step;
    const Span *span = &step->spans[index % step->span_count];
    const int key_head = index / step->span_count, end = span->first_row + span->row_count - span->drafts;
    float *journal = journal_of(job->op->journals, span, job->entry.floats);
    Chunk chunk = {job, thread_scratch(job->cpu, thread), span->write_state, span->first_row, span->replay, NULL};

    copy_state(job, span->read_state, span->write_state, key_head);
    if (span->replay)
        replay(&chunk, journal, key_head);
    for (; chunk.first_row < end; chunk.first_row += chunk.rows) {
        chunk.rows = chunk_rows(step->rows + chunk.first_row, end - chunk.first_row);
        run_chunk(&chunk, key_head);
        const int save_state = step->rows[chunk.first_row + chunk.rows - 1].save_state;
        if (save_state != NO_STATE)
            copy_state(job, span->write_state, save_state, key_head);
    }
    chunk.rows = span->drafts;
    chunk.journal = journal;
    if (span->drafts)
        run_chunk(&chunk, key_head);
}

bool cpu_prepare_gdn(Device *device, Op *op, Error *err) {
    (void)err;
    op->variant = device_wants_plain(device, OP_GDN) ? VARIANT_OP_BY_OP : VARIANT_FUSED;
    return true;
}

void cpu_gdn(Device *device, const Op *op) {
    const Cpu *cpu = (Cpu *)device;
    const GdnConfig *config = &op->gdn.config;
    const int value_width = ROUND_UP(config->value_dim, STATE_COLUMNS);
    Job job = {
        .cpu = cpu,
        .op = &op->gdn,
        .config = config,
        .channels = gdn_channels(config),
        .group = config->value_heads / config->key_heads,
        .value_width = value_width,
        .head_floats = (size_t)config->key_dim * value_width,
        .entry = gdn_journal_entry(config),
        .delta_rule = op->variant == VARIANT_OP_BY_OP ? delta_rule_op_by_op : cpu->kernels.delta_rule,
    };
    pool_run(cpu->pool, config->key_heads * cpu->step->span_count, run_key_head, &job);
}
