// What is known of every model, whatever its family and whichever kind of file it came from.
#pragma once

#include "device/shapes.h"
#include "text/tokenizer.h"

enum { MAX_LAYERS = 256 };

// Which of an input's hidden states make its embedding. The numbers are GGUF's; POOLING_RANK is refused.
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST, POOLING_RANK } Pooling;

// It holds no pointer, so its bytes can be part of a cache's key.
typedef struct {
    char architecture[16]; // as GGUF names the family
    int layers, width, vocabulary;
    int ffn_width; // in a mixture, of the expert that all rows share; 0 if there is none
    int trained_context;
    float norm_epsilon;
    bool tied;                 // the embedding stands in for an output head that the file lacks
    AttentionConfig attention; // of the layers that see the whole context; the graph has each layer's own
    RopeTable rope;            // of those same layers, with the user's overrides
    bool multimodal_rope;      // the file divides the rotated pairs among time, height and width
    ExpertsConfig experts;     // zeroed in a dense model
    int window;                // the widest of the layers that keep only a window of K and V; 0 if none does
    bool bidirectional;        // an encoder: each row sees all of its input, which must therefore be in one step
    Pooling pooling;           // POOLING_NONE if it gives no embeddings
    bool only_embeds;          // it was trained for that, or has no output head

    // Of a drafter that fills in a block of masks after the anchor, in one pass. The size is 0 for any other model.
    int block_size, mask_token;
} ModelConfig;

// What the model's authors recommend. A negative value means that the file names none.
typedef struct {
    float temperature, top_p, min_p, repetition_penalty;
    int top_k;
} RecommendedSampling;

// As --pooling spells it.
const char *pooling_name(Pooling pooling);
