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

INLINE KvPlane kv_plane(const AttentionArguments *a, const Span *span, int position, int kv_head, bool values) {
    const int blocks = a->width / KV_ENTRIES, key_bytes = PAGE_TILES * blocks * kv_tile_bytes(a->key_type);
    const int head_bytes = key_bytes + PAGE_TILES * blocks * kv_tile_bytes(a->value_type);
    const int table = a->windowed ? span->first_window_page : span->first_page;
    const size_t page = (size_t)step_word(a->step, table + position / PAGE_TOKENS);
    uint8_t *head = a->pages + (page * (size_t)a->kv_heads + (size_t)kv_head) * (size_t)head_bytes;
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
    const float peak = wave_peak(value);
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

// One tile of a KV head's queries, as `width / 16` operands.
INLINE uint8_t *query_tile(const AttentionArguments *a, int kv_head, int tile) {
    const int tiles = a->plan->spans[a->step->span_count].first_tile;
    return a->queries + (size_t)(kv_head * tiles + tile) * (size_t)(a->width / 16 * OPERAND_BYTES);
}

// A head of Q or K.
typedef struct {
    const float *values;
    const float *norm, *rotation; // either may be NULL
    float scale;
} Head;

INLINE float normalized_entry(Head head, int i) {
    return head.norm ? head.values[i] * head.scale * head.norm[i] : head.values[i] * head.scale;
}

INLINE float rotated_entry(const AttentionArguments *a, Head head, int i) {
    const int pairs = a->rotary_dim / 2, pair = i < pairs ? i : i - pairs;
    if (i >= a->rotary_dim)
        return i < a->head_dim ? normalized_entry(head, i) : 0;
    ASSUME(head.rotation); // without one, rotary_dim is 0
    const float partner = i < pairs ? -normalized_entry(head, i + pairs) : normalized_entry(head, pair);
    return fused(normalized_entry(head, i), head.rotation[pair], partner * head.rotation[pairs + pair]);
}

// A row's rope_rotation; NULL in a layer without RoPE.
INLINE const float *rotation_of(const AttentionArguments *a, int row) {
    return a->rotations ? a->rotations + row * (a->rotary_dim + 1) : NULL;
}

INLINE Head head_of(const AttentionArguments *a, const float *values, const float *norm, int row, float scale) {
    return (Head){values, norm, rotation_of(a, row),
                  norm ? scale * wave_inverse_rms(values, a->head_dim, a->epsilon) : scale};
}

// Scores come out in powers of two.
INLINE void store_query(const AttentionArguments *a, int row, int index) {
    const int group = a->heads / a->kv_heads, span = a->step->rows[row].span;
    const int query = (row - a->step->spans[span].first_row) * group + index % group;
    const float *values = a->query + (size_t)(row * a->heads + index) * (size_t)(a->head_dim << a->gated);
    const float scale = a->scale != 0 ? a->scale : fast_rsqrt((float)a->head_dim);
    const float by_position = a->rotations ? rotation_of(a, row)[a->rotary_dim] : 1;
    const Head head = head_of(a, values, a->query_norm, row, LOG2_E * scale * by_position);
    uint16_t *tile = (uint16_t *)query_tile(a, index / group, a->plan->spans[span].first_tile + query / TILE_SIDE);
    for (int i = lane_index(); i < a->width; i += WAVE)
        tile[(i / 16 * TILE_SIDE + query % TILE_SIDE) * 16 + i % 16] = float_to_half(rotated_entry(a, head, i));
}

INLINE void store_key_or_value(const AttentionArguments *a, int row, int kv_head, bool values) {
    const Span *span = &a->step->spans[a->step->rows[row].span];
    const int position = a->step->rows[row].position, at = (row * a->kv_heads + kv_head) * a->head_dim;
    if (position < span->first_new_position && !a->windowed)
        return;
    const KvPlane plane = kv_plane(a, span, position, kv_head, values);
    const Head key = head_of(a, a->key + at, values ? NULL : a->key_norm, row, 1);
    for (int block = 0; block < plane.blocks; block++) {
        const int i = block * KV_ENTRIES + lane_index();
        store_block(plane, values, position, block,
                    !values           ? rotated_entry(a, key, i)
                    : i < a->head_dim ? a->value[at + i]
                                      : 0);
    }
}

// A wave takes one head of one row. Blocks: [the heads of Q, K and V, four to each; rows].
KERNEL(4 * WAVE) void attention_store(AttentionArguments a) {
    const int row = block_index(1), index = block_index(0) * 4 + wave_index(), kv_index = index - a.heads;
    if (index < a.heads && a.query)
        store_query(&a, row, index);
    else if (kv_index >= 0 && kv_index < 2 * a.kv_heads)
        store_key_or_value(&a, row, kv_index / 2, kv_index % 2);
}
