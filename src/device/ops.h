// The closed set of ops that a model is a list of. Each works on the rows of the step that was last begun.
// Activations are dense row-major floats.
#pragma once

#include "device/step.h"
#include "device/top_logits.h"
#include "quant/layout.h"

typedef struct DeviceBuffer DeviceBuffer;

// Weights in a device's own layout, still quantised. Ops that are only measured or checked need no panels.
typedef struct {
    WeightType type;
    int rows, columns;
    const uint8_t *panels; // only the device that made the matrix looks inside
} DeviceMatrix;

// output (+)= scale × matrix[each row's token, or its position] + bias.
typedef struct {
    const DeviceMatrix *matrix; // [tokens or positions, width]
    bool by_position;           // no position may be past the matrix's last row
    float scale;                // 0 stands for 1
    bool adds;
    const DeviceBuffer *bias; // [width], or NULL
    DeviceBuffer *output;     // [rows, width]
} EmbedOp;

// Each row's rope_rotation. A GPU computes them on the host and copies them over, which ends a run of launches, so
// these ops belong at the start of a list.
typedef struct {
    const RopeTable *rope;
    DeviceBuffer *output; // [rows, rotation_floats(rope)]
} RotationsOp;

typedef struct {
    const DeviceMatrix *weights; // [N, K]; NULL ends the list
    DeviceBuffer *output;        // [rows, N]; NULL for the second product of EPILOGUE_GATED
    const DeviceBuffer *bias;    // [N], or NULL
} Product;

enum { MAX_PRODUCTS = 4, SHORTLIST_RUN = 32 };

// Several matrices times one input, which is normalised and quantised once for all of them.
typedef struct {
    const DeviceBuffer *input; // [rows, K]
    bool output_rows_only;     // the rows are the step's output rows, not all of its rows
    const DeviceBuffer *norm;  // [K]: RMS-normalises the input first; or NULL
    float epsilon;
    Epilogue epilogue;
    Activation activation; // EPILOGUE_ADD takes none
    Product products[MAX_PRODUCTS];

    // For a lone product with no bias: only these runs of SHORTLIST_RUN of its outputs, side by side in this order.
    const DeviceBuffer *shortlist; // [shortlist_runs] of int32_t, or NULL for all
    int shortlist_runs;

    bool consumes_input; // no later op reads it, so the op before may hand it over without storing it
} MatmulOp;

// output (+)= scale × norm(input) × weights + bias, into all or some of the output's columns.
typedef struct {
    const DeviceBuffer *input; // [rows, width]; may be the output if that is as wide
    bool output_rows_only;     // the rows are the step's output rows, not all of its rows
    int width;
    const DeviceBuffer *weights; // [width]; NULL leaves out the norm, which makes the op a scaled copy
    const DeviceBuffer *bias;    // [width], or NULL
    bool centres;                // LayerNorm, which subtracts the row's mean first, and not RMSNorm
    float epsilon;
    float scale; // 0 stands for 1
    bool adds;
    DeviceBuffer *output;           // [rows, output_width]
    int output_width, first_column; // an output_width of 0 stands for `width`
} NormOp;

// Normalises and rotates Q and K, stores K and V, then attends over what the pages hold. With no query, it only stores.
typedef struct {
    AttentionConfig config;
    Visibility visibility;
    float scale;   // of the scores; 0 stands for 1 / √head_dim
    bool windowed; // the pages are numbered by each span's window table, and every row is stored, cached or not
    const DeviceBuffer *query;                 // [rows, heads, head_dim], or [rows, heads, 2, head_dim] when gated
    const DeviceBuffer *key, *value;           // [rows, kv_heads, head_dim]
    const DeviceBuffer *query_norm, *key_norm; // [head_dim], or NULL
    float epsilon;
    const RopeTable *rope;         // NULL for a layer that knows no positions
    const DeviceBuffer *rotations; // the output of that table's OP_ROTATIONS
    DeviceBuffer *pages;           // this layer's, of attention_page_bytes each
    DeviceBuffer *output;          // [rows, heads, head_dim]
} AttentionOp;

// FFNs of one width F, with each kind of matrix stacked in the order of the experts.
typedef struct {
    const DeviceBuffer *scores;    // [rows, experts]
    const DeviceMatrix *gate, *up; // [experts × F, K]; NULL if the op has no such experts
    const DeviceMatrix *down;      // [experts × K, F]
} ExpertBank;

// A row takes the routed experts that score highest, ties going to the lower number, each weighted by a softmax of the
// scores. Every row takes the one shared expert, weighted by the sigmoid of its score.
typedef enum { BANK_ROUTED, BANK_SHARED, BANKS } BankKind;

// Σ weight × W_down · (silu(W_gate · u) × W_up · u) over the experts that each row takes, with u = norm(input).
typedef struct {
    ExpertsConfig config;
    const DeviceBuffer *input; // [rows, K]
    bool output_rows_only;     // the rows are the step's output rows, not all of its rows
    const DeviceBuffer *norm;  // [K]: RMS-normalises the input first; or NULL
    float epsilon;
    Epilogue epilogue; // EPILOGUE_STORE or EPILOGUE_ADD
    ExpertBank banks[BANKS];
    DeviceBuffer *output; // [rows, K]; may be the input
} ExpertsOp;

// A layer's room for drafts (step.h): [journals, rows] of what the op needs for each. Zeroed if no span has any.
typedef struct {
    DeviceBuffer *entries;
    int rows;
} Journals;

// All of a Gated DeltaNet layer between its projections: convolution, delta rule and gated norm.
typedef struct {
    GdnConfig config;
    const DeviceBuffer *qkv;                  // [rows, gdn_channels]
    const DeviceBuffer *gate;                 // [rows, value_heads, value_dim]
    const DeviceBuffer *alpha, *beta;         // [rows, value_heads]
    const DeviceBuffer *conv;                 // [conv_taps, gdn_channels]; the last tap weights the current row
    const DeviceBuffer *decay_rate, *dt_bias; // [value_heads]
    const DeviceBuffer *norm;                 // [value_dim]
    float epsilon;
    DeviceBuffer *states; // this layer's, of gdn_state_bytes each
    Journals journals;    // of gdn_journal_entry(config).floats
    DeviceBuffer *output; // [rows, value_heads, value_dim]
} GdnOp;

// Gives each row the input of the row before it in its sequence. Its recurrent state is the last input.
typedef struct {
    const DeviceBuffer *input; // [rows, width]; or NULL, with spans of one row, to write no state and no journal
    int width;
    DeviceBuffer *states; // [states, width]
    Journals journals;    // of `width`
    DeviceBuffer *output; // [rows, width]
} ShiftOp;

// A convolution along the rows of each span, whose earlier rows count as zeros. With c a column:
// output[i, c] (+)= Σ (base[side, τ, c] + weights[i, side, τ, c / group]) × input[i - τ, c]
typedef struct {
    const DeviceBuffer *input;   // [rows, width]
    const DeviceBuffer *base;    // [2, taps, width]
    const DeviceBuffer *weights; // [rows, 2, taps, width / group]
    int width, taps, group, side;
    bool adds;
    DeviceBuffer *output; // [rows, width]
} ConvolveOp;

// Adds each input to the output in turn, so that every device which is given the same ones gets the same bits.
typedef struct {
    const DeviceBuffer *inputs[MAX_CARDS]; // [rows, width]
    int count, width;
    DeviceBuffer *output; // [rows, width]
} AddOp;

// Copies the step's output rows side by side.
typedef struct {
    const DeviceBuffer *input; // [rows, width]
    int width;
    DeviceBuffer *output; // [output rows, width]
} GatherOp;

// Reduces each output row's logits to a TopLogits. `count`, `wanted` and `with_totals` may change between runs.
typedef struct {
    const DeviceBuffer *logits; // [output rows, width]
    int width, count;           // only the first `count` of a row are looked at
    int wanted;                 // up to MAX_CANDIDATES
    bool with_totals;
    DeviceBuffer *output; // [output rows] of TopLogits
} TopKOp;

typedef enum {
    OP_EMBED,
    OP_ROTATIONS,
    OP_MATMUL,
    OP_NORM,
    OP_ATTENTION,
    OP_EXPERTS,
    OP_GDN,
    OP_SHIFT,
    OP_CONVOLVE,
    OP_ADD,
    OP_GATHER,
    OP_TOP_K,
    OP_KINDS,
} OpKind;

// Once an op is prepared, its buffers and `output_rows_only` may still change, but its shapes and options may not.
typedef struct {
    OpKind kind;
    union {
        EmbedOp embed;
        RotationsOp rotations;
        MatmulOp matmul;
        NormOp norm;
        AttentionOp attention;
        ExpertsOp experts;
        GdnOp gdn;
        ShiftOp shift;
        ConvolveOp convolve;
        AddOp add;
        GatherOp gather;
        TopKOp top_k;
    };
    int variant; // which of the device's kernels run it; device_prepare chooses
} Op;

const char *op_name(OpKind kind);

static inline int matmul_product_count(const MatmulOp *op) {
    int count = 0;
    while (count < MAX_PRODUCTS && op->products[count].weights)
        count++;
    return count;
}

// The width of one product's output.
static inline int matmul_output_width(const MatmulOp *op, int product) {
    return op->shortlist ? op->shortlist_runs * SHORTLIST_RUN : op->products[product].weights->rows;
}

static inline int norm_output_width(const NormOp *op) {
    return op->output_width ?: op->width;
}

// The rows that an op with this `output_rows_only` works on.
static inline int op_rows(const Step *step, bool output_rows_only) {
    return output_rows_only ? step->output_count : step->row_count;
}

// Zeroed if there are no experts.
typedef struct {
    int count, used;    // of the routed ones; 1 and 0 for a shared expert alone
    int columns, width; // K, and the larger F
    uint32_t layouts;   // a bit for each Layout that their matrices have
} ExpertLimits;

// The most that a device will be asked for, from which it sizes its scratch.
typedef struct {
    // Of steps. The caller sets these.
    int rows, output_rows;
    int context; // positions of any one sequence
    int pages;   // entries in all of a step's page tables, as for step_new

    // Of ops. They start as zeros, and op_widen_limits raises them.
    int columns;                  // of a matrix or a norm
    int columns_of[LAYOUT_COUNT]; // of a matmul's matrices in each layout
    int heads, head_entries;      // of an attention op: its query heads, and their widths together, once padded
    GdnConfig gdn;
    ExpertLimits experts;
    int vocabulary;
} DeviceLimits;

// Makes room for an op. It reads only shapes, so the op's buffers and panels may be NULL.
void op_widen_limits(const Op *op, DeviceLimits *limits);
