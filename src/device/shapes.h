// The dimensions of the layers that ops compute, and of their state, which hosts and kernels share.
#pragma once

#include <stdbool.h>

#include "base/sizes.h"

// Loaders refuse a model outside these bounds, so that int arithmetic on one row's dimensions cannot overflow.
enum {
    MAX_WIDTH = 1 << 18, // of any activation row
    MAX_CONTEXT = 1 << 24,
    MAX_HEAD_DIM = 512, // attention and GDN alike
    MAX_CONV_TAPS = 8,
    MAX_HEADS = 4096,
    MAX_EXPERTS = 1024,
    MAX_EXPERTS_USED = 32,
    EXPERT_ALIGNMENT = 32, // divides every width of a mixture, so that each expert's matrices are whole panels
};

enum {
    PAGE_TOKENS = 32,    // positions whose K and V a page holds
    HEAD_ALIGNMENT = 32, // heads are padded to a multiple of this in pages and states, so kernels have no tails there
    SEGMENT_KEYS = 256,  // attention sums each segment of keys afresh, and merges the segments in order
};

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_SILU,      // x σ(x)
    ACTIVATION_GELU_TANH, // x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2
    ACTIVATION_GELU_ERF,  // x (1 + erf(x / √2)) / 2
    ACTIVATION_COUNT,
} Activation;

// What becomes of a matmul's products.
typedef enum {
    EPILOGUE_STORE, // each output = activation(its product + its bias)
    EPILOGUE_ADD,   // each output += its product + its bias
    EPILOGUE_GATED, // the first output = activation(first product + its bias) × (second product + its bias)
} Epilogue;

// How keys or values are cached. KV_Q8_0 is int8, with an f16 scale for each 32 entries of a token's head.
typedef enum { KV_F16, KV_Q8_0 } KvType;

// The bytes of 32 entries.
static inline int kv_block_bytes(KvType type) {
    return type == KV_Q8_0 ? 2 + 32 : 2 * 32;
}

// As the flags spell it: "f16" or "q8_0".
const char *kv_type_name(KvType type);

typedef struct {
    int heads, kv_heads, head_dim; // kv_heads divides heads
    bool gated;                    // each head's query is followed by an output gate of the same width
    KvType key_type, value_type;
} AttentionConfig;

static inline size_t attention_page_bytes(const AttentionConfig *config) {
    const size_t blocks = (size_t)config->kv_heads * DIVIDE_UP(config->head_dim, HEAD_ALIGNMENT) * PAGE_TOKENS;
    return blocks * (kv_block_bytes(config->key_type) + kv_block_bytes(config->value_type));
}

// Which keys a row sees. Zeroed, those from the first up to its own.
typedef struct {
    int window;    // if not 0, only those less than this far from its own
    int sees_span; // whether the later rows of its span count too
} Visibility;

// What position does to queries and keys. Layers with the same table share its rotations.
typedef struct {
    int rotary_dim;                      // even; entry i pairs with i + rotary_dim / 2, and the rest do not rotate
    float frequencies[MAX_HEAD_DIM / 2]; // radians a position for each pair, with any RoPE scaling applied
    float amplitude;                     // multiplies cos and sin; 1 without YaRN
    float query_scale_beta;              // if not 0, a query is multiplied by 1 + β ln(1 + ⌊position / context⌋)
    int query_scale_context;
} RopeTable;

// A row's rotation is the cosines of its position's angles, then their sines, and last the factor for its queries.
static inline int rotation_floats(const RopeTable *rope) {
    return rope->rotary_dim + 1;
}

void rope_rotation(const RopeTable *rope, int position, float *out);

// Gated DeltaNet.
typedef struct {
    int key_heads, value_heads; // key_heads divides value_heads
    int key_dim, value_dim, conv_taps;
    bool tiled_heads; // value head j reads key head j % key_heads (GGUF), not j / (value_heads / key_heads)
} GdnConfig;

// The width of a GDN layer's convolution: queries, keys and values.
int gdn_channels(const GdnConfig *gdn);

// The keys that a state has room for. A GPU loads them four at a time.
static inline int gdn_key_stride(const GdnConfig *config) {
    return ROUND_UP(config->key_dim, 4);
}

// One layer's part of a recurrent state.
size_t gdn_state_bytes(const GdnConfig *config);

// A draft's entry in a GDN layer's journal: the convolution's input, then at these offsets the unit keys, the values,
// and each head's decay and β.
typedef struct {
    int keys, values, gates, floats;
} GdnJournalEntry;

GdnJournalEntry gdn_journal_entry(const GdnConfig *config);

// A mixture of experts: FFNs of which each row takes the `used` that a router scores highest.
typedef struct {
    int count, used;
    int width;
    bool renormalizes; // their weights are a softmax over those alone, not over all
} ExpertsConfig;
