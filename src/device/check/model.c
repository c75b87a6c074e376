// The quick check that comes before a model is loaded: the kernels that its ops will run, at small sizes.
#include <math.h>

#include "device/check/ops.h"

// The long run passes the first segment of keys, both in a large step and in small ones.
enum { LONG_ROWS = SEGMENT_KEYS + 6, SHORT_ROWS = 20, SMALL_WINDOW = 70, NORM_WIDTH = 304 };
static const int CUTS[] = {1, 3, 253, 1, 0}, SPANS[] = {5, 40, 1, 0};

typedef struct {
    const Op *ops;
    size_t count;
} OpList;

// What the ops use, of the things whose kernels do not depend on an op's shape.
typedef struct {
    bool kinds[OP_KINDS];
    bool embedded[WEIGHT_TYPE_LIMIT], shortlisted[WEIGHT_TYPE_LIMIT], in_experts[WEIGHT_TYPE_LIMIT];
    uint32_t activations[WEIGHT_TYPE_LIMIT]; // a bit for each Activation that follows a matrix of the type
    int vocabulary;
} Uses;

static void note_uses(const Op *op, Uses *uses) {
    uses->kinds[op->kind] = true;
    if (op->kind == OP_EMBED)
        uses->embedded[op->embed.matrix->type] = true;
    if (op->kind == OP_TOP_K)
        uses->vocabulary = MAX(uses->vocabulary, op->top_k.width);
    for (int i = 0; op->kind == OP_MATMUL && i < matmul_product_count(&op->matmul); i++) {
        const WeightType type = op->matmul.products[i].weights->type;
        uses->activations[type] |= 1U << op->matmul.activation;
        uses->shortlisted[type] |= op->matmul.shortlist_runs > 0;
    }
    for (BankKind kind = 0; op->kind == OP_EXPERTS && kind < BANKS; kind++) {
        const ExpertBank *bank = &op->experts.banks[kind];
        if (bank->gate)
            uses->in_experts[bank->gate->type] = uses->in_experts[bank->up->type] = uses->in_experts[bank->down->type] =
                true;
    }
}

static void check_matrices(Rig *rig, const Uses *uses) {
    rig_open(rig, (DeviceLimits){.columns = BRIEF_COLUMNS});
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++)
        if (uses->activations[type])
            check_matmul_briefly(rig, type, uses->activations[type]);
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        if (uses->embedded[type])
            check_embedding(rig, type);
        if (uses->shortlisted[type])
            check_shortlist(rig, type);
    }
}

// The experts have code of their own for each type.
static void check_mixtures(Rig *rig, const Uses *uses) {
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++)
        if (uses->in_experts[type])
            check_experts_briefly(rig, type);
    check_experts_of_a_prompt(rig);
}

// A mixer's last kernel may prepare the input of the matmul after it, in the form that this type wants.
static WeightType follower_of(const OpList *list, const Op *op) {
    const Op *next = op + 1;
    return next < list->ops + list->count && next->kind == OP_MATMUL ? next->matmul.products[0].weights->type
                                                                     : WEIGHT_F16;
}

// Kernels depend on a head's width, not on how many heads there are or how long the window is, so those are cut down.
// The scale and RoPE's amplitude stay near what the tolerance is for, which is scores of about 1.
static AttentionCase small_attention(const AttentionOp *op) {
    AttentionCase form = {
        .config = op->config,
        .visibility = {op->visibility.window ? SMALL_WINDOW : 0, op->visibility.sees_span},
        .scale = op->scale != 0 ? 0.7f / sqrtf((float)op->config.head_dim) : 0,
        .rotary_dim = op->rope ? op->rope->rotary_dim : 0,
        .query_scale_beta = op->rope && op->rope->query_scale_beta != 0 ? 0.1f : 0,
    };
    form.config.kv_heads = MIN(op->config.kv_heads, 2);
    form.config.heads = form.config.kv_heads * MIN(op->config.heads / op->config.kv_heads, 8);
    return form;
}

static bool same_attention(AttentionCase a, AttentionCase b) {
    return a.config.heads == b.config.heads && a.config.kv_heads == b.config.kv_heads &&
           a.config.head_dim == b.config.head_dim && a.config.gated == b.config.gated &&
           a.config.key_type == b.config.key_type && a.config.value_type == b.config.value_type &&
           a.visibility.window == b.visibility.window && a.visibility.sees_span == b.visibility.sees_span &&
           a.scale == b.scale && a.rotary_dim == b.rotary_dim && a.query_scale_beta == b.query_scale_beta;
}

static bool same_gdn(const GdnConfig *a, const GdnConfig *b) {
    return a->key_dim == b->key_dim && a->value_dim == b->value_dim && a->conv_taps == b->conv_taps &&
           a->tiled_heads == b->tiled_heads;
}

// Whether no earlier op of a mixer's kind is checked in the same way.
static bool is_first_of_its_shape(const OpList *list, const Op *op) {
    for (const Op *earlier = list->ops; earlier < op; earlier++)
        if (earlier->kind == op->kind && (op->kind == OP_GDN ? same_gdn(&earlier->gdn.config, &op->gdn.config)
                                                             : same_attention(small_attention(&earlier->attention),
                                                                              small_attention(&op->attention))))
            return false;
    return true;
}

static void check_attention_layer(Rig *rig, AttentionCase several_heads, WeightType follower) {
    AttentionCase one_head = several_heads;
    one_head.config.heads = one_head.config.kv_heads = 1;
    several_heads.normalized = true;
    if (several_heads.visibility.sees_span) {
        check_two_way_attention(rig, several_heads, SPANS);
        check_block_attention(rig, one_head);
    } else {
        check_attention(rig, several_heads, (MixerRun){SHORT_ROWS, CUTS, .follower = follower});
        check_attention(rig, one_head, (MixerRun){LONG_ROWS, CUTS, .follower = follower});
    }
}

static void check_gdn_layer(Rig *rig, GdnConfig config, WeightType follower) {
    config.key_heads = config.value_heads == config.key_heads ? 2 : 1;
    config.value_heads = 2;
    check_gdn(rig, config, (MixerRun){SHORT_ROWS, CUTS, .follower = follower});
}

static void check_list(Rig *rig, const void *argument) {
    const OpList *list = argument;
    Uses uses = {0};
    for (const Op *op = list->ops; op < list->ops + list->count; op++)
        note_uses(op, &uses);
    check_matrices(rig, &uses);
    if (uses.kinds[OP_NORM])
        check_norms(rig, NORM_WIDTH);
    for (const Op *op = list->ops; op < list->ops + list->count; op++) {
        if (op->kind == OP_ATTENTION && is_first_of_its_shape(list, op))
            check_attention_layer(rig, small_attention(&op->attention), follower_of(list, op));
        if (op->kind == OP_GDN && is_first_of_its_shape(list, op))
            check_gdn_layer(rig, op->gdn.config, follower_of(list, op));
    }
    if (uses.kinds[OP_EXPERTS])
        check_mixtures(rig, &uses);
    if (uses.kinds[OP_SHIFT] || uses.kinds[OP_CONVOLVE])
        check_drafting_ops(rig);
    if (uses.kinds[OP_GATHER])
        check_output_rows(rig);
    if (uses.kinds[OP_TOP_K])
        check_top_k_briefly(rig, uses.vocabulary);
}

bool device_check_ops(const CheckTarget *target, const Op *ops, size_t count, Error *err) {
    Error cause;
    if (rig_run(target, check_list, &(OpList){ops, count}, &cause))
        return true;
    *err = cause;
    return cause.code == ERROR_COMPUTE &&
           FAIL(err, ERROR_COMPUTE,
                "the device failed its check: %s; please report what 'heron doctor' prints, and use --cpu until it is "
                "fixed",
                cause.message);
}
