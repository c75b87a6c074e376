// The attention op. A query's keys are cut into segments by position alone, each summed afresh and merged in order, so
// the result is the same whether one task walks all of them or, to share out a long context, each has its own task.
// Segments and pages outside a query's window are never visited.
#include <math.h>
#include <string.h>

#include "device/cpu/ops.h"

enum {
    BLOCK_QUERIES = 48, // share one pass over K and V
    PREFETCH_ROWS = 8,
    SPLIT_ROWS = 4,  // rows whose segments the shared scratch can hold apart, at the full context
    SPLIT_BELOW = 4, // blocks a thread; with more, there is work enough without splitting
};

typedef struct {
    alignas(64) float queries[BLOCK_QUERIES * MAX_HEAD_DIM];
    float scores[BLOCK_QUERIES * SEGMENT_KEYS];
    float part_sums[BLOCK_QUERIES * MAX_HEAD_DIM], total_sums[BLOCK_QUERIES * MAX_HEAD_DIM];
    Softmax parts[BLOCK_QUERIES], totals[BLOCK_QUERIES];
} Scratch;

typedef struct {
    const Cpu *cpu;
    const AttentionOp *op;
    const AttentionConfig *config;
    float scale;                         // of the scores
    int group;                           // query heads for each KV head
    int width;                           // head_dim, padded
    size_t head_bytes;                   // of one KV head in a page
    int first_block[MAX_STEP_SPANS + 1]; // of each span, for one KV head
    int blocks;

    // When splitting: every query's result for each segment that its block sees, as [kv_heads, segments, rows × group].
    int segments;
    float *split_sums;
    Softmax *split_parts;
} Job;

// Consecutive queries of one span that share a KV head.
typedef struct {
    const Span *span;
    int kv_head;
    int first, count;        // query q of the step is head q % group of its row q / group
    int rows[BLOCK_QUERIES]; // of the step, for each query
    int heads[BLOCK_QUERIES];
    int first_keys[BLOCK_QUERIES], end_keys[BLOCK_QUERIES]; // the positions that each query sees
    int first_segment, end_segment;                         // that any query sees
} Block;

// `entries` is the padded width of all of a row's heads.
static size_t split_bytes(int rows, int segments, int heads, int entries) {
    return (size_t)rows * segments * (sizeof(float) * entries + sizeof(Softmax) * heads);
}

ScratchBytes cpu_attention_scratch(const DeviceLimits *limits) {
    const int segments = DIVIDE_UP(limits->context, SEGMENT_KEYS);
    return (ScratchBytes){split_bytes(SPLIT_ROWS, segments, limits->heads, limits->head_entries), sizeof(Scratch)};
}

static uint8_t *page_of(const Job *job, const Span *span, int position, int kv_head) {
    const int table = job->op->windowed ? span->first_window_page : span->first_page;
    const size_t page = (size_t)job->cpu->step->pages[table + position / PAGE_TOKENS];
    return (uint8_t *)job->op->pages + (page * job->config->kv_heads + kv_head) * job->head_bytes;
}

static const float *rotation_of(const Job *job, int row) {
    return row_of(job->op->rotations, row, rotation_floats(job->op->rope));
}

// A task's heads lie a whole row apart, which is too far for the hardware's prefetcher to follow.
static void prefetch_head(const Job *job, const float *head) {
    for (int i = 0; i < job->config->head_dim; i += CACHE_LINE_BYTES / sizeof *head)
        __builtin_prefetch(head + i);
}

// Normalises, scales and rotates one head of Q or K.
static void place_head(const Job *job, const float *head, const DeviceBuffer *norm, float scale, int row, float *out) {
    const CpuKernels *kernels = &job->cpu->kernels;
    const int head_dim = job->config->head_dim;
    if (norm)
        kernels->normalize(head, floats_of(norm), head_dim, 1.0f / (float)head_dim, job->op->epsilon, scale, out);
    else
        kernels->sigmoid_gate(head, scale, NULL, head_dim, out);
    if (job->op->rope)
        kernels->rotate(out, rotation_of(job, row), job->op->rope->rotary_dim / 2);
}

// `place` is the token's, in its page.
static void store_key(const Job *job, const float *key, int place, uint8_t *tiles) {
    const int head_dim = job->config->head_dim;
    if (job->config->key_type == KV_F16) {
        uint16_t halves[MAX_HEAD_DIM];
        job->cpu->kernels.narrow_to_f16(key, head_dim, halves);
        for (int i = 0; i < head_dim; i++)
            ((uint16_t *)tiles)[i * PAGE_TOKENS + place] = halves[i];
        return;
    }
    for (int entry = 0; entry < head_dim; entry += HEAD_ALIGNMENT) {
        uint8_t *tile = tiles + kv_tile_offset(KV_Q8_0, entry);
        int8_t codes[HEAD_ALIGNMENT];
        ((uint16_t *)tile)[place] =
            job->cpu->kernels.narrow_to_q8_0(key + entry, MIN(HEAD_ALIGNMENT, head_dim - entry), codes);
        for (int i = 0; i < HEAD_ALIGNMENT; i++)
            tile[KV_SCALES_BYTES + i * PAGE_TOKENS + place] = (uint8_t)codes[i];
    }
}

static void store_value(const Job *job, const float *value, int place, uint8_t *tiles) {
    const CpuKernels *kernels = &job->cpu->kernels;
    const KvType type = job->config->value_type;
    for (int entry = 0; entry < job->config->head_dim; entry += HEAD_ALIGNMENT) {
        uint8_t *tile = tiles + kv_tile_offset(type, entry);
        const int count = MIN(HEAD_ALIGNMENT, job->config->head_dim - entry);
        if (type == KV_F16)
            kernels->narrow_to_f16(value + entry, count, (uint16_t *)tile + place * HEAD_ALIGNMENT);
        else
            ((uint16_t *)tile)[place] = kernels->narrow_to_q8_0(
                value + entry, count, (int8_t *)tile + KV_SCALES_BYTES + place * HEAD_ALIGNMENT);
    }
}

// A task takes one KV head over a page's worth of rows, since neighbouring keys share cache lines.
static void store_keys_and_values(void *context, int index, int thread) {
    (void)thread;
    const Job *job = context;
    const Step *step = job->cpu->step;
    const int kv_heads = job->config->kv_heads, head_dim = job->config->head_dim;
    const int kv_head = index % kv_heads, first_row = index / kv_heads * PAGE_TOKENS;
    for (int row = first_row; row < MIN(first_row + PAGE_TOKENS, step->row_count); row++) {
        const int position = step->rows[row].position, place = position % PAGE_TOKENS;
        const Span *span = &step->spans[step->rows[row].span];
        if (position < span->first_new_position && !job->op->windowed)
            continue;
        const size_t at = ((size_t)row * kv_heads + kv_head) * head_dim;
        uint8_t *page = page_of(job, span, position, kv_head);
        prefetch_head(job, floats_of(job->op->key) + at + PREFETCH_ROWS * kv_heads * head_dim);
        prefetch_head(job, floats_of(job->op->value) + at + PREFETCH_ROWS * kv_heads * head_dim);
        float key[MAX_HEAD_DIM];
        place_head(job, floats_of(job->op->key) + at, job->op->key_norm, 1, row, key);
        store_key(job, key, place, page);
        store_value(job, floats_of(job->op->value) + at, place,
                    page + kv_tile_offset(job->config->key_type, job->width));
    }
}

static void find_block(const Job *job, int index, Block *block) {
    const Visibility visibility = job->op->visibility;
    const int own = index % job->blocks;
    int span_index = 0;
    while (own >= job->first_block[span_index + 1])
        span_index++;
    const Span *span = block->span = &job->cpu->step->spans[span_index];
    const int skipped = (own - job->first_block[span_index]) * BLOCK_QUERIES;
    block->kv_head = index / job->blocks;
    block->first = span->first_row * job->group + skipped;
    block->count = MIN(BLOCK_QUERIES, span->row_count * job->group - skipped);
    ASSUME(block->count > 0);
    for (int i = 0; i < block->count; i++) {
        block->rows[i] = (block->first + i) / job->group;
        block->heads[i] = block->kv_head * job->group + (block->first + i) % job->group;
        const int position = job->cpu->step->rows[block->rows[i]].position;
        block->first_keys[i] = visible_first(visibility, position);
        block->end_keys[i] = visible_end(visibility, span, position);
    }
    block->first_segment = block->first_keys[0] / SEGMENT_KEYS;
    block->end_segment = DIVIDE_UP(block->end_keys[block->count - 1], SEGMENT_KEYS);
}

// Where the block's i'th query is among the heads of all of the step's rows.
static size_t head_index(const Job *job, const Block *block, int i) {
    return (size_t)block->rows[i] * job->config->heads + block->heads[i];
}

static const float *query_of(const Job *job, const Block *block, int i) {
    return floats_of(job->op->query) + head_index(job, block, i) * job->config->head_dim * (job->config->gated ? 2 : 1);
}

static void place_queries(const Job *job, const Block *block, Scratch *scratch) {
    const RopeTable *rope = job->op->rope;
    for (int i = 0; i < block->count; i++) {
        if (i + PREFETCH_ROWS < block->count)
            prefetch_head(job, query_of(job, block, i + PREFETCH_ROWS));
        prefetch_head(job, floats_of(job->op->output) + head_index(job, block, i) * job->config->head_dim);
        const float by_position = rope ? rotation_of(job, block->rows[i])[rope->rotary_dim] : 1;
        place_head(job, query_of(job, block, i), job->op->query_norm, job->scale * by_position, block->rows[i],
                   scratch->queries + i * job->width);
    }
}

static bool sees_segment(const Block *block, int i, int segment) {
    return block->first_keys[i] < (segment + 1) * SEGMENT_KEYS && block->end_keys[i] > segment * SEGMENT_KEYS;
}

// Fills `sums` and `parts` for those of the block's queries that see the segment, which are consecutive.
static void attend_segment(const Job *job, const Block *block, int segment_index, Scratch *scratch, float *sums,
                           Softmax *parts) {
    const int first_key = segment_index * SEGMENT_KEYS;
    int firsts[BLOCK_QUERIES], ends[BLOCK_QUERIES], skipped = 0, count = 0;
    while (!sees_segment(block, skipped, segment_index))
        skipped++;
    for (int i = skipped; i < block->count && sees_segment(block, i, segment_index); i++, count++) {
        firsts[count] = MAX(0, block->first_keys[i] - first_key);
        ends[count] = MIN(SEGMENT_KEYS, block->end_keys[i] - first_key);
    }
    ASSUME(count > 0);
    Segment segment = {
        .queries = scratch->queries + skipped * job->width,
        .firsts = firsts,
        .ends = ends,
        .count = count,
        .head_dim = job->config->head_dim,
        .key_type = job->config->key_type,
        .value_type = job->config->value_type,
        .scores = scratch->scores,
        .sums = sums + skipped * job->width,
        .softmax = parts + skipped,
    };
    for (int page = firsts[0] / PAGE_TOKENS; page * PAGE_TOKENS < ends[count - 1]; page++)
        segment.pages[page] = page_of(job, block->span, first_key + page * PAGE_TOKENS, block->kv_head);
    const int last_key = block->end_keys[block->count - 1] - 1;
    segment.next_page = page_of(job, block->span, MIN(first_key + SEGMENT_KEYS, last_key), block->kv_head);
    job->cpu->kernels.attend(&segment);
}

static void merge_segment(const Job *job, const Block *block, int segment, Scratch *scratch, const float *sums,
                          const Softmax *parts) {
    for (int i = 0; i < block->count; i++) {
        float *total_sums = scratch->total_sums + i * job->width;
        if (segment == block->first_keys[i] / SEGMENT_KEYS) {
            scratch->totals[i] = parts[i];
            memcpy(total_sums, sums + i * job->width, sizeof *sums * job->width);
        } else if (sees_segment(block, i, segment)) {
            job->cpu->kernels.merge(&scratch->totals[i], total_sums, parts[i], sums + i * job->width, job->width);
        }
    }
}

static void write_outputs(const Job *job, const Block *block, const Scratch *scratch) {
    const int head_dim = job->config->head_dim;
    for (int i = 0; i < block->count; i++)
        job->cpu->kernels.sigmoid_gate(scratch->total_sums + i * job->width, 1 / scratch->totals[i].weight,
                                       job->config->gated ? query_of(job, block, i) + head_dim : NULL, head_dim,
                                       floats_of(job->op->output) + head_index(job, block, i) * head_dim);
}

static void attend_block(void *context, int index, int thread) {
    const Job *job = context;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    Block block;
    find_block(job, index, &block);
    place_queries(job, &block, scratch);
    for (int segment = block.first_segment; segment < block.end_segment; segment++) {
        attend_segment(job, &block, segment, scratch, scratch->part_sums, scratch->parts);
        merge_segment(job, &block, segment, scratch, scratch->part_sums, scratch->parts);
    }
    write_outputs(job, &block, scratch);
}

// Where the block's results for a segment go when splitting.
static size_t split_index(const Job *job, const Block *block, int segment) {
    const size_t part = (size_t)block->kv_head * job->segments + segment - block->first_segment;
    return part * job->cpu->step->row_count * job->group + block->first;
}

static void attend_split_segment(void *context, int index, int thread) {
    const Job *job = context;
    Block block;
    find_block(job, index / job->segments, &block);
    const int segment = block.first_segment + index % job->segments;
    if (segment >= block.end_segment)
        return;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    const size_t at = split_index(job, &block, segment);
    place_queries(job, &block, scratch);
    attend_segment(job, &block, segment, scratch, job->split_sums + at * job->width, job->split_parts + at);
}

static void merge_split_block(void *context, int index, int thread) {
    const Job *job = context;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    Block block;
    find_block(job, index, &block);
    for (int segment = block.first_segment; segment < block.end_segment; segment++) {
        const size_t at = split_index(job, &block, segment);
        merge_segment(job, &block, segment, scratch, job->split_sums + at * job->width, job->split_parts + at);
    }
    write_outputs(job, &block, scratch);
}

void cpu_attention(Device *device, const Op *op) {
    const Cpu *cpu = (Cpu *)device;
    const Step *step = cpu->step;
    const AttentionOp *attention = &op->attention;
    const AttentionConfig *config = &attention->config;
    Job job = {
        .cpu = cpu,
        .op = attention,
        .config = config,
        .scale = attention->scale != 0 ? attention->scale : 1 / sqrtf((float)config->head_dim),
        .group = config->heads / config->kv_heads,
        .width = ROUND_UP(config->head_dim, HEAD_ALIGNMENT),
        .head_bytes = attention_page_bytes(config) / config->kv_heads,
    };
    for (int i = 0; i < step->span_count; i++) {
        const Span *span = &step->spans[i];
        job.blocks += DIVIDE_UP(span->row_count * job.group, BLOCK_QUERIES);
        job.first_block[i + 1] = job.blocks;
        job.segments = MAX(job.segments, span_segments(attention->visibility, span));
    }
    pool_run(cpu->pool, DIVIDE_UP(step->row_count, PAGE_TOKENS) * config->kv_heads, store_keys_and_values, &job);
    if (!attention->query)
        return;

    const int blocks = job.blocks * config->kv_heads, entries = config->heads * job.width;
    if (cpu->threads > 1 && job.segments > 1 && blocks < SPLIT_BELOW * cpu->threads &&
        split_bytes(step->row_count, job.segments, config->heads, entries) <= cpu->shared_scratch_bytes) {
        job.split_sums = (float *)cpu->shared_scratch;
        job.split_parts = (Softmax *)(job.split_sums + (size_t)step->row_count * job.segments * entries);
        pool_run(cpu->pool, blocks * job.segments, attend_split_segment, &job);
        pool_run(cpu->pool, blocks, merge_split_block, &job);
    } else {
        pool_run(cpu->pool, blocks, attend_block, &job);
    }
}
