#include "model/blocks/blocks.h"

static AttentionNames names_of(const AttentionSpec *spec) {
    return spec->names
               ? *spec->names
               : (AttentionNames){LINEAR("attn_q", "self_attn.q_proj"), LINEAR("attn_k", "self_attn.k_proj"),
                                  LINEAR("attn_v", "self_attn.v_proj"), LINEAR("attn_output", "self_attn.o_proj")};
}

// The queries, keys and values, which a GGUF may join in that order.
static void find_projections(Builder *b, int width, const AttentionSpec *spec, Projection out[3]) {
    static const LinearNames JOINED = {{.gguf = "attn_qkv.weight"}, {.gguf = "attn_qkv.bias"}};
    const AttentionConfig *config = &spec->config;
    const AttentionNames names = names_of(spec);
    const AxisId heads = query_heads_axis(b, config);
    const int query_dim = config->head_dim * (config->gated ? 2 : 1);
    const int queries = config->heads * query_dim, keys = config->kv_heads * config->head_dim;
    const int interleaved = spec->interleaved_in_gguf ? config->head_dim : 0;

    TensorSpec part = {.rows = queries, .columns = width, .join.total = queries + 2 * keys};
    part.split = split_rows(heads, query_dim);
    part.interleaved_head = interleaved;
    out[0] = linear(b, names.query, part, spec->qkv_bias, JOINED);
    part.rows = keys;
    part.split = split_rows(heads + 1, config->head_dim);
    part.join.first = queries;
    out[1] = linear(b, names.key, part, spec->qkv_bias, JOINED);
    part.interleaved_head = 0;
    part.join.first = queries + keys;
    out[2] = linear(b, names.value, part, spec->qkv_bias, JOINED);
}

// An encoder keeps nothing between steps, so its layers take turns with one set of pages.
static StateId pages_of(Builder *b, Visibility visibility) {
    if (b->config->bidirectional)
        return layer_state(b, STATE_PAGED, NO_LAYER);
    return layer_state(b, visibility.window ? STATE_WINDOWED : STATE_PAGED, b->layer);
}

static Value attend(Builder *b, Value x, const AttentionSpec *spec, bool with_queries) {
    const AttentionConfig *config = &spec->config;
    Projection projections[3];
    Value qkv[3] = {0};
    find_projections(b, x.width, spec, projections);
    const int first = with_queries ? 0 : 1;
    project_all(b, x, projections + first, 3 - first, qkv + first);

    WeightId query_norm = 0, key_norm = 0;
    if (spec->normalises_heads) {
        query_norm = rms_norm_weights(b, TENSOR("attn_q_norm.weight", "self_attn.q_norm.weight"), config->head_dim);
        key_norm = rms_norm_weights(b, TENSOR("attn_k_norm.weight", "self_attn.k_norm.weight"), config->head_dim);
    }
    const AxisId heads = query_heads_axis(b, config);
    const RopeId rope = spec->rope ? rope_id(b, spec->rope) : 0;
    const StateId pages = pages_of(b, spec->visibility);
    const Value mixed = with_queries ? new_value(b, config->heads * config->head_dim, heads) : (Value){0};

    GraphNode *node = new_node(b, (Op){OP_ATTENTION, .attention = {*config, spec->visibility, spec->scale,
                                                                   .epsilon = b->config->norm_epsilon}});
    const AttentionOp *op = &node->op.attention;
    set_operand(node, OPERAND_COUNT, &op->config.heads, heads);
    set_operand(node, OPERAND_COUNT, &op->config.kv_heads, heads + 1);
    set_operand(node, OPERAND_INPUT, &op->query, qkv[0].id);
    set_operand(node, OPERAND_INPUT, &op->key, qkv[1].id);
    set_operand(node, OPERAND_INPUT, &op->value, qkv[2].id);
    set_operand(node, OPERAND_WEIGHT, &op->query_norm, query_norm);
    set_operand(node, OPERAND_WEIGHT, &op->key_norm, key_norm);
    set_operand(node, OPERAND_ROPE, &op->rope, rope);
    set_operand(node, OPERAND_ROTATIONS, &op->rotations, rope);
    set_operand(node, OPERAND_STATE, &op->pages, pages);
    set_operand(node, OPERAND_OUTPUT, &op->output, mixed.id);
    return mixed;
}

Value attention(Builder *b, Value x, AttentionSpec spec) {
    const Value mixed = attend(b, x, &spec, true);
    const TensorSpec out = {.rows = x.width,
                            .columns = mixed.width,
                            .split = split_columns(query_heads_axis(b, &spec.config), spec.config.head_dim)};
    return project(b, mixed, linear(b, names_of(&spec).output, out, spec.output_bias, NO_JOIN), ACTIVATION_NONE);
}

void store_keys_and_values(Builder *b, Value x, AttentionSpec spec) {
    attend(b, x, &spec, false);
}
