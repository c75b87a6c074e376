// The parts of the full check.
#include "device/check/ops.h"
#include "quant/fold.h"

static const int CUTS[] = {1, 2, 31, 1, 7, 33, 3, 1, 50, 0};

typedef struct Part Part;

struct Part {
    const char *name;
    void (*check)(Rig *rig, const Part *part);
    WeightType type; // of the weights, or of the matmul that follows a mixer
    int rows;
    AttentionCase attention;
    GdnConfig gdn;
    void (*plain)(Rig *rig);
};

static void matmul(Rig *rig, const Part *part) {
    check_matmul_fully(rig, part->type);
}

// A device that cannot fold has no other kernels for this.
static void folded(Rig *rig, const Part *part) {
    rig->folds_weights = rig->target->can_fold;
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++)
        if (type_folds(type)) {
            check_matmul_briefly(rig, type, 1U << ACTIVATION_SILU);
            check_matmul_extremes(rig, type);
        }
    check_experts_briefly(rig, part->type);
}

// Mixing the types of K and V only moves V within a page, so short runs with no window are enough for that.
static void attention(Rig *rig, const Part *part) {
    AttentionCase form = part->attention;
    AttentionConfig *config = &form.config;
    for (config->key_type = KV_F16; config->key_type <= KV_Q8_0; config->key_type++)
        for (config->value_type = KV_F16; config->value_type <= KV_Q8_0; config->value_type++)
            if (config->key_type == config->value_type || (part->rows < SEGMENT_KEYS && !form.visibility.window))
                check_attention(rig, form, (MixerRun){part->rows, CUTS, .follower = part->type});
}

// An encoder's step has many short spans, or a long one.
static void two_way(Rig *rig, const Part *part) {
    static const int SHORT[] = {7, 1, 32, 33, 2, 16, 49, 5, 0};
    AttentionCase form = part->attention;
    check_two_way_attention(rig, form, SHORT);
    form.config.heads = form.config.kv_heads = 1;
    form.config.key_type = form.config.value_type = KV_Q8_0;
    check_two_way_attention(rig, form, (const int[]){3, part->rows, 0});
}

static void norms(Rig *rig, const Part *part) {
    (void)part;
    static const int WIDTHS[] = {1, 19, 256, 384, 1025};
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++)
        check_norms(rig, WIDTHS[i]);
}

static void gdn(Rig *rig, const Part *part) {
    GdnConfig config = part->gdn;
    check_gdn(rig, config, (MixerRun){part->rows, CUTS, .follower = part->type});
    config.tiled_heads = true;
    if (config.key_heads > 1)
        check_gdn(rig, config, (MixerRun){part->rows, CUTS, .follower = part->type});
    check_gdn(rig, config, (MixerRun){9, CUTS, part->type, .plain = true});
}

static void drafting(Rig *rig, const Part *part) {
    (void)part;
    check_drafting_ops(rig);
    for (KvType type = KV_F16; type <= KV_Q8_0; type++) {
        check_block_attention(rig, (AttentionCase){{3, 1, 64, .value_type = type}, .rotary_dim = 64});
        check_block_attention(rig, (AttentionCase){{1, 1, 128, .value_type = type}, .rotary_dim = 128});
    }
}

static void plain(Rig *rig, const Part *part) {
    part->plain(rig);
}

static const Part PARTS[] = {
    {"matmul and embed, F32", matmul, .type = WEIGHT_F32},
    {"matmul and embed, F16", matmul, .type = WEIGHT_F16},
    {"matmul and embed, BF16", matmul, .type = WEIGHT_BF16},
    {"matmul and embed, Q4_0", matmul, .type = WEIGHT_Q4_0},
    {"matmul and embed, Q4_1", matmul, .type = WEIGHT_Q4_1},
    {"matmul and embed, Q5_0", matmul, .type = WEIGHT_Q5_0},
    {"matmul and embed, Q5_1", matmul, .type = WEIGHT_Q5_1},
    {"matmul and embed, Q8_0", matmul, .type = WEIGHT_Q8_0},
    {"matmul and embed, Q4_K", matmul, .type = WEIGHT_Q4_K},
    {"matmul and embed, Q5_K", matmul, .type = WEIGHT_Q5_K},
    {"matmul and embed, Q6_K", matmul, .type = WEIGHT_Q6_K},
    {"matmul and embed, Q2_K", matmul, .type = WEIGHT_Q2_K},
    {"matmul and embed, Q3_K", matmul, .type = WEIGHT_Q3_K},
    {"matmul and embed, IQ4_NL", matmul, .type = WEIGHT_IQ4_NL},
    {"matmul and embed, IQ4_XS", matmul, .type = WEIGHT_IQ4_XS},
    {"matmul and embed, other IQ types, MXFP4", plain, .plain = check_other_palettes},
    {"matmul with folded weights", folded, .type = WEIGHT_Q4_K},
    {"matmul of mixed types", plain, .plain = check_mixed_products},
    {"matmul of picked rows", plain, .plain = check_output_rows},
    {"matmul with each activation", plain, .plain = check_activations},
    {"norms", .check = norms},
    {"experts, each layout", plain, .plain = check_experts_of_each_layout},
    {"experts, routing", plain, .plain = check_experts_routing},
    {"attention, width 32, three segments", attention, WEIGHT_Q8_0, 2 * SEGMENT_KEYS + 20,
     .attention = {{.heads = 2, .kv_heads = 1, .head_dim = 32}, .rotary_dim = 32, .normalized = true}},
    {"attention, width 42, odd groups", attention, WEIGHT_F16, 70,
     .attention = {{.heads = 6, .kv_heads = 2, .head_dim = 42}, .rotary_dim = 42, .amplitude = 1.2f}},
    {"attention, width 64, a large group", attention, WEIGHT_BF16, 35,
     .attention = {{.heads = 17, .kv_heads = 1, .head_dim = 64}, .rotary_dim = 64}},
    {"attention, width 128, two segments", attention, WEIGHT_Q4_1, SEGMENT_KEYS + 6,
     .attention = {{.heads = 1, .kv_heads = 1, .head_dim = 128}, .rotary_dim = 128, .normalized = true}},
    {"attention, width 256, gated", attention, WEIGHT_Q4_K, 40,
     .attention = {{.heads = 2, .kv_heads = 2, .head_dim = 256, .gated = true}, .rotary_dim = 64, .normalized = true}},
    {"attention, width 512", attention, WEIGHT_F32, 35,
     .attention = {{.heads = 2, .kv_heads = 1, .head_dim = 512}, .rotary_dim = 512, .normalized = true}},
    {"attention, queries scaled by position", attention, WEIGHT_Q8_0, 35,
     .attention = {{.heads = 2, .kv_heads = 1, .head_dim = 32}, .rotary_dim = 32, .query_scale_beta = 0.2f}},
    {"attention, window of 290, no RoPE", attention, WEIGHT_Q8_0, 2 * SEGMENT_KEYS + 60,
     .attention = {{.heads = 1, .kv_heads = 1, .head_dim = 32}, .visibility = {.window = 290}}},
    {"attention, window of 5, a scale", attention, WEIGHT_F16, SEGMENT_KEYS + 12,
     .attention = {{.heads = 3, .kv_heads = 1, .head_dim = 64}, .scale = 0.09f, .visibility = {.window = 5}}},
    {"attention, window of 64, width 128", attention, WEIGHT_Q4_0, 110,
     .attention = {{.heads = 2, .kv_heads = 2, .head_dim = 128}, .rotary_dim = 128, .visibility = {.window = 64}}},
    {"attention, window of 33, width 256", attention, WEIGHT_Q4_K, 70,
     .attention = {{.heads = 2, .kv_heads = 1, .head_dim = 256},
                   .rotary_dim = 256,
                   .visibility = {.window = 33},
                   .normalized = true}},
    {"attention, two-way, width 32", two_way, WEIGHT_F32, 2 * SEGMENT_KEYS + 9,
     .attention = {{.heads = 2, .kv_heads = 2, .head_dim = 32}, .rotary_dim = 0}},
    {"attention, two-way, with a window", two_way, WEIGHT_F32, SEGMENT_KEYS + 30,
     .attention = {{.heads = 2, .kv_heads = 1, .head_dim = 64}, .rotary_dim = 64, .visibility = {.window = 20}}},
    {"attention, unlike layers in one step", plain, .plain = check_unlike_layers},
    {"attention, values that are not finite", plain, .plain = check_attention_not_finite},
    {"attention, far into a sequence", plain, .plain = check_far_attention},
    {"rotations at far positions", plain, .plain = check_far_rotations},
    {"GDN, key width 128", gdn, WEIGHT_Q5_K, 40, .gdn = {1, 2, 128, 128, 4, false}},
    {"GDN, key width 19, odd sizes", gdn, WEIGHT_BF16, 70, .gdn = {2, 6, 19, 37, 3, false}},
    {"GDN, key width 8, no history", gdn, WEIGHT_F32, 9, .gdn = {2, 2, 8, 8, 1, false}},
    {"GDN, key width 129, long history", gdn, WEIGHT_Q4_0, 20, .gdn = {1, 2, 129, 48, MAX_CONV_TAPS, false}},
    {"GDN, key width 512", gdn, WEIGHT_F16, 9, .gdn = {1, 1, 512, 300, 4, false}},
    {"drafters' ops", .check = drafting},
    {"top-k", plain, .plain = check_top_k_fully},
};
_Static_assert(COUNT_OF(PARTS) == DEVICE_CHECK_PARTS, "check.h counts them");

const char *device_check_name(int part) {
    return PARTS[part].name;
}

static void run_part(Rig *rig, const void *argument) {
    const Part *part = argument;
    part->check(rig, part);
}

bool device_check_part(const CheckTarget *target, int part, Error *err) {
    return rig_run(target, run_part, &PARTS[part], err);
}
