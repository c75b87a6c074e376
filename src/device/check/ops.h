// The checks of each op. Each starts with a fresh device, unless it says that it uses the rig's.
#pragma once

#include "device/check/rig.h"

// The brief checks of matrices use the rig's device, which must have reserved this many columns.
enum { BRIEF_COLUMNS = 768 };
void check_matmul_briefly(Rig *rig, WeightType type, uint32_t activations); // a bit for each Activation to try
void check_matmul_extremes(Rig *rig, WeightType type);
void check_shortlist(Rig *rig, WeightType type);
void check_embedding(Rig *rig, WeightType type);

// Sizes, extremes, epilogues, row independence and embedding.
void check_matmul_fully(Rig *rig, WeightType type);
void check_other_palettes(Rig *rig);
void check_mixed_products(Rig *rig);
void check_activations(Rig *rig);
void check_output_rows(Rig *rig);

// Allows for the noise of rounding `inputs` to int8, up to this many standard deviations.
void expect_rounded_product(Rig *rig, const Weights *weights, const float *inputs, int rows, const float *got,
                            double deviations);

// Values that int8, f16 and BF16 hold exactly, so that only float rounding is left and one wrong weight shows.
float *exact_inputs(Rig *rig, int rows, int columns);

void check_norms(Rig *rig, int width);

void check_experts_briefly(Rig *rig, WeightType type);
void check_experts_of_a_prompt(Rig *rig); // enough rows to be sorted as a prompt's are, and a shared expert
void check_experts_of_each_layout(Rig *rig);
void check_experts_routing(Rig *rig);

// How a sequence goes through attention or GDN.
typedef struct {
    int rows;
    const int *cuts;     // in the second run, the steps' sizes cycle through these, which end with 0
    WeightType follower; // of the matmul that takes the op's output; F16 stands in if the width does not suit
    bool plain;          // the op's plain variant runs
} MixerRun;

// An attention layer to check. Its RoPE's frequencies are the check's own.
typedef struct {
    AttentionConfig config;
    int rotary_dim;  // 0 for no RoPE
    float amplitude; // 0 stands for 1
    float query_scale_beta;
    float scale; // as in AttentionOp
    Visibility visibility;
    bool normalized; // it has norms for queries and keys
} AttentionCase;

// Causal attention, with or without a window.
void check_attention(Rig *rig, AttentionCase form, MixerRun run);
// Whole sequences of these lengths, which end with 0, together in one step and then each alone.
void check_two_way_attention(Rig *rig, AttentionCase form, const int *lengths);
// A block of rows after keys that were only stored, in each way that a drafter's layer may see them.
void check_block_attention(Rig *rig, AttentionCase form);
void check_unlike_layers(Rig *rig);
void check_attention_not_finite(Rig *rig);
void check_far_attention(Rig *rig);
void check_far_rotations(Rig *rig);

void check_gdn(Rig *rig, GdnConfig config, MixerRun run);

// Shift and convolve.
void check_drafting_ops(Rig *rig);

// `row` is for the message.
void expect_top_logits(Rig *rig, int row, const TopLogits *got, const TopLogits *want, bool with_total);
void check_top_k_briefly(Rig *rig, int vocabulary);
void check_top_k_fully(Rig *rig);
