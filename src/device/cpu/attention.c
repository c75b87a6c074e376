// The attention op. A query's keys are cut into segments by position alone, each summed afresh and merged in order, so
// the result is the same whether one task walks all of them or, to share out a long context, each has its own task.
#include <math.h>
#include <string.h>

#include "device/cpu/ops.h"

enum {
    BLOCK_QUERIES = 48, // share one pass over K and V
    SPLIT_ROWS = 4,     // rows whose segments the shared scratch can hold apart, at the full context
    SPLIT_BELOW = 4,    // blocks a thread; with more, there is work enough without splitting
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
    int group;                           // query heads for each KV head
    int width;                           // head_dim, padded
    size_t head_bytes;                   // of one KV head in a page
    int first_block[MAX_STEP_SPANS + 1]; // of each span, for one KV head
    int blocks;

    // When splitting: every query's result for every segment, as [kv_heads, segments, rows × group].
    int segments;
    float *split_sums;
    Softmax *split_parts;
} Job;

// Consecutive queries of one span that share a KV head. Query q is head q % group of the step's row q / group.
typedef struct {
    const Span *span;
    int kv_head;
    int first, count;
} Block;

static size_t split_bytes(size_t queries, int segments, int width) {
    return queries * segments * (sizeof(float) * width + sizeof(Softmax));
}

ScratchBytes cpu_attention_scratch(const DeviceLimits *limits) {
    return (ScratchBytes){split_bytes((size_t)SPLIT_ROWS * limits->heads, DIVIDE_UP(limits->context, SEGMENT_KEYS),
                                      ROUND_UP(limits->head_dim, HEAD_ALIGNMENT)),
                          sizeof(Scratch)};
}

static uint8_t *page_of(const Job *job, const Span *span, int position, int kv_head) {
    const size_t page = (size_t)job->cpu->step->pages[span->first_page + position / PAGE_TOKENS];
    return (uint8_t *)job->op->pages + (page * job->config->kv_heads + kv_head) * job->head_bytes;
}

// Normalises, scales and rotates one head of Q or K.
static void place_head(const Job *job, const float *head, const DeviceBuffer *norm, float scale, int row, float *out) {
    const CpuKernels *kernels = &job->cpu->kernels;
    const int head_dim = job->config->head_dim, rotary_dim = job->config->rotary_dim;
    if (norm)
        kernels->normalize(head, floats_of(norm), head_dim, 1.0f / (float)head_dim, job->op->epsilon, scale, out);
    else
        kernels->sigmoid_gate(head, scale, NULL, head_dim, out);
    kernels->rotate(out, floats_of(job->op->rotations) + (size_t)row * rotary_dim, rotary_dim / 2);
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
        if (position < span->first_new_position)
            continue;
        const size_t at = ((size_t)row * kv_heads + kv_head) * head_dim;
        uint8_t *page = page_of(job, span, position, kv_head);
        float key[MAX_HEAD_DIM];
        place_head(job, floats_of(job->op->key) + at, job->op->key_norm, 1, row, key);
        store_key(job, key, place, page);
        store_value(job, floats_of(job->op->value) + at, place,
                    page + kv_tile_offset(job->config->key_type, job->width));
    }
}

static Block block_at(const Job *job, int index) {
    const int block = index % job->blocks;
    int span_index = 0;
    while (block >= job->first_block[span_index + 1])
        span_index++;
    const Span *span = &job->cpu->step->spans[span_index];
    const int skipped = (block - job->first_block[span_index]) * BLOCK_QUERIES;
    return (Block){span, index / job->blocks, span->first_row * job->group + skipped,
                   MIN(BLOCK_QUERIES, span->row_count * job->group - skipped)};
}

// Of the block's i'th query, counting heads through all of the step's rows.
static size_t head_index(const Job *job, const Block *block, int i) {
    const int query = block->first + i;
    return (size_t)(query / job->group) * job->config->heads + block->kv_head * job->group + query % job->group;
}

static const float *query_of(const Job *job, const Block *block, int i) {
    return floats_of(job->op->query) + head_index(job, block, i) * job->config->head_dim * (job->config->gated ? 2 : 1);
}

static int position_of(const Job *job, const Block *block, int i) {
    return job->cpu->step->rows[(block->first + i) / job->group].position;
}

static int keys_seen(const Job *job, const Block *block, int i) {
    return visible_end(job->op->visibility, block->span, position_of(job, block, i));
}

static int first_segment(const Job *job, const Block *block) {
    return visible_first(job->op->visibility, position_of(job, block, 0)) / SEGMENT_KEYS;
}

static int segments_seen(const Job *job, const Block *block, int i) {
    return DIVIDE_UP(keys_seen(job, block, i), SEGMENT_KEYS);
}

static void place_queries(const Job *job, const Block *block, Scratch *scratch) {
    const float scale = 1 / sqrtf((float)job->config->head_dim);
    for (int i = 0; i < block->count; i++)
        place_head(job, query_of(job, block, i), job->op->query_norm, scale, (block->first + i) / job->group,
                   scratch->queries + i * job->width);
}

// Fills `sums` and `parts` for those of the block's queries that reach the segment.
static void attend_segment(const Job *job, const Block *block, int segment_index, Scratch *scratch, float *sums,
                           Softmax *parts) {
    const int first_key = segment_index * SEGMENT_KEYS;
    int visible[BLOCK_QUERIES], hidden[BLOCK_QUERIES], skipped = 0;
    for (int i = 0; i < block->count; i++) {
        visible[i] = MIN(SEGMENT_KEYS, keys_seen(job, block, i) - first_key);
        hidden[i] = MIN(visible[i], visible_first(job->op->visibility, position_of(job, block, i)) - first_key);
        skipped += visible[i] <= 0;
    }
    Segment segment = {
        .queries = scratch->queries + skipped * job->width,
        .visible = visible + skipped,
        .hidden = hidden + skipped,
        .count = block->count - skipped,
        .head_dim = job->config->head_dim,
        .key_type = job->config->key_type,
        .value_type = job->config->value_type,
        .scores = scratch->scores,
        .sums = sums + skipped * job->width,
        .softmax = parts + skipped,
    };
    const int last_key = keys_seen(job, block, block->count - 1) - 1;
    for (int page = 0; page < SEGMENT_PAGES && first_key + page * PAGE_TOKENS <= last_key; page++)
        segment.pages[page] = page_of(job, block->span, first_key + page * PAGE_TOKENS, block->kv_head);
    segment.next_page = page_of(job, block->span, MIN(first_key + SEGMENT_KEYS, last_key), block->kv_head);
    job->cpu->kernels.attend(&segment);
}

static void merge_segment(const Job *job, const Block *block, int segment, Scratch *scratch, const float *sums,
                          const Softmax *parts) {
    for (int i = 0; i < block->count; i++) {
        float *total_sums = scratch->total_sums + i * job->width;
        if (segment == first_segment(job, block)) {
            scratch->totals[i] = parts[i];
            memcpy(total_sums, sums + i * job->width, sizeof *sums * job->width);
        } else if (segment < segments_seen(job, block, i)) {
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
    const Block block = block_at(job, index);
    Scratch *scratch = thread_scratch(job->cpu, thread);
    place_queries(job, &block, scratch);
    for (int segment = first_segment(job, &block); segment < segments_seen(job, &block, block.count - 1); segment++) {
        attend_segment(job, &block, segment, scratch, scratch->part_sums, scratch->parts);
        merge_segment(job, &block, segment, scratch, scratch->part_sums, scratch->parts);
    }
    write_outputs(job, &block, scratch);
}

static size_t split_index(const Job *job, const Block *block, int segment) {
    return ((size_t)block->kv_head * job->segments + segment) * job->cpu->step->row_count * job->group + block->first;
}

static void attend_split_segment(void *context, int index, int thread) {
    const Job *job = context;
    const Block block = block_at(job, index / job->segments);
    const int segment = index % job->segments;
    if (segment < first_segment(job, &block) || segment >= segments_seen(job, &block, block.count - 1))
        return;
    Scratch *scratch = thread_scratch(job->cpu, thread);
    const size_t at = split_index(job, &block, segment);
    place_queries(job, &block, scratch);
    attend_segment(job, &block, segment, scratch, job->split_sums + at * job->width, job->split_parts + at);
}

static void merge_split_block(void *context, int index, int thread) {
    const Job *job = context;
    const Block block = block_at(job, index);
    Scratch *scratch = thread_scratch(job->cpu, thread);
    for (int segment = first_segment(job, &block); segment < segments_seen(job, &block, block.count - 1); segment++) {
        const size_t at = split_index(job, &block, segment);
        merge_segment(job, &block, segment, scratch, job->split_sums + at * job->width, job->split_parts + at);
    }
    write_outputs(job, &block, scratch);
}

void cpu_attention(Device *device, const AttentionOp *op) {
    const Cpu *cpu = (Cpu *)device;
    const Step *step = cpu->step;
    const AttentionConfig *config = op->config;
    Job job = {
        .cpu = cpu,
        .op = op,
        .config = config,
        .group = config->heads / config->kv_heads,
        .width = ROUND_UP(config->head_dim, HEAD_ALIGNMENT),
        .head_bytes = attention_page_bytes(config) / config->kv_heads,
    };
    for (int i = 0; i < step->span_count; i++) {
        const Span *span = &step->spans[i];
        job.blocks += DIVIDE_UP(span->row_count * job.group, BLOCK_QUERIES);
        job.first_block[i + 1] = job.blocks;
        job.segments = MAX(job.segments, DIVIDE_UP(span->first_position + span->row_count, SEGMENT_KEYS));
    }
    pool_run(cpu->pool, DIVIDE_UP(step->row_count, PAGE_TOKENS) * config->kv_heads, store_keys_and_values, &job);
    if (!op->query)
        return;

    const int blocks = job.blocks * config->kv_heads;
    const size_t queries = (size_t)step->row_count * config->heads;
    if (cpu->threads > 1 && job.segments > 1 && blocks < SPLIT_BELOW * cpu->threads &&
        split_bytes(queries, job.segments, job.width) <= cpu->shared_scratch_bytes) {
        job.split_sums = (float *)cpu->shared_scratch;
        job.split_parts = (Softmax *)(job.split_sums + queries * job.segments * job.width);
        pool_run(cpu->pool, blocks * job.segments, attend_split_segment, &job);
        pool_run(cpu->pool, blocks, merge_split_block, &job);
    } else {
        pool_run(cpu->pool, blocks, attend_block, &job);
    }
}
