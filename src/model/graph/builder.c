// Makes a graph's nodes and values, and fuses a norm or a residual into the op beside it.
#include "model/graph/builder.h"

#include <stdlib.h>
#include <string.h>

#include "model/graph/lists.h"

void graph_free(Graph *graph) {
    free(graph->nodes);
    free(graph->weights);
    free(graph->values);
    free(graph->states);
    arena_free(&graph->arena);
}

bool graph_reads(const Graph *graph, ValueSource source) {
    for (ValueId id = 1; id < graph->value_count; id++)
        if (graph->values[id].source == source)
            return true;
    return false;
}

int node_operand(const GraphNode *node, OperandKind kind) {
    for (int i = 0; i < node->operand_count; i++)
        if (node->operands[i].kind == kind)
            return node->operands[i].id;
    return 0;
}

void begin_pass(Builder *b, PassKind pass) {
    b->pass = pass;
    b->graph->passes[pass].first = b->graph->passes[pass].end = b->graph->node_count;
}

bool enter_layer(Builder *b, int layer) {
    b->layer = layer < b->config->layers ? layer : NO_LAYER;
    return b->layer != NO_LAYER;
}

bool builder_reserve(Builder *b, void *list, size_t *room, int index, size_t entry_bytes) {
    if (!b->failed && !array_reserve(list, room, (size_t)index + 1, entry_bytes))
        b->failed = !FAIL_MEMORY(b->err);
    return !b->failed;
}

GraphNode *new_node(Builder *b, Op op) {
    Graph *graph = b->graph;
    GraphNode *node = &b->discarded;
    if (HAS_ROOM(b, graph->nodes, graph->node_room, graph->node_count)) {
        node = &graph->nodes[graph->node_count++];
        graph->passes[b->pass].end = graph->node_count;
    }
    *node = (GraphNode){op, .layer = b->layer};
    return node;
}

void set_operand(GraphNode *node, OperandKind kind, const void *field, int id) {
    ASSUME(node->operand_count < MAX_OPERANDS_OF_NODE);
    if (id)
        node->operands[node->operand_count++] = (Operand){kind, (size_t)((const char *)field - (char *)&node->op), id};
}

Value new_value(Builder *b, int width, AxisId axis) {
    Graph *graph = b->graph;
    const ValueId id = APPEND(b, graph->values, graph->value_room, graph->value_count,
                              ((ValueInfo){.width = width, .axis = axis, .first_node = -1}));
    return (Value){id, .width = width};
}

Value outside_value(Builder *b, ValueSource source, int width) {
    const Value value = new_value(b, width, 0);
    if (value.id)
        b->graph->values[value.id].source = source;
    return value;
}

StateId layer_state(Builder *b, StateKind kind, int layer) {
    Graph *graph = b->graph;
    for (StateId id = 1; id < graph->state_count; id++)
        if (graph->states[id].kind == kind && graph->states[id].layer == layer)
            return id;
    return APPEND(b, graph->states, graph->state_room, graph->state_count, ((StateSpec){kind, layer}));
}

RopeId rope_id(Builder *b, const RopeTable *rope) {
    Graph *graph = b->graph;
    RopeId id = 1;
    while (id < graph->rope_count && graph->ropes[id] != rope)
        id++;
    ASSUME(id < MAX_ROPES); // a family has a fixed few
    graph->ropes[id] = rope;
    graph->rope_count = MAX(graph->rope_count, id + 1);
    return id;
}

static bool same_axis(SplitAxis a, SplitAxis b) {
    return a.kind == b.kind && a.count == b.count && a.unit == b.unit && strcmp(a.name, b.name) == 0;
}

// Finds or appends `count` axes in a row.
static AxisId find_axes(Builder *b, const SplitAxis *specs, int count) {
    Graph *graph = b->graph;
    AxisId id = 1;
    while (id < graph->axis_count &&
           !(same_axis(graph->axes[id], specs[0]) && same_axis(graph->axes[id + count - 1], specs[count - 1])))
        id++;
    if (!b->failed && id + count > MAX_AXES)
        b->failed = !FAIL(b->err, ERROR_LIMIT, "the layers have more than %d different shapes", MAX_AXES - 1);
    if (b->failed)
        return 0;
    memcpy(&graph->axes[id], specs, sizeof *specs * count);
    graph->axis_count = MAX(graph->axis_count, id + count);
    return id;
}

AxisId axis(Builder *b, SplitAxis spec) {
    return find_axes(b, &spec, 1);
}

AxisId query_heads_axis(Builder *b, const AttentionConfig *config) {
    const SplitAxis both[] = {{AXIS_OF_QUERY_HEADS, "attention heads", config->heads, config->head_dim},
                              {AXIS_OF_KV_HEADS, "KV heads", config->kv_heads, config->head_dim}};
    return find_axes(b, both, COUNT_OF(both));
}

static const TensorSpec *spec_of(const Builder *b, WeightId id) {
    static const TensorSpec NONE;
    return id ? &b->graph->weights[id].spec : &NONE;
}

Value embed(Builder *b, WeightId table, float scale) {
    const Value x = new_value(b, spec_of(b, table)->columns, 0);
    GraphNode *node = new_node(b, (Op){OP_EMBED, .embed = {.scale = scale == 1 ? 0 : scale}});
    set_operand(node, OPERAND_WEIGHT, &node->op.embed.matrix, table);
    set_operand(node, OPERAND_OUTPUT, &node->op.embed.output, x.id);
    b->graph->embedding = table;
    return x;
}

void add_positions(Builder *b, Value x, WeightId table, WeightId bias) {
    GraphNode *node = new_node(b, (Op){OP_EMBED, .embed = {.by_position = true, .adds = true}});
    set_operand(node, OPERAND_WEIGHT, &node->op.embed.matrix, table);
    set_operand(node, OPERAND_WEIGHT, &node->op.embed.bias, bias);
    set_operand(node, OPERAND_OUTPUT, &node->op.embed.output, x.id);
}

// From x, with its pending norm, into `to`.
static GraphNode *norm_node(Builder *b, Value x, Value to, NormOp op) {
    op.width = x.width;
    op.output_width = to.width;
    op.epsilon = b->config->norm_epsilon;
    GraphNode *node = new_node(b, (Op){OP_NORM, .norm = op});
    set_operand(node, OPERAND_INPUT, &node->op.norm.input, x.id);
    set_operand(node, OPERAND_WEIGHT, &node->op.norm.weights, x.pending_norm);
    set_operand(node, OPERAND_OUTPUT, &node->op.norm.output, to.id);
    return node;
}

Value settle(Builder *b, Value x) {
    if (!x.pending_norm)
        return x;
    const Value normalised = new_value(b, x.width, 0);
    norm_node(b, x, normalised, (NormOp){0});
    return normalised;
}

Value rms_norm(Builder *b, Value x, TensorName weights) {
    Value normalised = settle(b, x);
    normalised.pending_norm = rms_norm_weights(b, weights, x.width);
    return normalised;
}

void layer_norm(Builder *b, Value x, WeightId weights, WeightId bias) {
    GraphNode *node = norm_node(b, (Value){x.id, x.width, weights}, x, (NormOp){.centres = true});
    set_operand(node, OPERAND_WEIGHT, &node->op.norm.bias, bias);
}

Value concatenate(Builder *b, Value x, Value y) {
    const Value both = new_value(b, x.width + y.width, 0);
    norm_node(b, x, both, (NormOp){0});
    norm_node(b, y, both, (NormOp){.first_column = x.width});
    return both;
}

// The first `outputs` of the projections each get a value.
static void matmul_node(Builder *b, Value x, MatmulOp op, const Projection *projections, int count, Value *out,
                        int outputs) {
    op.epsilon = b->config->norm_epsilon;
    GraphNode *node = new_node(b, (Op){OP_MATMUL, .matmul = op});
    set_operand(node, OPERAND_INPUT, &node->op.matmul.input, x.id);
    set_operand(node, OPERAND_WEIGHT, &node->op.matmul.norm, x.pending_norm);
    for (int i = 0; i < count; i++) {
        const Product *product = &node->op.matmul.products[i];
        const TensorSpec *spec = spec_of(b, projections[i].matrix);
        set_operand(node, OPERAND_WEIGHT, &product->weights, projections[i].matrix);
        set_operand(node, OPERAND_WEIGHT, &product->bias, projections[i].bias);
        if (i < outputs) {
            out[i] = new_value(b, spec->rows, spec->split.of_columns ? 0 : spec->split.axis);
            set_operand(node, OPERAND_OUTPUT, &product->output, out[i].id);
        }
    }
}

Value project(Builder *b, Value x, Projection projection, Activation activation) {
    Value y;
    matmul_node(b, x, (MatmulOp){.activation = activation}, &projection, 1, &y, 1);
    return y;
}

void project_all(Builder *b, Value x, const Projection *projections, int count, Value *out) {
    matmul_node(b, x, (MatmulOp){0}, projections, count, out, count);
}

Value project_gated(Builder *b, Value x, WeightId gate, WeightId up, Activation activation) {
    const Projection both[] = {{.matrix = gate}, {.matrix = up}};
    Value y;
    matmul_node(b, x, (MatmulOp){.epilogue = EPILOGUE_GATED, .activation = activation}, both, 2, &y, 1);
    return y;
}

// False if the op cannot add to its output.
static bool make_op_add(Op *op) {
    if (op->kind == OP_MATMUL && op->matmul.epilogue == EPILOGUE_STORE && !op->matmul.activation)
        op->matmul.epilogue = EPILOGUE_ADD;
    else if (op->kind == OP_EXPERTS)
        op->experts.epilogue = EPILOGUE_ADD;
    else if (op->kind == OP_CONVOLVE)
        op->convolve.adds = true;
    else
        return false;
    return true;
}

void add(Builder *b, Value x, Value y) {
    if (b->failed)
        return;
    GraphNode *last = &b->graph->nodes[b->graph->node_count - 1];
    Operand *final = &last->operands[last->operand_count - 1];
    const bool makes_only_y = final->kind == OPERAND_OUTPUT && node_operand(last, OPERAND_OUTPUT) == y.id;
    if (!y.pending_norm && makes_only_y && final->id == y.id && make_op_add(&last->op))
        final->id = x.id;
    else
        norm_node(b, y, x, (NormOp){.adds = true});
}

void output(Builder *b, Value hidden, WeightId head) {
    b->graph->passes[b->pass].result = hidden.id;
    b->graph->final_norm = hidden.pending_norm;
    b->graph->head = head;
}
