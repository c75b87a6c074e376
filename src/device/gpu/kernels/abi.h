// What the host and the kernels agree on: each kernel's name, block size and one argument. Both sides include this.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "device/shapes.h"
#include "device/step.h"
#include "device/top_logits.h"
#include "quant/layout.h"

// A launch is recognised by the hash of its bytes, so none may be left unset.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

enum {
    PANEL_OUTPUTS = 16,
    TILE_INPUT_ROWS = 16,
    CHUNK_BYTES = 16 * PANEL_OUTPUTS, // 16 bytes of each output, as one wave loads them
};

// A Step as one block. After its rows come the numbers of its output rows, and then its page tables; `first_output` and
// the spans' first pages say where, as indices for step_word.
typedef struct {
    int32_t span_count, first_output;
    Span spans[MAX_STEP_SPANS];
    Row rows[];
} GpuStep;

static inline int32_t step_word(const GpuStep *step, int index) {
    return ((const int32_t *)step)[index];
}

// Weights. A panel's groups follow one another, and every group is whole: short ones are padded with zeros.
//
// Call the columns 32s + 16h + 4t onwards, as four byte codes, word (s, h, t). Codes are cut into the planes of 4, 2
// and 1 bits that add up to their width, from the lowest bits up; centred codes are in two's complement. An integer
// group is a header, its planes from the narrowest, and a trailer. For each half q of the group and each t:
//   single bits  are one word, with (4q + s, h, t) in bit 2s + h of each byte. They lie as [q, output, t]
//   bit pairs    are two words, in the same order
//   nibbles      are one chunk, whose word s has (4q + s, 0, t) in its low nibbles and (4q + s, 1, t) in its high ones;
//                8-bit codes take a chunk for each h
// The header is, for each output:
//   6-bit sub-scales   f16 scale and minimum, then three words that hold four of 6-bit bytes, as on the CPU
//   other sub-scales   their 8 or 16 bytes; and the trailer is each output's f16 scale, with its minimum if it has one
//   otherwise          8 scales, and in a second chunk 8 minimums
// A 16-bit group is 16 operands (tile.h), and an f32 group is 64 chunks.

// The bytes that a group's header, and its trailer, take for each output.
static inline int header_size(Scheme scheme) {
    if (scheme.sub_scales)
        return has_six_bit_subs(scheme) ? 16 : sub_scale_bytes(scheme);
    return scheme.bits > 8 ? 0 : scheme.minimums ? 32 : 16;
}

static inline int trailer_size(Scheme scheme) {
    return !scheme.sub_scales || has_six_bit_subs(scheme) ? 0 : scheme.minimums ? 4 : 2;
}

// Where a plane starts in its group. `width` is 1, 2, or 4 for nibbles and whole bytes alike.
static inline int plane_offset(Scheme scheme, int width) {
    return header_size(scheme) * PANEL_OUTPUTS + 2 * (scheme.bits & (width - 1)) * CHUNK_BYTES;
}

static inline int trailer_offset(Scheme scheme) {
    return header_size(scheme) * PANEL_OUTPUTS + 2 * scheme.bits * CHUNK_BYTES;
}

static inline int group_bytes(Scheme scheme) {
    return trailer_offset(scheme) + trailer_size(scheme) * PANEL_OUTPUTS;
}

// Activations, as a matmul wants them. Each form has a record for 16 rows of a group, as [row tiles, groups].
typedef enum { FORM_GROUP_INT8, FORM_STRIP_INT8, FORM_F16, FORM_BF16, FORM_F32, FORM_COUNT } Form;

typedef struct {
    uint8_t strips[GROUP_STRIPS][TILE_INPUT_ROWS * 32]; // operands
    uint8_t sums[TILE_INPUT_ROWS * 32];                 // an f16 operand: each half strip's sum, which it holds exactly
    float scales[GROUP_STRIPS][TILE_INPUT_ROWS];        // all the same, in FORM_GROUP_INT8
    float totals[GROUP_STRIPS][TILE_INPUT_ROWS];        // scale × sum
} Int8Record;

typedef struct {
    uint8_t operands[GROUP_COLUMNS / 16][TILE_INPUT_ROWS * 32];
    float scales[TILE_INPUT_ROWS]; // powers of two that bring f16 values into range
} HalfRecord;

typedef struct {
    float quads[GROUP_COLUMNS / 4][TILE_INPUT_ROWS][4];
} FloatRecord;

static inline Form form_for(Layout layout) {
    if (layout >= LAYOUT_F16)
        return layout == LAYOUT_F16 ? FORM_F16 : layout == LAYOUT_BF16 ? FORM_BF16 : FORM_F32;
    return scheme_of(layout).sub_scales ? FORM_GROUP_INT8 : FORM_STRIP_INT8;
}

static inline int record_bytes(Form form) {
    return (int)(form == FORM_F32 ? sizeof(FloatRecord) : form >= FORM_F16 ? sizeof(HalfRecord) : sizeof(Int8Record));
}

// Where to put each form of some activations; NULL for those that are not wanted.
typedef struct {
    uint8_t *forms[FORM_COUNT];
    int columns, groups;
} Prepared;

typedef struct {
    const float *input;
    const float *norm; // or NULL
    float epsilon;
    int shares; // blocks for each row
    Prepared out;
} PrepareArguments;

// What is done with value = activation(product + bias).
typedef enum {
    FINISH_STORE,    // out = value
    FINISH_ADD,      // out += value
    FINISH_MULTIPLY, // out ×= value
} Finish;

typedef struct {
    const uint8_t *weights, *input;
    const float *bias;        // or NULL
    const int32_t *shortlist; // the weights' pair of panels for each pair of the output's; or NULL
    float *output;
    int outputs, panels;
    Layout layout;
    Finish finish;
    Activation activation;
    int unused;
    Palette palette; // for the layouts that have indices
} GpuProduct;

enum {
    FEW_ROWS = TILE_INPUT_ROWS,
    GPU_PRODUCTS = 4,
    MANY_WAVES = 4,     // side by side over outputs
    MANY_PANELS = 2,    // that a wave takes; a matrix is padded to a multiple
    MANY_ROW_TILES = 4, // that a wave takes; the input is padded to a multiple
};

// A block takes a panel of one product, or in two passes the same panel of a gated pair.
typedef struct {
    GpuProduct products[GPU_PRODUCTS];
    int rows, groups;
    int passes, unused;
} FewArguments;

typedef struct {
    GpuProduct product;
    int rows, groups;
} ManyArguments;

// Experts. A route is one of a row's choices, numbered row × choices + choice; the shared expert is its last, and is
// numbered after the routed ones. Routes are sorted by expert into tiles, whose items are the rows of a matmul's input.
enum { EXPERT_WAVES = 4 };

typedef struct {
    int32_t expert, count;
    int32_t routes[TILE_INPUT_ROWS];
} ExpertTile;

typedef struct {
    int32_t *experts; // [routes]
    float *weights;   // [routes]
    int32_t *items;   // [routes]: each one's place, counted through all the tiles
    int32_t *tile_count;
    ExpertTile *tiles;
} Routing;

// What each bank does on the way up, or on the way down.
typedef struct {
    Prepared prepared;      // with the larger bank's `groups`, so that all tiles are as far apart
    GpuProduct products[2]; // gate and up, or down alone. Their sizes are one expert's.
} ExpertPass;

typedef struct {
    Routing routing;
    const float *routed_scores, *shared_scores; // either may be NULL
    const float *input, *norm;
    float *products; // [routes, product_floats]: the gate's and then up's, or down's
    float *output;
    ExpertPass banks[2]; // routed, and shared
    int experts, used, renormalizes;
    int rows, choices, columns, product_floats;
    int shares; // blocks for each row
    float epsilon;
    int adds;
} ExpertsArguments;

typedef struct {
    const GpuStep *step;
    const uint8_t *weights;
    const float *bias; // or NULL
    float *output;
    int columns, groups;
    Layout layout;
    int by_position, adds;
    float scale;
    Palette palette;
} EmbedArguments;

typedef struct {
    const GpuStep *step;
    const float *input;
    float *output;
    int width, unused;
} GatherArguments;

// The fields of the small kernels are those of their ops, in device/ops.h.
typedef struct {
    const float *inputs[MAX_CARDS];
    float *output;
    int count, width;
} AddArguments;

typedef struct {
    const float *input, *weights, *bias;
    float *output; // at its first column
    int width, output_width;
    int centres, adds;
    float epsilon, scale;
} NormArguments;

typedef struct {
    const GpuStep *step;
    const float *input;
    float *states, *journals, *output;
    int width, journal_rows;
} ShiftArguments;

typedef struct {
    const GpuStep *step;
    const float *input, *base, *weights;
    float *output;
    int width, taps, group, side;
    int adds, unused;
} ConvolveArguments;

// Attention. A span's queries that share a KV head are cut into tiles of 16, and a wave takes one tile: over one
// segment of keys if the span is split, and otherwise over all of them in turn. Either way it leaves parts for the
// merge.
enum { ATTEND_WAVES = 4 };

typedef struct {
    int32_t first_task; // of waves, for one KV head
    int32_t first_tile; // of queries, for one KV head
    int32_t first_part; // a row's parts follow one another, and each has a place for every head
    int32_t parts;      // for each row: 1, or one for each segment that the span sees
} SpanPlan;

typedef struct {
    SpanPlan spans[MAX_STEP_SPANS + 1]; // the one after the last holds the totals
} AttentionPlan;

// A page has, for each KV head, K and then V, as tiles of 16 tokens × 32 entries: [2, width / 32]. A tile is two
// operands, with K's items being tokens and V's being entries. A q8_0 tile has bytes instead, then 16 f16 scales.
typedef struct {
    const GpuStep *step;
    const AttentionPlan *plan;
    const float *query, *key, *value, *query_norm, *key_norm, *rotations;
    uint8_t *pages;
    uint8_t *queries; // f16 operands: [kv_heads, tiles, width / 16]
    float *sums;      // [parts, heads, width]
    float *softmax;   // [parts, heads, 2]: the peak score, in powers of two, and the sum of the weights
    float *output;
    Prepared prepared;
    int heads, kv_heads, head_dim, width, rotary_dim;
    KvType key_type, value_type;
    float epsilon;
    float scale; // of the scores, or 0 for 1 / √head_dim
    Visibility visibility;
    int gated, windowed, unused;
} AttentionArguments;

// GDN. A recurrent state is the matrices as [value_heads, value_dim, key_dim], and from `history_offset` the
// convolution's last inputs.
enum { GDN_LANE_KEYS = 16, GDN_THREADS = 128 };

typedef enum { PHASE_RECALL, PHASE_UPDATE, PHASE_OUTPUT } GdnPhase;

typedef struct {
    const GpuStep *step;
    const float *qkv, *gate, *alpha, *beta, *conv, *decay_rate, *dt_bias, *norm;
    float *states, *journals;
    float *unit_vectors; // [rows, 2 × key_heads, column_lanes × GDN_LANE_KEYS]: Q, then K, each lane's keys together
    float *values;       // [rows, value_heads, value_dim]
    float *gates;        // [rows, value_heads, 2]: decay and β
    float *raw;          // [rows, value_heads, value_dim]: the outputs before their norm
    float *output;
    Prepared prepared;
    int64_t state_floats, history_offset;
    GdnConfig config;
    int channels;
    int column_lanes; // lanes that share a column of state
    float epsilon;
    int offset;     // for gdn_unfused: which row of each span
    GdnPhase phase; // for gdn_unfused: what to do to that row
    int journal_rows;
    GdnJournalEntry entry;
} GdnArguments;

// Top-k, in two passes: the best of each slice, and then the best of those.
enum { TOP_K_SLICE = 4096 };

typedef struct {
    const float *logits;
    uint64_t *keys; // [output rows, slices, wanted]
    float *softmax; // [output rows, slices, 2]
    TopLogits *output;
    int width, count, wanted, slices;
} TopKArguments;

// The device's ceilings. Each block reads `rounds` runs of 16 KiB, or each wave does 8 × `rounds` int8 tiles of
// 16 × 16 × 32.
typedef struct {
    const void *memory;
    uint32_t *sink; // one word, written only so that the work is not optimised away
    int64_t rounds;
} RateArguments;

#pragma GCC diagnostic pop

#define MANY_KERNEL(X, name) X(matmul_many_##name, ManyArguments, MANY_WAVES * 32)
#define ATTEND_KERNEL(X, name, width, value_type, has_window) X(name, AttentionArguments, ATTEND_WAVES * 32)

// EACH(X, name, the entries of a head that a wave sums, V's type, whether there is a window), narrowest first. With a
// window, 256 entries would spill on NVIDIA; two slices cost little there, since the window bounds the work.
// clang-format off
#define ATTEND_TYPES(EACH, X, name, width, has_window) \
    EACH(X, name##_##width##_F16, width, KV_F16, has_window) EACH(X, name##_##width##_Q8_0, width, KV_Q8_0, has_window)
#define ATTEND_VARIANTS(EACH, X) \
    ATTEND_TYPES(EACH, X, attend, 32, false) ATTEND_TYPES(EACH, X, attend_window, 32, true) \
    ATTEND_TYPES(EACH, X, attend, 64, false) ATTEND_TYPES(EACH, X, attend_window, 64, true) \
    ATTEND_TYPES(EACH, X, attend, 128, false) ATTEND_TYPES(EACH, X, attend_window, 128, true) \
    ATTEND_TYPES(EACH, X, attend, 256, false)
// clang-format on

// X(name, the type of its argument, threads a block). The matmul_many kernels are in the order of their layouts.
// clang-format off
#define GPU_KERNELS(X) \
    MANY_KERNEL(X, INT4) MANY_KERNEL(X, INT4_MIN) MANY_KERNEL(X, INT4_SUB) MANY_KERNEL(X, INT5) \
    MANY_KERNEL(X, INT5_MIN) MANY_KERNEL(X, INT5_SUB) MANY_KERNEL(X, INT6_SUB) MANY_KERNEL(X, INT8) \
    MANY_KERNEL(X, INT2_SUB) MANY_KERNEL(X, INDEX3_SUB) MANY_KERNEL(X, INDEX4) MANY_KERNEL(X, INDEX4_SUB) \
    MANY_KERNEL(X, F16) MANY_KERNEL(X, BF16) MANY_KERNEL(X, F32) \
    X(matmul_few, FewArguments, 256) \
    X(prepare_input, PrepareArguments, GROUP_COLUMNS) \
    X(experts_choose, ExpertsArguments, 256) \
    X(experts_sort, ExpertsArguments, GROUP_COLUMNS) \
    X(experts_multiply, ExpertsArguments, EXPERT_WAVES * 32) \
    X(experts_activate, ExpertsArguments, GROUP_COLUMNS) \
    X(experts_combine, ExpertsArguments, 256) \
    X(embed_tokens, EmbedArguments, GROUP_COLUMNS) \
    X(gather_outputs, GatherArguments, 256) \
    X(add_rows, AddArguments, 256) \
    X(norm_rows, NormArguments, 256) \
    X(shift_rows, ShiftArguments, 256) \
    X(convolve_rows, ConvolveArguments, 256) \
    X(attention_store, AttentionArguments, 128) \
    ATTEND_VARIANTS(ATTEND_KERNEL, X) \
    X(attention_merge, AttentionArguments, GROUP_COLUMNS) \
    X(gdn_convolve, GdnArguments, GDN_THREADS) \
    X(gdn_recur_8, GdnArguments, GDN_THREADS) \
    X(gdn_recur_32, GdnArguments, GDN_THREADS) \
    X(gdn_unfused, GdnArguments, GDN_THREADS) \
    X(gdn_finish, GdnArguments, GROUP_COLUMNS) \
    X(top_k_slices, TopKArguments, 256) \
    X(top_k_merge, TopKArguments, 256) \
    X(rate_read, RateArguments, 256) \
    X(rate_multiply, RateArguments, 256)
// clang-format on
