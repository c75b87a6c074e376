// A model's dimensions and settings, the same from either kind of file.
#pragma once

#include <stdbool.h>

// Loaders refuse a model outside these bounds, so that int arithmetic on one row's dimensions cannot overflow.
enum {
    MAX_LAYERS = 256,
    MAX_WIDTH = 1 << 18, // of any activation row
    MAX_VOCABULARY = 1 << 21,
    MAX_CONTEXT = 1 << 24,
    MAX_HEAD_DIM = 512, // attention and GDN alike
    MAX_CONV_TAPS = 8,
    MAX_HEADS = 4096,
    MAX_TAPPED_LAYERS = 32,
    MAX_SELECTOR_RANK = 4096,
    MAX_SELECTOR_CANDIDATES = 256,
    MAX_EXPERTS = 1024,
    MAX_EXPERTS_USED = 32,
    EXPERT_ALIGNMENT = 32, // divides every width of a mixture, so that each expert's matrices are whole panels
};

typedef enum { FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_QWEN35 } Family;
typedef enum { MIXER_ATTENTION, MIXER_GDN } MixerKind;

// Which of an input's hidden states make its embedding. The numbers are GGUF's; FIRST and RANK are refused.
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST, POOLING_RANK } Pooling;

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

typedef struct {
    Family family;
    int layers, width, vocabulary;
    int ffn_width; // in a mixture, of the expert that all rows share; 0 if there is none
    int trained_context;
    float norm_epsilon;
    Pooling pooling;  // POOLING_NONE if it gives no embeddings
    bool only_embeds; // it was trained for that, or has no output head
    MixerKind mixers[MAX_LAYERS];
    AttentionConfig attention;
    GdnConfig gdn;         // zeroed when no layer uses it
    ExpertsConfig experts; // zeroed in a dense model
} ModelConfig;

// Which keys a row sees. Zeroed, those from the first up to its own.
typedef struct {
    int window;    // if not 0, only those less than this far from its own
    int sees_span; // whether the later rows of its span count too
} Visibility;

// What a DFlash drafter has beside its Qwen3 layers.
typedef struct {
    int block_size; // the anchor and the masks
    int mask_token;
    int tap_count, taps[MAX_TAPPED_LAYERS]; // the target's layers after which its residual is read
    int target_layers;                      // 0 if the file does not say
    Visibility visibility[MAX_LAYERS];
    float embedding_scale, logit_scale, logit_cap; // the last is 0 for none

    int conv_taps, conv_group; // these four are DFlash2's, and 0 otherwise
    int selector_rank, selector_candidates;
} DflashConfig;

// What the model's authors recommend. A negative value means that the file names none.
typedef struct {
    float temperature, top_p, min_p, repetition_penalty;
    int top_k;
} RecommendedSampling;

// The name that GGUF gives the architecture.
const char *architecture_name(Family family, bool has_experts);
const char *config_architecture(const ModelConfig *config);

// As --pooling spells it.
const char *pooling_name(Pooling pooling);

// As the flags spell it: "f16" or "q8_0".
const char *kv_type_name(KvType type);

// Writes `rotary_dim` values: the cosines, then the sines, of a position's angles.
void attention_rotation(const AttentionConfig *config, int position, float *out);

int config_count_layers(const ModelConfig *config, MixerKind kind);

// What DFlash2 projects a row to for one convolution: a weight for each side, tap and group of channels.
static inline int dflash_convolution_weights(const DflashConfig *dflash, int width) {
    return dflash->conv_group ? 2 * dflash->conv_taps * (width / dflash->conv_group) : 0;
}

// The width of a GDN layer's convolution: queries, keys and values.
int gdn_channels(const GdnConfig *gdn);
