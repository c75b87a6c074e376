// A model's dimensions and settings, the same from either kind of file.
#pragma once

#include "device/shapes.h"
#include "text/tokenizer.h"

// Loaders refuse a model outside these bounds, so that int arithmetic on one row's dimensions cannot overflow.
enum {
    MAX_LAYERS = 256,
    MAX_TAPPED_LAYERS = 32,
    MAX_SELECTOR_RANK = 4096,
    MAX_SELECTOR_CANDIDATES = 256,
};

typedef enum { FAMILY_LLAMA, FAMILY_QWEN2, FAMILY_QWEN3, FAMILY_QWEN35 } Family;
typedef enum { MIXER_ATTENTION, MIXER_GDN } MixerKind;

// Which of an input's hidden states make its embedding. The numbers are GGUF's; FIRST and RANK are refused.
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST, POOLING_RANK } Pooling;

typedef struct {
    Family family;
    int layers, width, vocabulary;
    int ffn_width; // in a mixture, of the expert that all rows share; 0 if there is none
    int trained_context;
    float norm_epsilon;
    Pooling pooling;    // POOLING_NONE if it gives no embeddings
    bool only_embeds;   // it was trained for that, or has no output head
    int window;         // the widest of the layers that keep only a window of K and V; 0 if none does
    bool bidirectional; // an encoder: each row sees all of its input, which must therefore be in one step
    MixerKind mixers[MAX_LAYERS];
    AttentionConfig attention;
    RopeTable rope;
    GdnConfig gdn;         // zeroed when no layer uses it
    ExpertsConfig experts; // zeroed in a dense model
} ModelConfig;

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

int config_count_layers(const ModelConfig *config, MixerKind kind);

// What DFlash2 projects a row to for one convolution: a weight for each side, tap and group of channels.
static inline int dflash_convolution_weights(const DflashConfig *dflash, int width) {
    return dflash->conv_group ? 2 * dflash->conv_taps * (width / dflash->conv_group) : 0;
}
