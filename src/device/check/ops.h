// The checks of each op. Those marked "opens" start with a fresh device; the rest use the rig's.
#pragma once

#include "device/check/rig.h"

enum { BRIEF_COLUMNS = 768 }; // the limit that check_matmul_briefly and check_embedding need

void check_matmul_briefly(Rig *rig, WeightType type);
void check_embedding(Rig *rig, WeightType type);
// Opens. Sizes, extremes, epilogues, row independence and embedding.
void check_matmul_fully(Rig *rig, WeightType type);
// Open.
void check_other_palettes(Rig *rig);
void check_mixed_products(Rig *rig);
void check_output_rows(Rig *rig);

// Allows for the noise of rounding `inputs` to int8, up to this many standard deviations.
void expect_rounded_product(Rig *rig, const Weights *weights, const float *inputs, int rows, const float *got,
                            double deviations);

// Open.
void check_experts_briefly(Rig *rig, WeightType type);
void check_experts_of_a_prompt(Rig *rig); // enough rows to be sorted as a prompt's are, and a shared expert
void check_experts_of_each_layout(Rig *rig);
void check_experts_routing(Rig *rig);

// Values that int8, f16 and BF16 hold exactly, so that only float rounding is left and one wrong weight shows.
float *exact_inputs(Rig *rig, int rows, int columns);

// How a sequence goes through attention or GDN.
typedef struct {
    int rows;
    const int *cuts;     // in the second run, the steps' sizes cycle through these, which end with 0
    WeightType follower; // of the matmul that takes the op's output; F16 stands in if the width does not suit
    bool unfused_gdn;
} MixerRun;

// Open. The frequencies are filled in here.
void check_attention(Rig *rig, AttentionConfig config, bool normalized, MixerRun run);
void check_attention_not_finite(Rig *rig);
void check_far_rotations(Rig *rig);
void check_gdn(Rig *rig, GdnConfig config, MixerRun run);

// Opens. A block of rows after keys that were only stored, in each way that a drafter's layer may see them.
void check_draft_attention(Rig *rig, AttentionConfig config);
// Opens. Place, shift, convolve, and a shortlist of a head of this type.
void check_drafting_ops(Rig *rig, WeightType head);

// `row` is for the message.
void expect_selection(Rig *rig, int row, const TopLogits *got, const TopLogits *want, bool with_total);
// Open.
void check_select_briefly(Rig *rig, int vocabulary);
void check_select_fully(Rig *rig);
