// The CPU's kernels, as a table that each instruction set fills. A kernel runs on one thread and allocates nothing.
// Within one table, a row's result has the same bits whatever other rows a call covers.
#pragma once

#include <stdalign.h>
#include <stdint.h>

#include "base/error.h"
#include "device/cpu/layout.h"
#include "device/shapes.h"

enum {
    TILE_ROWS = 4, // matmul kernels round their rows up to this, reading and writing the padding
    SEGMENT_PAGES = SEGMENT_KEYS / PAGE_TOKENS,
    STATE_COLUMNS = HEAD_ALIGNMENT, // GDN state, K and V are all held in tiles this wide
    TO_SECOND_LEVEL = 2,            // as __builtin_prefetch's third argument
};

// How a matmul wants its input. Each has one record for a row's group of 256 columns.
typedef enum {
    INPUT_STRIP_SCALED, // QuantizedGroup with a scale for each strip
    INPUT_GROUP_SCALED, // QuantizedGroup with one scale
    INPUT_F32,
    INPUT_BF16,
    INPUT_KIND_COUNT,
} InputKind;

typedef struct {
    alignas(32) int8_t values[GROUP_COLUMNS];
    // `starts` is what a sum of products begins from, in the kernel's own format, to cancel the centre of the codes.
    union {
        struct {
            float scales[GROUP_STRIPS];
            float totals[GROUP_STRIPS]; // scale × the sum of the values
            int32_t starts[GROUP_STRIPS];
        } strips;
        struct {
            int32_t starts[2 * GROUP_STRIPS]; // for each 16 values
            int16_t sums[GROUP_STRIPS];       // of strips 0, 2, 1, 3, 4, 6, 5, 7, the order that sub-minimums unfold in
            float scale;
        } whole;
    };
} QuantizedGroup;

static inline size_t input_record_bytes(InputKind kind) {
    return kind == INPUT_F32 ? GROUP_COLUMNS * 4 : kind == INPUT_BF16 ? GROUP_COLUMNS * 2 : sizeof(QuantizedGroup);
}

// Where a panel's products go in the end.
typedef struct {
    float *first; // or NULL
    size_t stride;
} Destination;

// One panel of weights times some rows of input.
typedef struct {
    const uint8_t *weights;
    int strips;
    const uint8_t *input; // the first row's first record; the next row's follows it
    size_t group_stride;  // bytes from a row's record to its next
    int rows;
    float *products;         // [rows, panel_rows], aligned
    const Palette *palette;  // of the weights' type
    Destination destination; // only prefetched
} Panel;

typedef struct {
    InputKind input;
    void (*multiply)(const Panel *panel);
} Matmul;

// What becomes of a panel's products, as Epilogue describes.
typedef struct {
    Epilogue epilogue;
    Activation activation;
    const float *products[2]; // [rows, panel_rows], aligned; the second is for EPILOGUE_GATED
    const float *biases[2];   // [columns] for each of those, or NULL
    int rows, columns;        // a matrix's last panel may have fewer columns than panel_rows
    Destination destination;
} PanelFinish;

// A row on its way through one expert.
typedef struct {
    int row;
    float weight;
} ExpertRoute;

// A softmax-weighted sum of values, not yet divided by the sum of its weights.
typedef struct {
    float peak; // the highest score; weights are exp(score - peak)
    float weight;
} Softmax;

// A KV head's part of a page is its K tiles, then its V tiles. A tile holds 32 entries of the head for each of the
// page's tokens: K as [entry, token], and V as [token, entry]. A q8_0 tile starts with each token's f16 scale.
enum { KV_SCALES_BYTES = PAGE_TOKENS * sizeof(uint16_t) };
_Static_assert(HEAD_ALIGNMENT == 32, "a tile has one block of each token");

// The bytes of K or V tiles that come before this entry, a multiple of HEAD_ALIGNMENT.
static inline int kv_tile_offset(KvType type, int entry) {
    return entry / HEAD_ALIGNMENT * PAGE_TOKENS * kv_block_bytes(type);
}

// Queries that share a KV head, over one segment of keys. W is head_dim padded to HEAD_ALIGNMENT.
typedef struct {
    const float *queries; // [count, W], already scaled
    // Query q sees the segment's keys from firsts[q] up to ends[q], which is at least one. Both rise with q.
    const int *firsts, *ends;
    int count, head_dim;
    KvType key_type, value_type;
    const uint8_t *pages[SEGMENT_PAGES]; // the KV head's part of each; unset for pages that no query sees
    const uint8_t *next_page;            // the KV head's part of the page that is read next; only prefetched
    float *scores;                       // scratch: [count, SEGMENT_KEYS], aligned
    float *sums;                         // out: [count, W], aligned
    Softmax *softmax;                    // out: [count]
} Segment;

// The delta rule on STATE_COLUMNS columns of one head's state.
typedef struct {
    float *state; // [key_dim, STATE_COLUMNS], aligned
    int key_dim, rows;
    const float *queries, *keys; // [rows, key_dim]
    const float *decays, *betas; // [rows]
    float *values;               // replaced by the outputs
    int value_stride;
    const float *next_state; // only prefetched
} DeltaRule;

typedef struct {
    const char *name;
    int panel_rows;

    Matmul matmul[LAYOUT_COUNT];
    // Makes one record from up to GROUP_COLUMNS values.
    void (*prepare_input[INPUT_KIND_COUNT])(const float *values, int count, void *record);
    void (*finish_panel)(const PanelFinish *finish);
    // Adds each row of a whole panel's products, times its weight, to the row of `out` that its route names.
    void (*scatter_panel)(const float *products, const ExpertRoute *routes, int rows, float *out, size_t out_stride);

    void (*attend)(const Segment *segment);
    // Folds a later segment into the running total.
    void (*merge)(Softmax *total, float *total_sums, Softmax part, const float *part_sums, int width);
    void (*delta_rule)(const DeltaRule *rule);

    // Single rows of any length. `out` may be the input.
    // out = in × weights × scale / sqrt(Σin² × square_scale + epsilon); `weights` may be NULL.
    void (*normalize)(const float *in, const float *weights, int count, float square_scale, float epsilon, float scale,
                      float *out);
    // out = in - mean(in).
    void (*centre)(const float *in, int count, float *out);
    // out += in.
    void (*accumulate)(const float *in, int count, float *out);
    // `rotation` is `pairs` cosines, then as many sines.
    void (*rotate)(float *head, const float *rotation, int pairs);
    // Pads `out` with zeros to a multiple of HEAD_ALIGNMENT.
    void (*narrow_to_f16)(const float *in, int count, uint16_t *out);
    // Rounds up to HEAD_ALIGNMENT values, padded with zeros. Returns their f16 scale: NaN if any is not finite.
    uint16_t (*narrow_to_q8_0)(const float *in, int count, int8_t *out);
    // out = in × scale, and × sigmoid(gate) unless that is NULL.
    void (*sigmoid_gate)(const float *in, float scale, const float *gate, int count, float *out);
    // out = in × silu(gate).
    void (*silu_gate)(const float *in, const float *gate, int count, float *out);
    // out = silu(Σ inputs[tap] × weights[tap × weight_stride]).
    void (*convolve)(const float *const *inputs, const float *weights, size_t weight_stride, int taps, int count,
                     float *out);
} CpuKernels;

// Each overwrites the entries that it does better, so a set for an extension builds on the one before it.
void kernels_add_portable(CpuKernels *kernels);
void kernels_add_avx2(CpuKernels *kernels);
void kernels_add_avx2_vnni(CpuKernels *kernels);
void kernels_add_avx512(CpuKernels *kernels);
void kernels_add_avx512_vnni(CpuKernels *kernels);
void kernels_add_avx512_bf16(CpuKernels *kernels);

// The name of the index'th set that this machine runs, slowest first; NULL past the last.
const char *cpu_kernels_name(int index);

// NULL names the best.
bool cpu_kernels_select(const char *name, CpuKernels *out, Error *err);
