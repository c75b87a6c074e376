// The dimensions of the layers that ops compute, which hosts and kernels share.
#pragma once

#include <stdbool.h>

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

enum { PAGE_TOKENS = 32 }; // positions whose K and V a page holds

// The experts that a row takes, with the shared one, and those that all of a step's rows take.
enum { MAX_ROW_EXPERTS = MAX_EXPERTS_USED + 1, MAX_STEP_ROUTES = 512 * MAX_ROW_EXPERTS };

typedef struct {
    int keys, values, gates, floats;
} GdnJournalEntry;

// How keys or values are cached. KV_Q8_0 is int8, with an f16 scale for each 32 entries of a token's head.
typedef enum { KV_F16, KV_Q8_0 } KvType;

// Of 32 entries.
static inline int kv_block_bytes(KvType type) {
    return type == KV_Q8_0 ? 2 + 32 : 2 * 32;
}

typedef struct {
    int heads, kv_heads, head_dim;       // kv_heads divides heads
    bool gated;                          // each head's query is followed by an output gate of the same width
    int rotary_dim;                      // even; entry i pairs with i + rotary_dim / 2, and the rest do not rotate
    float frequencies[MAX_HEAD_DIM / 2]; // radians a position for each pair, with any RoPE scaling applied
    float amplitude;                     // multiplies cos and sin; 1 without YaRN
    KvType key_type, value_type;
} AttentionConfig;

// Gated DeltaNet.
typedef struct {
    int key_heads, value_heads; // key_heads divides value_heads
    int key_dim, value_dim, conv_taps;
    bool tiled_heads; // value head j reads key head j % key_heads (GGUF), not j / (value_heads / key_heads)
} GdnConfig;

// A mixture of experts: FFNs of which each row takes the `used` that a router scores highest.
typedef struct {
    int count, used;
    int width;
    bool renormalizes; // their weights are a softmax over those alone, not over all
} ExpertsConfig;

// Which keys a row sees. Zeroed, those from the first up to its own.
typedef struct {
    int window;    // if not 0, only those less than this far from its own
    int sees_span; // whether the later rows of its span count too
} Visibility;

// As the flags spell it: "f16" or "q8_0".
const char *kv_type_name(KvType type);

// Writes `rotary_dim` values: the cosines, then the sines, of a position's angles.
void attention_rotation(const AttentionConfig *config, int position, float *out);

// The width of a GDN layer's convolution: queries, keys and values.
int gdn_channels(const GdnConfig *gdn);
