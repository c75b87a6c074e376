// Gated DeltaNet. A folder keeps the value heads of one key head together, and a GGUF tiles them: value head j reads
// key head j % key_heads. Each tensor says where its value heads lie, both to divide it and to convert it.
#include "model/blocks/blocks.h"

typedef struct {
    const GdnConfig *config;
    AxisId key_heads;
} HeadLayout;

// The rows or columns that one key head's value heads have side by side, and how often those come.
static Band value_band(const GdnConfig *config, int head_size) {
    const int group = config->value_heads / config->key_heads;
    return config->tiled_heads ? (Band){head_size, group} : (Band){head_size * group, 1};
}

static HeadTiling tiling(const GdnConfig *config, int first, int head_size) {
    return (HeadTiling){first, head_size, config->key_heads, config->value_heads / config->key_heads};
}

// A tensor with `head_size` rows for each value head.
static TensorSpec rows_by_head(HeadLayout layout, TensorName name, int head_size, int columns) {
    return (TensorSpec){name, .rows = layout.config->value_heads * head_size, .columns = columns,
                        .split = {layout.key_heads, .bands = {value_band(layout.config, head_size)}},
                        .row_tiling = tiling(layout.config, 0, head_size)};
}

static TensorSpec columns_by_head(HeadLayout layout, TensorName name, int rows, int head_size) {
    return (TensorSpec){name, .rows = rows, .columns = layout.config->value_heads * head_size,
                        .split = {layout.key_heads, {value_band(layout.config, head_size)}, .of_columns = true},
                        .column_tiling = tiling(layout.config, 0, head_size)};
}

// A tensor with a row for each channel of the convolution: queries, keys and then values.
static TensorSpec rows_by_channel(HeadLayout layout, TensorName name, int columns) {
    const GdnConfig *config = layout.config;
    return (TensorSpec){
        name, .rows = gdn_channels(config), .columns = columns,
        .split = {layout.key_heads, .bands = {{config->key_dim, 2}, value_band(config, config->value_dim)}},
        .row_tiling = tiling(config, 2 * config->key_heads * config->key_dim, config->value_dim)};
}

static void join(TensorSpec *first, TensorSpec *second, const char *gguf_name) {
    first->join = (Join){{.gguf = gguf_name}, 0, first->rows + second->rows};
    second->join = (Join){{.gguf = gguf_name}, first->rows, first->rows + second->rows};
}

enum { QKV, GATE, ALPHA, BETA, INPUTS };

static void project_inputs(Builder *b, Value x, HeadLayout layout, Value out[INPUTS]) {
    TensorSpec specs[INPUTS] = {
        [QKV] = rows_by_channel(layout, TENSOR("attn_qkv.weight", "linear_attn.in_proj_qkv.weight"), x.width),
        [GATE] = rows_by_head(layout, TENSOR("attn_gate.weight", "linear_attn.in_proj_z.weight"),
                              layout.config->value_dim, x.width),
        [ALPHA] = rows_by_head(layout, TENSOR("ssm_alpha.weight", "linear_attn.in_proj_a.weight"), 1, x.width),
        [BETA] = rows_by_head(layout, TENSOR("ssm_beta.weight", "linear_attn.in_proj_b.weight"), 1, x.width),
    };
    for (int gate = ALPHA; gate <= BETA; gate++) {
        specs[gate].often_f32 = true;
        specs[gate].spread = 0.03f;
    }
    join(&specs[QKV], &specs[GATE], "attn_qkv_gate.weight");
    join(&specs[BETA], &specs[ALPHA], "ssm_beta_alpha.weight");
    Projection projections[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        projections[i] = (Projection){.matrix = weight(b, specs[i])};
    project_all(b, x, projections, INPUTS, out);
}

// `centre` and `spread` are for random models.
static WeightId floats(Builder *b, TensorSpec spec, WeightUse use, float centre, float spread) {
    spec.use = use;
    spec.centre = centre;
    spec.spread = spread;
    return weight(b, spec);
}

Value gated_delta_net(Builder *b, Value x, const GdnConfig *config) {
    const SplitAxis heads = {AXIS_OF_HEADS, "GDN key heads", config->key_heads,
                             value_band(config, config->value_dim).size};
    const HeadLayout layout = {config, axis(b, heads)};
    Value inputs[INPUTS];
    project_inputs(b, x, layout, inputs);

    const TensorName conv_name = TENSOR("ssm_conv1d.weight", "linear_attn.conv1d.weight");
    const WeightId conv = floats(b, rows_by_channel(layout, conv_name, config->conv_taps), USE_TRANSPOSED, 0, 0.8f);
    TensorSpec rate = columns_by_head(layout, TENSOR("ssm_a", "linear_attn.A_log"), 1, 1);
    rate.folder_transform = VALUES_NEGATIVE_EXP;
    const WeightId decay_rate = floats(b, rate, USE_VECTOR, -0.2f, 0.19f);
    const TensorName dt_name = either_name(b, TENSOR("ssm_dt.bias", "linear_attn.dt_bias"),
                                           TENSOR("ssm_dt", NULL)); // as Ollama's converter writes it
    const WeightId dt_bias = floats(b, columns_by_head(layout, dt_name, 1, 1), USE_VECTOR, 0, 0.8f);
    const TensorSpec gamma = {TENSOR("ssm_norm.weight", "linear_attn.norm.weight"), .rows = 1,
                              .columns = config->value_dim}; // stored as it is, even where other norms are centred
    const WeightId norm = floats(b, gamma, USE_VECTOR, 1, 0.2f);
    const StateId state = layer_state(b, STATE_RECURRENT, b->layer);
    const Value mixed = new_value(b, config->value_heads * config->value_dim, layout.key_heads);

    GraphNode *node = new_node(b, (Op){OP_GDN, .gdn = {*config, .epsilon = b->config->norm_epsilon}});
    const GdnOp *op = &node->op.gdn;
    set_operand(node, OPERAND_COUNT, &op->config.key_heads, layout.key_heads);
    set_operand(node, OPERAND_COUNT, &op->config.value_heads, layout.key_heads);
    set_operand(node, OPERAND_INPUT, &op->qkv, inputs[QKV].id);
    set_operand(node, OPERAND_INPUT, &op->gate, inputs[GATE].id);
    set_operand(node, OPERAND_INPUT, &op->alpha, inputs[ALPHA].id);
    set_operand(node, OPERAND_INPUT, &op->beta, inputs[BETA].id);
    set_operand(node, OPERAND_WEIGHT, &op->conv, conv);
    set_operand(node, OPERAND_WEIGHT, &op->decay_rate, decay_rate);
    set_operand(node, OPERAND_WEIGHT, &op->dt_bias, dt_bias);
    set_operand(node, OPERAND_WEIGHT, &op->norm, norm);
    set_operand(node, OPERAND_STATE, &op->states, state);
    set_operand(node, OPERAND_JOURNALS, &op->journals, state);
    set_operand(node, OPERAND_OUTPUT, &op->output, mixed.id);

    const TensorName out_name = TENSOR("ssm_out.weight", "linear_attn.out_proj.weight");
    const WeightId out = weight(b, columns_by_head(layout, out_name, x.width, config->value_dim));
    return project(b, mixed, (Projection){.matrix = out}, ACTIVATION_NONE);
}
