// K and V in their pages (abi.h): storing a step's, and reading them back as operands.
#pragma once

#include "device/gpu/kernels/math.h"

enum { KV_ENTRIES = 32, KV_CODE_BYTES = TILE_SIDE * KV_ENTRIES, PAGE_TILES = PAGE_TOKENS / TILE_SIDE };

// One KV head's K or V in one page.
typedef struct {
    uint8_t *tiles;
    KvType type;
    int blocks; // of entries
} KvPlane;

INLINE int kv_tile_bytes(KvType type) {
    return TILE_SIDE * kv_block_bytes(type);
}

INLINE int page_at(const AttentionArguments *a, const Span *span, int position) {
    return step_word(a->step, (a->windowed ? span->first_window_page : span->first_page) + position / PAGE_TOKENS);
}

INLINE KvPlane kv_plane(const AttentionArguments *a, int page, int kv_head, bool values) {
    const int blocks = a->width / KV_ENTRIES, key_bytes = PAGE_TILES * blocks * kv_tile_bytes(a->key_type);
    const int head_bytes = key_bytes + PAGE_TILES * blocks * kv_tile_bytes(a->value_type);
    uint8_t *head = a->pages + ((size_t)page * (size_t)a->kv_heads + (size_t)kv_head) * (size_t)head_bytes;
    return (KvPlane){values ? head + key_bytes : head, values ? a->value_type : a->key_type, blocks};
}

INLINE uint8_t *kv_tile(KvPlane plane, int token_tile, int block) {
    return plane.tiles + (token_tile * plane.blocks + block) * kv_tile_bytes(plane.type);
}

// A wave stores one block of a token's entries.
INLINE void store_block(KvPlane plane, bool values, int position, int block, float value) {
    uint8_t *tile = kv_tile(plane, position % PAGE_TOKENS / TILE_SIDE, block);
    const int token = position % TILE_SIDE, entry = lane_index();
    const int at = values ? entry * TILE_SIDE + token : (entry / 16 * TILE_SIDE + token) * 16 + entry % 16;
    if (plane.type == KV_F16) {
        ((uint16_t *)tile)[at] = float_to_half(value);
        return;
    }
    const float peak = float_from_bits(max_over_lanes(magnitude_bits(value), WAVE));
    tile[at] = (uint8_t)round_to_byte(value * (peak > 1e-30f ? 127 / peak : 0));
    if (entry == 0)
        ((uint16_t *)(tile + KV_CODE_BYTES))[token] = float_to_half(peak / 127);
}

// Two int8 times two f16, as two f16.
INLINE uint32_t scale_byte_pair(uint32_t bytes, uint32_t scales) {
#if defined(__AMDGCN__) || defined(__NVPTX__)
    // The f16 with a byte under 0x64 is 1024 + that byte, so no conversion is needed.
    typedef _Float16 Pair __attribute__((vector_size(4)));
    const uint32_t biased = ((bytes & 0xff) | (bytes & 0xff00) << 8) ^ 0x64806480;
    return (uint32_t)(((Pair)biased - (_Float16)1152) * (Pair)scales);
#else
    return pack_halves((float)(int8_t)bytes * half_of_word(scales, 0),
                       (float)(int8_t)(bytes >> 8) * half_of_word(scales, 1));
#endif
}

// Half of a tile's entries. A token's scale belongs to an item of K, and to one place in every item of V.
INLINE Operand load_kv(KvType type, bool values, const uint8_t *tile, int half) {
    if (type == KV_F16)
        return load_rows(tile + half * OPERAND_BYTES, TILE_SIDE - 1);
    typedef uint32_t Codes __attribute__((vector_size(HALF_WORDS * 4)));
    const uint8_t *scales = tile + KV_CODE_BYTES;
    Operand operand = {0};
    UNROLLED (item, LANE_ITEMS) {
        const Codes codes = ((const Codes *)tile)[(half * TILE_SIDE + lane_row_item(item)) * PARTS + lane_part()];
        UNROLLED (word, PART_WORDS) {
            const uint32_t pair =
                values ? load_part(scales, 0)[word] : ((const uint16_t *)scales)[lane_row_item(item)] * 0x10001U;
            operand.items[item][word] = scale_byte_pair(codes[word / 2] >> 16 * (word % 2), pair);
        }
    }
    return operand;
}

// The lane's chunk of the same operand of a q8_0 tile, as it would lie in an f16 one.
INLINE Words4 load_q8_chunk(bool values, const uint8_t *tile, int half) {
    const unsigned chunk = (unsigned)lane_index();
    const Words2 codes = ((const Words2 *)tile + half * OPERAND_CHUNKS)[chunk];
    const uint8_t *scales = tile + KV_CODE_BYTES;
    Words4 halves =
        values ? ((const Words4 *)scales)[chunk % 2] : ((const uint16_t *)scales)[chunk / 2] * 0x10001U + (Words4){0};
    UNROLLED (word, 4)
        halves[word] = scale_byte_pair(codes[word / 2] >> 16 * (word % 2), halves[word]);
    return halves;
}

// One tile of a KV head's queries, as `width / 16` operands.
INLINE uint8_t *query_tile(const AttentionArguments *a, int kv_head, int tile) {
    const int tiles = a->plan->spans[MAX_STEP_SPANS].first_tile;
    return a->queries + (size_t)(kv_head * tiles + tile) * (size_t)(a->width / 16 * OPERAND_BYTES);
}

// A head of Q, K or V. A lane has every 32nd of its entries, and loads those of a run at once.
enum { RUN_BLOCKS = 8, RUN_ENTRIES = RUN_BLOCKS * KV_ENTRIES };

typedef struct {
    const float *values;
    const float *norm, *rotation; // either may be NULL
    float scale;
} Head;

INLINE Floats8 load_run(const float *values, int first, int count) {
    Floats8 run = {0};
    UNROLLED (block, RUN_BLOCKS)
        run[block] = values[(unsigned)MIN(first + block * KV_ENTRIES + lane_index(), count - 1)];
    return run;
}

// All that a run needs from memory. A rotated entry has a partner, half of the rotated width away.
typedef struct {
    Floats8 own, own_norm, partners, partners_norm, cosines, sines;
} RunInputs;

INLINE int rotated_entries(const AttentionArguments *a, Head head) {
    return head.rotation ? a->rotary_dim : 0;
}

// What is absent is loaded from the values instead, and ignored: a branch would make a load wait for the one before.
INLINE RunInputs load_run_inputs(const AttentionArguments *a, Head head, int first) {
    const int rotated = rotated_entries(a, head), pairs = rotated / 2;
    const float *norm = head.norm ?: head.values, *rotation = head.rotation ?: head.values;
    RunInputs run = {load_run(head.values, first, a->head_dim), .own_norm = load_run(norm, first, a->head_dim)};
    UNROLLED (block, RUN_BLOCKS) {
        const int i = MIN(first + block * KV_ENTRIES + lane_index(), MAX(rotated - 1, 0));
        const unsigned pair = (unsigned)(i < pairs ? i : i - pairs), partner = i < pairs ? pair + pairs : pair;
        run.partners[block] = head.values[partner];
        run.partners_norm[block] = norm[partner];
        run.cosines[block] = rotation[pair];
        run.sines[block] = rotation[pairs + pair];
    }
    schedule_fence();
    return run;
}

INLINE float add_run_squares(Floats8 run, int first, int count, float squares) {
    UNROLLED (block, RUN_BLOCKS)
        run[block] = first + block * KV_ENTRIES + lane_index() < count ? run[block] : 0;
    return add_squares(run, squares);
}

INLINE float head_inverse_rms(const AttentionArguments *a, Head head, Floats8 first_run) {
    float squares = add_run_squares(first_run, 0, a->head_dim, 0);
    ROLLED for (int first = RUN_ENTRIES; first < a->head_dim; first += RUN_ENTRIES)
        squares = add_run_squares(load_run(head.values, first, a->head_dim), first, a->head_dim, squares);
    return inverse_rms(sum_over_lanes(squares, WAVE), a->head_dim, a->epsilon);
}

// Normalised and rotated, with zeros for padding.
INLINE Floats8 finished_run(const AttentionArguments *a, Head head, int first, RunInputs run) {
    const int rotated = rotated_entries(a, head);
    Floats8 own = run.own * head.scale, partners = run.partners * head.scale;
    if (head.norm)
        own *= run.own_norm, partners *= run.partners_norm;
    partners *= run.sines;
    UNROLLED (block, RUN_BLOCKS) {
        const int i = first + block * KV_ENTRIES + lane_index();
        const float partner = 2 * i < rotated ? -partners[block] : partners[block];
        own[block] = i < rotated ? fused(own[block], run.cosines[block], partner) : i < a->head_dim ? own[block] : 0;
    }
    return own;
}

// A wave takes one head of one row. Scores come out in powers of two. Blocks: [the heads of Q, K and V, four to each;
// rows].
KERNEL(4 * WAVE) void attention_store(AttentionArguments a) {
    const int row = block_index(1), index = block_index(0) * 4 + wave_index(), kv_head = (index - a.heads) / 2;
    const bool is_query = index < a.heads, is_value = !is_query && (index - a.heads) % 2;
    const GpuRow own = a.step->rows[row];
    if (is_query ? !a.query : kv_head >= a.kv_heads || (own.position < own.span.first_new_position && !a.windowed))
        return;
    const float *rotation = a.rotations ? a.rotations + row * (a.rotary_dim + 1) : NULL;
    const float by_position = *(rotation ? rotation + a.rotary_dim : a.key);
    const int first_tile = a.plan->spans[own.span_index].first_tile, page = page_at(&a, &own.span, own.position);
    Head head = {.rotation = is_value ? NULL : rotation, .scale = 1};
    if (is_query) {
        head.values = a.query + (size_t)(row * a.heads + index) * (size_t)(a.head_dim << a.gated);
        head.norm = a.query_norm;
        head.scale = LOG2_E * (a.scale != 0 ? a.scale : fast_rsqrt((float)a.head_dim)) * (rotation ? by_position : 1);
    } else {
        head.values = (is_value ? a.value : a.key) + (size_t)(row * a.kv_heads + kv_head) * (size_t)a.head_dim;
        head.norm = is_value ? NULL : a.key_norm;
    }

    // A query goes where its tile would have it as an f16 key.
    const int group = a.heads / a.kv_heads, query = (row - own.span.first_row) * group + index % group;
    const KvPlane queries = {query_tile(&a, index / group, first_tile + query / TILE_SIDE), KV_F16,
                             a.width / KV_ENTRIES};
    const KvPlane plane = is_query ? queries : kv_plane(&a, page, kv_head, is_value);
    ROLLED for (int first = 0; first < a.width; first += RUN_ENTRIES) {
        const RunInputs inputs = load_run_inputs(&a, head, first);
        if (first == 0 && head.norm)
            head.scale *= head_inverse_rms(&a, head, inputs.own);
        const Floats8 run = finished_run(&a, head, first, inputs);
        UNROLLED (block, RUN_BLOCKS)
            if (first / KV_ENTRIES + block < plane.blocks)
                store_block(plane, is_value, is_query ? query % TILE_SIDE : own.position, first / KV_ENTRIES + block,
                            run[block]);
    }
}
