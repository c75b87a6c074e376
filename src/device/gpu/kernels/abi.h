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
    BLOCK_WAVES = 8, // in most kernels' blocks
    BLOCK_THREADS = 32 * BLOCK_WAVES,
    PANEL_OUTPUTS = 16,
    TILE_INPUT_ROWS = 16,
    CHUNK_BYTES = 16 * PANEL_OUTPUTS, // 16 bytes of each output, as one wave loads them
};

// A Row with a copy of its span, which spares a kernel a trip to memory.
typedef struct {
    int32_t token, position, span_index, save_state;
    Span span;
} GpuRow;

// A Step as one block. After its rows come the numbers of its output rows, and then its page tables; `first_output` and
// the spans' first pages say where, as indices for step_word.
typedef struct {
    int32_t span_count, first_output;
    Span spans[MAX_STEP_SPANS];
    GpuRow rows[];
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
    uint8_t sums[TILE_INPUT_ROWS * 32];          // in FORM_GROUP_INT8, an f16 operand: each half strip's sum, exactly
    float scales[GROUP_STRIPS][TILE_INPUT_ROWS]; // FORM_GROUP_INT8 has only the first
    float totals[GROUP_STRIPS][TILE_INPUT_ROWS]; // in FORM_STRIP_INT8: scale × sum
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

// A matmul's input, on its way into its forms. The launch that makes the input may do this too.
typedef struct {
    const float *input; // NULL if there is nothing to do
    const float *norm;  // or NULL
    Prepared out;
    float epsilon;
    int is_only_use; // of the input, which its maker then need not store
} Preparation;

// What is done with value = activation(product + bias).
typedef enum {
    FINISH_STORE,    // out = value
    FINISH_ADD,      // out += value
    FINISH_MULTIPLY, // out ×= value
} Finish;

// How a matmul takes its weights.
typedef struct {
    Layout layout;
    int folds; // as quant/fold.h describes
} Format;

enum { GPU_PRODUCTS = 4, PAIR_PANELS = 2 }; // a matrix is padded to whole pairs of panels

// With experts, the sizes are those of one expert's matrix.
typedef struct {
    const uint8_t *weights, *input;
    const float *bias;        // or NULL
    const int32_t *shortlist; // the weights' pair of panels for each pair of the output's; or NULL
    float *output;
    int outputs, output_stride;
    int groups, input_groups; // of a row of the weights, and of the input's records
    Format format;
    Finish finish;
    Activation activation;
    Palette palette; // for the layouts that have indices
} GpuProduct;

// Experts. A route is one of a row's choices among the routed experts, and an item is a row of the buffers between the
// experts' matmuls. The shared expert has the first items, one for each row, and routes get the others.
//
// In a step of up to 16 rows, each expert that is chosen gets 16 items, and a route's is at its row's place among them.
// In a larger step an expert's routes get consecutive items, which are cut into batches.
enum { BATCH_ITEMS = 64, SHARED_EXPERT = -1 };

typedef struct {
    int32_t expert, first_item;
    int32_t count;   // 0 for a batch that is not needed
    uint32_t takers; // a bit for each of its items that is in use, or all
} ExpertBatch;

typedef struct {
    int32_t *experts, *items; // [rows, used]
    float *weights;           // [rows, used + 1], with the shared expert's last
    int32_t *sources;         // [items]: the row of each, in a larger step
    ExpertBatch *batches;     // in a small step the first is the shared expert's, if there is one
    int rows, used, has_shared, batch_count;
} Routing;

typedef struct {
    Routing routing;
    const float *routed_scores, *shared_scores;
    uint32_t *arrivals; // if not NULL, the last block to arrive sorts the routes
    int experts, renormalizes;
} RouteArguments;

typedef struct {
    const ExpertBatch *batches;
    const float *hidden; // [items, prepared.columns]
    Prepared prepared;
    int widths[2];    // of the routed experts and of the shared one
    int shared_items; // in a larger step, where they are in no batch
    int batch_count;
} HiddenArguments;

// The weighted sum of each row's experts.
typedef struct {
    Routing routing;
    const float *products; // [items, columns]; NULL if there is nothing to do
    float *output;
    int columns, adds;
    Preparation next;
} CombineArguments;

// The products of one launch, each of which has a run of its blocks. A gated pair, which must have one format and
// palette, shares a run, and its first product says what becomes of the result.
typedef struct {
    GpuProduct products[GPU_PRODUCTS];
    int ends[GPU_PRODUCTS]; // of the runs
    int rows, gated;
    const ExpertBatch *batches; // NULL unless the matrices are experts'

    // The last block to arrive prepares the output for the next matmul: a group of it if gated, and otherwise all.
    uint32_t *arrivals;
    Preparation next;
} GpuMatmul;

// With experts, the routed ones' products are the first two and the shared one's the others.
enum { FEW_TILES = 4, FEW_ROWS = FEW_TILES * TILE_INPUT_ROWS };

typedef struct {
    GpuMatmul matmul;
    int spread;               // panels of the output that a block takes: 1, 2 or 4
    int reads_items;          // an expert's input is its own items, and not the step's rows
    CombineArguments combine; // for the last block to arrive
    RouteArguments route;     // likewise, if it has rows
} FewArguments;

typedef struct {
    GpuMatmul matmul;
    const int32_t *sources; // each item's row of the input; NULL if the input's rows are items
} ManyArguments;

// X(..., name, a block's rows, its outputs). F32 has the last shape, and only that.
// clang-format off
#define BLOCK_SHAPES(X, ...) X(__VA_ARGS__, 64x128, 64, 128) X(__VA_ARGS__, 128x128, 128, 128)
#define FOLDED_SHAPES(X, ...) BLOCK_SHAPES(X, __VA_ARGS__) X(__VA_ARGS__, 256x64, 256, 64)
#define FLOAT_SHAPES(X, ...) X(__VA_ARGS__, 64x64, 64, 64)

// EACH(X, name, layout, whether it folds, the shapes that it has).
#define EXACT_FORMAT(EACH, X, layout) EACH(X, layout, LAYOUT_##layout, false, BLOCK_SHAPES)
#define FOLDED_FORMAT(EACH, X, layout) EACH(X, layout##_folded, LAYOUT_##layout, true, FOLDED_SHAPES)
#define EACH_FORMAT(EACH, X) \
    EXACT_FORMAT(EACH, X, INT4) EXACT_FORMAT(EACH, X, INT4_MIN) EXACT_FORMAT(EACH, X, INT4_SUB) \
    EXACT_FORMAT(EACH, X, INT5) EXACT_FORMAT(EACH, X, INT5_MIN) EXACT_FORMAT(EACH, X, INT5_SUB) \
    EXACT_FORMAT(EACH, X, INT6_SUB) EXACT_FORMAT(EACH, X, INT8) EXACT_FORMAT(EACH, X, INT2_SUB) \
    EXACT_FORMAT(EACH, X, INDEX3_SUB) EXACT_FORMAT(EACH, X, INDEX4) EXACT_FORMAT(EACH, X, INDEX4_SUB) \
    EXACT_FORMAT(EACH, X, F16) EXACT_FORMAT(EACH, X, BF16) EACH(X, F32, LAYOUT_F32, false, FLOAT_SHAPES) \
    FOLDED_FORMAT(EACH, X, INT4_SUB) FOLDED_FORMAT(EACH, X, INT5_SUB) FOLDED_FORMAT(EACH, X, INT6_SUB) \
    FOLDED_FORMAT(EACH, X, INDEX4_SUB)
// clang-format on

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

// Attention. A span's queries that share a KV head are cut into tiles of 16. A task is one tile or, if the span's waves
// share K and V, a block's worth of them: over one segment of keys if the span is split, and otherwise over all of them
// in turn. Either way it leaves parts for the merge.
typedef enum { TASKS_OF_A_TILE, TASKS_THAT_SHARE, TASK_KINDS } TaskKind;

typedef struct {
    int32_t first_task[TASK_KINDS]; // for one KV head; a span has only one kind
    int32_t first_tile;             // of queries, for one KV head
    int32_t first_part;             // a row's parts follow one another, and each has a place for every head
    int32_t parts;                  // for each row: 1, or one for each segment that the span sees
} SpanPlan;

typedef struct {
    SpanPlan spans[MAX_STEP_SPANS + 1]; // those after the last hold the totals
} AttentionPlan;

// Far into a sequence, segments are longer, so that their partial sums stay small beside K and V. A window bounds
// those by itself, and needs short segments to fill the card.
enum { LONG_SEGMENTS_FROM = 8192, SHORT_SEGMENTS = LONG_SEGMENTS_FROM / SEGMENT_KEYS, LONG_SEGMENT_KEYS = 1024 };

static inline int segment_of(Visibility visibility, int position) {
    return visibility.window || position < LONG_SEGMENTS_FROM
               ? position / SEGMENT_KEYS
               : SHORT_SEGMENTS + (position - LONG_SEGMENTS_FROM) / LONG_SEGMENT_KEYS;
}

static inline int segment_start(Visibility visibility, int segment) {
    return visibility.window || segment < SHORT_SEGMENTS
               ? segment * SEGMENT_KEYS
               : LONG_SEGMENTS_FROM + (segment - SHORT_SEGMENTS) * LONG_SEGMENT_KEYS;
}

// The first segment that the row at a position sees.
static inline int first_segment_of(Visibility visibility, int position) {
    return segment_of(visibility, visible_first(visibility, position));
}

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
    Preparation next; // with no norm, and only if heads have no padding
    int heads, kv_heads, head_dim, width, rotary_dim;
    KvType key_type, value_type;
    float epsilon;
    float scale; // of the scores, or 0 for 1 / √head_dim
    Visibility visibility;
    int gated, windowed, unused;
} AttentionArguments;

// GDN. A recurrent state is the matrices as [value_heads, value_dim, key_stride], and from `history_offset` the
// convolution's last inputs.
enum { GDN_LANE_KEYS = 16, GDN_THREADS = 128 };

typedef enum { PHASE_RECALL, PHASE_UPDATE, PHASE_OUTPUT } GdnPhase;

typedef struct {
    const GpuStep *step;
    const float *qkv, *gate, *alpha, *beta, *conv, *decay_rate, *dt_bias, *norm;
    float *states, *journals;
    float *unit_vectors; // [rows, 2 × key_heads, column_lanes × GDN_LANE_KEYS]: Q, then K, padded with zeros
    float *values;       // [rows, value_heads, value_dim]
    float *gates;        // [rows, value_heads, 2]: decay and β
    float *raw;          // [rows, value_heads, value_dim]: the outputs before their norm
    float *output;
    Preparation next; // with no norm, and only if heads are whole octets
    int64_t state_floats, history_offset;
    GdnConfig config;
    int key_stride, channels, unused;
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

// clang-format off
#define MANY_KERNEL(X, format, shape, rows, outputs) X(matmul_##shape##_##format, ManyArguments, BLOCK_THREADS)
#define MANY_KERNELS(X, format, layout, folds, SHAPES) SHAPES(MANY_KERNEL, X, format)

// EACH(X, the entries of a head that a wave sums), narrowest first.
#define SHARING_WIDTHS(EACH, X) EACH(X, 32) EACH(X, 64) EACH(X, 128) EACH(X, 256)
#define SHARING_KERNEL(X, width) X(attend_sharing_##width, AttentionArguments, BLOCK_THREADS)

// EACH(X, the lanes that share a column of state, the columns that a lane has).
#define RECURRENCES(EACH, X) EACH(X, 8, 1) EACH(X, 8, 2) EACH(X, 8, 4) EACH(X, 32, 1)
#define RECURRENCE_KERNEL(X, lanes, columns) X(gdn_recur_##lanes##x##columns, GdnArguments, GDN_THREADS)

// X(name, the type of its argument, threads a block).
#define GPU_KERNELS(X) \
    EACH_FORMAT(MANY_KERNELS, X) \
    X(matmul_few_1, FewArguments, BLOCK_THREADS) \
    X(matmul_few_4, FewArguments, BLOCK_THREADS) \
    X(prepare_input, Preparation, BLOCK_THREADS) \
    X(experts_choose, RouteArguments, BLOCK_THREADS) \
    X(experts_sort, RouteArguments, BLOCK_THREADS) \
    X(experts_prepare, HiddenArguments, BLOCK_THREADS) \
    X(experts_combine, CombineArguments, BLOCK_THREADS) \
    X(embed_tokens, EmbedArguments, GROUP_COLUMNS) \
    X(gather_outputs, GatherArguments, 256) \
    X(add_rows, AddArguments, 256) \
    X(norm_rows, NormArguments, 256) \
    X(shift_rows, ShiftArguments, 256) \
    X(convolve_rows, ConvolveArguments, 256) \
    X(attention_store, AttentionArguments, 128) \
    X(attend_tile, AttentionArguments, BLOCK_THREADS) \
    SHARING_WIDTHS(SHARING_KERNEL, X) \
    X(attention_merge, AttentionArguments, 128) \
    X(gdn_convolve, GdnArguments, GDN_THREADS) \
    RECURRENCES(RECURRENCE_KERNEL, X) \
    X(gdn_unfused, GdnArguments, GDN_THREADS) \
    X(gdn_finish, GdnArguments, GDN_THREADS) \
    X(top_k_slices, TopKArguments, 256) \
    X(top_k_merge, TopKArguments, 256) \
    X(rate_read, RateArguments, 256) \
    X(rate_multiply, RateArguments, 256)
// clang-format on
