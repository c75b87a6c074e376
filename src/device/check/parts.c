// The parts of the full check.
#include "device/check/ops.h"

enum { SEGMENT = 256 }; // keys, on every device
static const int CUTS[] = {1, 2, 31, 1, 7, 33, 3, 1, 50, 0};

typedef struct Part Part;

struct Part {
    const char *name;
    void (*check)(Rig *rig, const Part *part);
    WeightType type; // of the weights, or of the matmul that follows a mixer
    int rows;
    struct {
        int heads, kv_heads, head_dim, rotary_dim;
        bool gated, normalized;
        float amplitude;
    } attention;
    GdnConfig gdn;
    void (*plain)(Rig *rig);
};

static void matmul(Rig *rig, const Part *part) {
    check_matmul_fully(rig, part->type);
}

static void attention(Rig *rig, const Part *part) {
    AttentionConfig config = {
        .heads = part->attention.heads,
        .kv_heads = part->attention.kv_heads,
        .head_dim = part->attention.head_dim,
        .gated = part->attention.gated,
        .rotary_dim = part->attention.rotary_dim,
        .amplitude = part->attention.amplitude,
    };
    for (config.key_type = KV_F16; config.key_type <= KV_Q8_0; config.key_type++)
        for (config.value_type = KV_F16; config.value_type <= KV_Q8_0; config.value_type++)
            if (part->rows < SEGMENT || config.key_type == config.value_type) // mixing them only moves V within a page
                check_attention(rig, config, part->attention.normalized,
                                (MixerRun){part->rows, CUTS, .follower = part->type});
}

static void gdn(Rig *rig, const Part *part) {
    GdnConfig config = part->gdn;
    check_gdn(rig, config, (MixerRun){part->rows, CUTS, .follower = part->type});
    config.tiled_heads = true;
    if (config.key_heads > 1)
        check_gdn(rig, config, (MixerRun){part->rows, CUTS, .follower = part->type});
    check_gdn(rig, config, (MixerRun){9, CUTS, part->type, .unfused_gdn = true});
}

static void drafting(Rig *rig, const Part *part) {
    check_drafting_ops(rig, part->type);
    for (KvType type = KV_F16; type <= KV_Q8_0; type++) {
        check_draft_attention(rig, (AttentionConfig){3, 1, 64, .rotary_dim = 64, .amplitude = 1, .value_type = type});
        check_draft_attention(rig, (AttentionConfig){1, 1, 128, .rotary_dim = 128, .amplitude = 1, .value_type = type});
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
    {"matmul of mixed types", plain, .plain = check_mixed_products},
    {"matmul of picked rows", plain, .plain = check_output_rows},
    {"experts, each layout", plain, .plain = check_experts_of_each_layout},
    {"experts, routing", plain, .plain = check_experts_routing},
    {"attention, width 32, three segments", attention, WEIGHT_Q8_0, 2 * SEGMENT + 20,
     .attention = {2, 1, 32, 32, false, true, 1}},
    {"attention, width 42, odd groups", attention, WEIGHT_F16, 70, .attention = {6, 2, 42, 42, false, false, 1.2f}},
    {"attention, width 64, a large group", attention, WEIGHT_BF16, 35, .attention = {17, 1, 64, 64, false, false, 1}},
    {"attention, width 128, two segments", attention, WEIGHT_Q4_1, SEGMENT + 6,
     .attention = {1, 1, 128, 128, false, true, 1}},
    {"attention, width 256, gated", attention, WEIGHT_Q4_K, 40, .attention = {2, 2, 256, 64, true, true, 1}},
    {"attention, width 512", attention, WEIGHT_F32, 35, .attention = {2, 1, 512, 512, false, true, 1}},
    {"attention, values that are not finite", plain, .plain = check_attention_not_finite},
    {"rotations at far positions", plain, .plain = check_far_rotations},
    {"GDN, key width 128", gdn, WEIGHT_Q5_K, 40, .gdn = {1, 2, 128, 128, 4, false}},
    {"GDN, key width 19, odd sizes", gdn, WEIGHT_BF16, 70, .gdn = {2, 6, 19, 37, 3, false}},
    {"GDN, key width 8, no history", gdn, WEIGHT_F32, 9, .gdn = {2, 2, 8, 8, 1, false}},
    {"GDN, key width 129, long history", gdn, WEIGHT_Q4_0, 20, .gdn = {1, 2, 129, 48, MAX_CONV_TAPS, false}},
    {"GDN, key width 512", gdn, WEIGHT_F16, 9, .gdn = {1, 1, 512, 300, 4, false}},
    {"drafters' ops", drafting, .type = WEIGHT_Q6_K},
    {"select", plain, .plain = check_select_fully},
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
