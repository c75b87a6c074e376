// What a model asks of a device: memory that it never looks into, and a few coarse ops over the rows of a step.
// Activations are dense row-major floats. Ops may run later, in order; they never allocate, and only `wait` can fail.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "base/sizes.h"
#include "device/shapes.h"
#include "device/step.h"
#include "device/top_logits.h"
#include "format/tensor.h"

typedef struct DeviceBuffer DeviceBuffer;
typedef struct DeviceMatrix DeviceMatrix; // weights in the device's own layout, still quantised

typedef enum {
    EPILOGUE_STORE,  // each output = its product, plus its bias
    EPILOGUE_ADD,    // each output += its product
    EPILOGUE_SWIGLU, // the first output = silu(first product) × second product
} Epilogue;

typedef struct {
    const DeviceMatrix *weights; // [N, K]; NULL ends the list
    DeviceBuffer *output;        // [rows, N]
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
    Product products[MAX_PRODUCTS];

    // For a lone product with no bias: only these runs of SHORTLIST_RUN of its outputs, side by side in this order.
    const DeviceBuffer *shortlist; // [shortlist_runs] of int32_t, or NULL for all
    int shortlist_runs;
} MatmulOp;

// FFNs of one width F, with each kind of matrix stacked in the order of the experts.
typedef struct {
    const DeviceBuffer *scores;    // [rows, experts]; NULL if the op has no such experts
    const DeviceMatrix *gate, *up; // [experts × F, K]
    const DeviceMatrix *down;      // [experts × K, F]
} ExpertBank;

// A row takes the routed experts that score highest, ties going to the lower number, each weighted by a softmax of the
// scores. Every row takes the one shared expert, weighted by the sigmoid of its score.
typedef enum { BANK_ROUTED, BANK_SHARED, BANKS } BankKind;

// Σ weight × W_down · (silu(W_gate · u) × W_up · u) over the experts that each row takes, with u = norm(input).
typedef struct {
    const ExpertsConfig *config;
    const DeviceBuffer *input; // [rows, K]
    bool output_rows_only;     // as in a matmul, like the next three
    const DeviceBuffer *norm;
    float epsilon;
    Epilogue epilogue; // to store or to add
    ExpertBank banks[BANKS];
    DeviceBuffer *output; // [rows, K]; may be the input
} ExpertsOp;

// Normalises and rotates Q and K, stores K and V, then attends over what the pages hold.
// With no query, it only stores.
typedef struct {
    const AttentionConfig *config;
    Visibility visibility;
    const DeviceBuffer *query;                 // [rows, heads, head_dim], or [rows, heads, 2, head_dim] when gated
    const DeviceBuffer *key, *value;           // [rows, kv_heads, head_dim]
    const DeviceBuffer *query_norm, *key_norm; // [head_dim], or NULL
    float epsilon;
    const DeviceBuffer *rotations; // from the `rotations` op
    DeviceBuffer *pages;           // this layer's, of attention_page_bytes each
    DeviceBuffer *output;          // [rows, heads, head_dim]
} AttentionOp;

// A layer's room for drafts (step.h): [logs, rows] of what the op needs for each. Zeroed if no span has any.
typedef struct {
    DeviceBuffer *entries;
    int rows;
} Journals;

// All of a Gated DeltaNet layer between its projections: convolution, delta rule and gated norm.
typedef struct {
    const GdnConfig *config;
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

// Copies rows into some of the columns of wider ones.
typedef struct {
    const DeviceBuffer *input; // [rows, width]; may be the output if that is as wide
    int width;
    const DeviceBuffer *norm; // [width]: RMS-normalises them; or NULL
    float epsilon, scale;
    DeviceBuffer *output; // [rows, output_width]
    int output_width, first_column;
} PlaceOp;

// Gives each row the input of the row before it in its sequence. The state that a slot carries is the last input.
typedef struct {
    const DeviceBuffer *input; // [rows, width]; or NULL, with spans of one row, to leave slots and logs as they are
    int width;
    DeviceBuffer *states; // [slots, width]
    Journals journals;    // of `width`
    DeviceBuffer *output; // [rows, width]
} ShiftOp;

// DFlash2's convolution along the rows of each span, whose earlier rows count as zeros. With c a column:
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
    DeviceBuffer *output;
} AddOp;

// Where a device leaves rows for others. Only devices look inside.
typedef struct {
    void *memory;
    void *sent; // a GPU's event
    void *card; // whose memory that is; NULL for the host's
} Outbox;

// Reduces each output row's logits to a TopLogits.
typedef struct {
    const DeviceBuffer *logits; // [output rows, width]
    int width, count;           // only the first `count` of a row are looked at
    int wanted;                 // up to MAX_CANDIDATES
    bool with_totals;
    DeviceBuffer *output; // [output rows] of TopLogits
} TopKOp;

// Zeroed if there are no experts.
typedef struct {
    int count, used;    // of the routed ones; 1 and 0 for a shared expert alone
    int columns, width; // K, and the larger F
    uint32_t layouts;   // a bit for each that their matrices have
} ExpertLimits;

// The most that any op will be asked for.
typedef struct {
    int columns; // of a matrix
    int context;
    int heads, head_dim; // of attention
    GdnConfig gdn;       // zeroed if there is none
    ExpertLimits experts;
    int output_rows, vocabulary;
    int pages; // entries in all of a step's page tables
} DeviceLimits;

// Ceilings, as measured.
typedef struct {
    double bytes_per_second;         // of reading memory
    double multiply_adds_per_second; // of int8
} DeviceRates;

typedef struct Device Device;

struct Device {
    bool unfused_gdn; // set it to run the delta rule an operation at a time, for comparison

    // Memory lives until the device closes. `contents` is NULL for a buffer that starts undefined.
    DeviceBuffer *(*new_buffer)(Device *device, size_t bytes, const void *contents, Error *err);
    DeviceMatrix *(*new_matrix)(Device *device, const Tensor *tensor, Error *err);
    bool (*new_outbox)(Device *device, size_t bytes, Outbox *out, Error *err);
    bool (*reserve)(Device *device, const DeviceLimits *limits, Error *err);
    void (*close)(Device *device);

    // What new_matrix and reserve would take.
    size_t (*matrix_bytes)(Device *device, const Tensor *tensor);
    size_t (*scratch_bytes)(Device *device, const DeviceLimits *limits);

    // Between steps. Offsets are in bytes, and the host's memory is done with when the call returns. Reading fails
    // only if the device has, and the next `wait` then says why.
    void (*copy)(Device *device, DeviceBuffer *buffer, size_t from, size_t to, size_t bytes);
    bool (*read)(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes);
    void (*write)(Device *device, DeviceBuffer *buffer, size_t offset, const void *in, size_t bytes);

    // Names the step that later ops work on. It must not change until they are submitted.
    void (*begin)(Device *device, const Step *step);
    // [rows, K]: each token's row of the matrix.
    void (*embed)(Device *device, const DeviceMatrix *embedding, DeviceBuffer *output);
    // [rows, rotary_dim]: the cosines, then the sines, of each row's position.
    void (*rotations)(Device *device, const AttentionConfig *config, DeviceBuffer *output);
    void (*matmul)(Device *device, const MatmulOp *op);
    void (*experts)(Device *device, const ExpertsOp *op);
    void (*attention)(Device *device, const AttentionOp *op);
    void (*gdn)(Device *device, const GdnOp *op);
    void (*place)(Device *device, const PlaceOp *op);
    void (*shift)(Device *device, const ShiftOp *op);
    void (*convolve)(Device *device, const ConvolveOp *op);
    void (*add)(Device *device, const AddOp *op);
    // Receiving takes what was last sent, once it is there, and the host waits for neither. Nothing more may be sent
    // until every receiver has run. A GPU receives from the CPU and from its own vendor's, and the CPU from no GPU.
    void (*send)(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox);
    void (*receive)(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer);
    // [output rows, width] from [rows, width].
    void (*gather_outputs)(Device *device, const DeviceBuffer *input, int width, DeviceBuffer *output);
    void (*top_k)(Device *device, const TopKOp *op);
    // Sets the ops going. A device that is given the same ones again may replay them at less cost.
    void (*submit)(Device *device);
    // Finishes the ops and gives the first `bytes` of a buffer, valid until the next call. With 0 bytes, `result` may
    // be NULL.
    const void *(*wait)(Device *device, const DeviceBuffer *result, size_t bytes, Error *err);

    // Takes about a second, and a few hundred MiB for that long.
    bool (*measure)(Device *device, DeviceRates *rates, Error *err);
};

// Heads' widths are padded to this in pages and slots, so that kernels have no tails there.
enum { HEAD_ALIGNMENT = 32 };

static inline size_t attention_page_bytes(const AttentionConfig *config) {
    const size_t blocks = (size_t)config->kv_heads * DIVIDE_UP(config->head_dim, HEAD_ALIGNMENT) * PAGE_TOKENS;
    return blocks * (kv_block_bytes(config->key_type) + kv_block_bytes(config->value_type));
}

static inline size_t gdn_state_bytes(const GdnConfig *config) {
    const size_t state = (size_t)config->value_heads * config->key_dim * ROUND_UP(config->value_dim, HEAD_ALIGNMENT);
    const size_t history = (size_t)(config->conv_taps - 1) * gdn_channels(config);
    return (state + ROUND_UP(history, HEAD_ALIGNMENT)) * sizeof(float);
}

static inline GdnJournalEntry gdn_journal_entry(const GdnConfig *config) {
    const int keys = gdn_channels(config), values = keys + config->key_heads * config->key_dim;
    const int gates = values + config->value_heads * config->value_dim;
    return (GdnJournalEntry){keys, values, gates, gates + 2 * config->value_heads};
}
