// What a family writes its forward pass with. Each call appends ops to the graph, and finds the tensors that they name.
// After a failure the calls do nothing and the first error stands, so that a family reads as its formulas do.
#pragma once

#include "model/graph/graph.h"

// Rows of floats. A norm is not an op of its own until it has to be, since a matmul does it as it reads its input.
typedef struct {
    ValueId id;
    int width;
    WeightId pending_norm; // an RMSNorm that is yet to be applied
} Value;

typedef struct {
    Graph *graph;
    const ModelConfig *config;
    const TensorTable *tensors; // NULL for a model that has no files yet
    bool in_gguf;
    bool centred_norms;        // a folder stores each RMSNorm's weights less 1
    const char *folder_root;   // the modules that a folder's names start with: "model."
    const char *folder_layers; // the module that lists the layers
    int first_block;           // a GGUF's number for the first layer; an MTP head has all its tensors in that block
    int layer;
    PassKind pass;
    GraphNode discarded; // takes the place of a new node after a failure
    bool failed;
    Error *err;
} Builder;

// The forward pass is begun already. A drafter may then go on to its others.
void begin_pass(Builder *b, PassKind pass);

// Names and state then belong to this layer. Past the last one, it leaves the layers and gives false.
bool enter_layer(Builder *b, int layer);

// Runs the statement after it once in each of the model's layers.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares its variable
#define EACH_LAYER(b, layer) for (int layer = 0; enter_layer(b, layer); layer++)
// NOLINTEND(bugprone-macro-parentheses)

// Weights.

// A name that is asked for again gives the same weight.
WeightId weight(Builder *b, TensorSpec spec);
WeightId matrix(Builder *b, TensorName name, int rows, int columns);
WeightId bias_vector(Builder *b, TensorName name, int width);
WeightId rms_norm_weights(Builder *b, TensorName name, int width);

// For a drafter: its own tensor if the file has one, and otherwise its target's.
WeightId own_or_borrowed(Builder *b, TensorName name, Borrowed borrowed);

// `usual`, unless the file has only `other`.
TensorName either_name(const Builder *b, TensorName usual, TensorName other);
bool file_has(const Builder *b, TensorName name);

// Axes that are alike are one. Query heads come with their KV heads.
AxisId axis(Builder *b, SplitAxis spec);
AxisId query_heads_axis(Builder *b, const AttentionConfig *config);

static inline Split split_rows(AxisId axis, int each) {
    return (Split){axis, {{each, 1}}, .of_columns = false};
}

static inline Split split_columns(AxisId axis, int each) {
    return (Split){axis, {{each, 1}}, .of_columns = true};
}

// Ops.

// scale × table[token].
Value embed(Builder *b, WeightId table, float scale);
// x += table[position] + bias.
void add_positions(Builder *b, Value x, WeightId table, WeightId bias);

Value rms_norm(Builder *b, Value x, TensorName weights);
// x = LayerNorm(x).
void layer_norm(Builder *b, Value x, WeightId weights, WeightId bias);
// Applies a pending norm, for a value that ops other than a matmul will read.
Value settle(Builder *b, Value x);

typedef struct {
    WeightId matrix, bias;
} Projection;

// activation(W · x + bias).
Value project(Builder *b, Value x, Projection projection, Activation activation);
// Several of one input, in one op.
void project_all(Builder *b, Value x, const Projection *projections, int count, Value *out);
// activation(W_gate · x) × W_up · x.
Value project_gated(Builder *b, Value x, WeightId gate, WeightId up, Activation activation);

// x += y, where y is not used again. The op that made y does the adding.
void add(Builder *b, Value x, Value y);
// x ‖ y.
Value concatenate(Builder *b, Value x, Value y);

// Rows that no op of this graph makes.
Value outside_value(Builder *b, ValueSource source, int width);

// Ends a pass with its hidden states, and gives them a head unless that is 0.
void output(Builder *b, Value hidden, WeightId head);

// For blocks, which make nodes of their own. The node is valid until the next is made.
GraphNode *new_node(Builder *b, Op op);
Value new_value(Builder *b, int width, AxisId axis);
StateId layer_state(Builder *b, StateKind kind, int layer);
RopeId rope_id(Builder *b, const RopeTable *rope);
// Says what fills a field of the node's op. An id of 0 leaves the field as it is.
void set_operand(GraphNode *node, OperandKind kind, const void *field, int id);

// Gives values their buffers, and finds each pass's tail.
void builder_finish(Builder *b);
