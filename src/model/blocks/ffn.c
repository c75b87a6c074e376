// Gated feed-forward networks: one that all rows pass through, or a mixture of experts.
#include "model/blocks/blocks.h"

typedef struct {
    WeightId gate, up, down;
} FfnWeights;

AxisId ffn_axis(Builder *b) {
    const int unit = b->config->experts.count ? EXPERT_ALIGNMENT : 1;
    return axis(b, (SplitAxis){AXIS_OF_COLUMNS, "FFN columns", b->config->ffn_width, unit});
}

static FfnWeights dense_weights(Builder *b, TensorName gate, TensorName up, TensorName down) {
    const int outer = b->config->width, inner = b->config->ffn_width;
    const AxisId columns = ffn_axis(b);
    FfnWeights weights;
    weights.gate = weight(b, (TensorSpec){gate, .rows = inner, .columns = outer, .split = split_rows(columns, 1)});
    weights.up = weight(b, (TensorSpec){up, .rows = inner, .columns = outer, .split = split_rows(columns, 1)});
    weights.down = weight(b, (TensorSpec){down, .rows = outer, .columns = inner, .split = split_columns(columns, 1)});
    return weights;
}

// Either kind of file may join each expert's gate and up. A folder that does not has a tensor for each expert.
static FfnWeights routed_weights(Builder *b, AxisId columns) {
    const ExpertsConfig *experts = &b->config->experts;
    const int outer = b->config->width, inner = experts->width;
    TensorSpec up = {TENSOR("ffn_gate_exps.weight", "mlp.experts.*.gate_proj.weight"),
                     .rows = inner,
                     .columns = outer,
                     .matrices = experts->count,
                     .split = {columns, .bands = {{1, experts->count}}},
                     .join = {TENSOR("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"), 0, 2 * inner}};
    FfnWeights weights = {.gate = weight(b, up)};
    up.name = TENSOR("ffn_up_exps.weight", "mlp.experts.*.up_proj.weight");
    up.join.first = inner;
    weights.up = weight(b, up);
    weights.down =
        weight(b, (TensorSpec){TENSOR("ffn_down_exps.weight", "mlp.experts.*.down_proj.weight"), .rows = outer,
                               .columns = inner, .matrices = experts->count, .split = split_columns(columns, 1),
                               .join = {TENSOR(NULL, "mlp.experts.down_proj"), 0, outer}});
    return weights;
}

static Projection router(Builder *b, TensorName name, int experts) {
    return (Projection){.matrix = weight(b, (TensorSpec){name, .rows = experts, .columns = b->config->width,
                                                         .unquantised = true, .spread = 0.04f})};
}

static void set_bank(GraphNode *node, BankKind kind, Value scores, FfnWeights weights) {
    const ExpertBank *bank = &node->op.experts.banks[kind];
    set_operand(node, OPERAND_INPUT, &bank->scores, scores.id);
    set_operand(node, OPERAND_WEIGHT, &bank->gate, weights.gate);
    set_operand(node, OPERAND_WEIGHT, &bank->up, weights.up);
    set_operand(node, OPERAND_WEIGHT, &bank->down, weights.down);
}

static Value mixture(Builder *b, Value x) {
    const ExpertsConfig *experts = &b->config->experts;
    const bool has_shared = b->config->ffn_width;
    Projection routers[BANKS] = {router(b, TENSOR("ffn_gate_inp.weight", "mlp.gate.weight"), experts->count)};
    if (has_shared)
        routers[BANK_SHARED] = router(b, TENSOR("ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"), 1);
    Value scores[BANKS] = {0};
    project_all(b, x, routers, has_shared ? 2 : 1, scores);

    const FfnWeights shared =
        !has_shared ? (FfnWeights){0}
                    : dense_weights(b, TENSOR("ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"),
                                    TENSOR("ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"),
                                    TENSOR("ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"));
    const AxisId columns =
        axis(b, (SplitAxis){AXIS_OF_COLUMNS, "columns of an expert", experts->width, EXPERT_ALIGNMENT});
    const FfnWeights routed = routed_weights(b, columns);
    const Value y = new_value(b, x.width, 0);

    GraphNode *node = new_node(b, (Op){OP_EXPERTS, .experts = {*experts, .epsilon = b->config->norm_epsilon}});
    const ExpertsOp *op = &node->op.experts;
    set_operand(node, OPERAND_COUNT, &op->config.width, columns);
    set_operand(node, OPERAND_INPUT, &op->input, x.id);
    set_operand(node, OPERAND_WEIGHT, &op->norm, x.pending_norm);
    set_bank(node, BANK_ROUTED, scores[BANK_ROUTED], routed);
    set_bank(node, BANK_SHARED, scores[BANK_SHARED], shared);
    set_operand(node, OPERAND_OUTPUT, &op->output, y.id);
    return y;
}

Value feed_forward(Builder *b, Value x, Activation activation) {
    ASSUME(!b->config->experts.count || activation == ACTIVATION_SILU);
    if (b->config->experts.count)
        return mixture(b, x);
    const FfnWeights weights =
        dense_weights(b, TENSOR("ffn_gate.weight", "mlp.gate_proj.weight"),
                      TENSOR("ffn_up.weight", "mlp.up_proj.weight"), TENSOR("ffn_down.weight", "mlp.down_proj.weight"));
    const Value hidden = project_gated(b, x, weights.gate, weights.up, activation);
    return project(b, hidden, (Projection){.matrix = weights.down}, ACTIVATION_NONE);
}
