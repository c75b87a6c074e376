// The parts that families share, each with the usual names of its tensors.
#pragma once

#include "model/graph/builder.h"

// The names of a matrix and of its bias, from their stems.
typedef struct {
    TensorName weight, bias;
} LinearNames;

#define LINEAR(gguf, folder)                         \
    (LinearNames) {                                  \
        {gguf ".weight", folder ".weight", false}, { \
            gguf ".bias", folder ".bias", false      \
        }                                            \
    }
#define TENSOR(gguf, folder) ((TensorName){gguf, folder, false})
#define NO_JOIN ((LinearNames){0})

#define ATTENTION_NORM TENSOR("attn_norm.weight", "input_layernorm.weight")
#define FFN_NORM TENSOR("ffn_norm.weight", "post_attention_layernorm.weight")
#define OUTPUT_NORM TENSOR("output_norm.weight", "norm.weight")

// `spec` describes the matrix, but for its name. A join of matrices has a twin for their biases, named by `join`.
Projection linear(Builder *b, LinearNames names, TensorSpec spec, bool biased, LinearNames join);

// scale × embedding[token].
Value embed_tokens(Builder *b, float scale);

// Ends the forward pass with the output head, or with the embedding if the file ties them.
void output_logits(Builder *b, Value hidden);

typedef struct {
    LinearNames query, key, value, output;
} AttentionNames;

typedef struct {
    AttentionConfig config;
    const RopeTable *rope; // NULL for a layer that knows no positions; it must live as long as the checkpoint
    Visibility visibility;
    float scale; // of the scores; 0 for 1 / √head_dim
    bool qkv_bias, output_bias;
    bool normalises_heads;       // each head's query and key pass through an RMSNorm
    bool interleaved_in_gguf;    // a GGUF has each head's RoPE pairs adjacent
    const AttentionNames *names; // NULL for those of transformers' decoders
} AttentionSpec;

// W_out · attention(W_q · x, W_k · x, W_v · x).
Value attention(Builder *b, Value x, AttentionSpec spec);

// All of attention() that later rows depend on.
void store_keys_and_values(Builder *b, Value x, AttentionSpec spec);

// W_out · gdn(W_qkv · x, W_gate · x, W_α · x, W_β · x).
Value gated_delta_net(Builder *b, Value x, const GdnConfig *config);

// W_down · (activation(W_gate · x) × W_up · x), or if the model has experts:
// Σ p_e × Expert_e(x) over those that the router chooses, + σ(w · x) × Shared(x).
Value feed_forward(Builder *b, Value x, Activation activation);

// What a dense FFN's inner columns are divided along.
AxisId ffn_axis(Builder *b);
