// A model as its family describes it: a flat list of ops, with the weights, values and state that they name. It refers
// to no device. Loading, the memory plan, sharding, conversion, random models and the device check all walk it.
#pragma once

#include "base/arena.h"
#include "device/ops.h"
#include "format/tensor.h"
#include "format/tensor_table.h"
#include "model/config.h"

// An index into one of a graph's lists. Each list keeps its first entry empty, so that 0 means none.
typedef int WeightId, ValueId, StateId, AxisId, RopeId;

// A tensor's names, after the prefix of its layer or of the model.
typedef struct {
    const char *gguf, *folder;
    bool unprefixed; // it lies outside the model, as an output head does
} TensorName;

// What tensor parallelism divides among devices.
typedef enum {
    AXIS_OF_QUERY_HEADS, // the next axis is its KV heads; where those are fewer than the devices, several have the same
                         // one
    AXIS_OF_KV_HEADS,
    AXIS_OF_HEADS,
    AXIS_OF_COLUMNS,
} AxisKind;

typedef struct {
    AxisKind kind;
    const char *name; // for people: "attention heads"
    int count;
    int unit; // for heads, the columns that each has in the output projection; for columns, a number that divides
              // shares
} SplitAxis;

// How a tensor is cut along an axis. A matrix that is cut by columns gives partial sums. Zeroed, each device has all.
typedef struct {
    AxisId axis;
    Band bands[2];
    bool of_columns;
} Split;

// A larger tensor that may hold this one: rows `first` onwards of its `total`, or for a vector those columns.
typedef struct {
    TensorName name; // NULL for a kind of file that has none
    int first, total;
} Join;

typedef enum {
    USE_MATRIX,      // repacked by a device, still quantised
    USE_VECTOR,      // one row of floats
    USE_FLOAT_TABLE, // a few rows of floats
    USE_TRANSPOSED,  // floats, with rows and columns exchanged
    USE_HOST_TABLE,  // stays on the host, as stored
} WeightUse;

typedef struct {
    TensorName name;
    WeightUse use;
    int rows, columns; // a vector is one row
    int matrices;      // if not 0, the tensor is so many of that shape, as a layer's experts are
    bool unquantised;  // a matrix that no mix gives a type
    bool often_f32;    // published files often leave it so, though a mix does not
    Split split;
    Join join;

    // Where the two kinds of file differ.
    ValueTransform folder_transform;
    int interleaved_head;                 // in a GGUF, each head of this many rows has its RoPE pairs adjacent
    HeadTiling row_tiling, column_tiling; // from a folder's order to a GGUF's

    float centre, spread; // of a random model's values, if the tensor stays floats
} TensorSpec;

// What a drafter takes from its target in place of a weight of its own.
typedef enum { BORROWS_NOTHING, BORROWS_EMBEDDING, BORROWS_HEAD } Borrowed;

typedef struct {
    TensorSpec spec;
    int layer;                       // NO_LAYER outside the layers
    char gguf_name[MAX_TENSOR_NAME]; // in full
    Tensor tensor;
    Borrowed borrowed;
} Weight;

enum { NO_LAYER = -1 };

// Where a value's rows come from. All but the first are for drafters.
typedef enum {
    SOURCE_OP,
    SOURCE_TARGET_HIDDEN, // the target's residual after its last norm
    SOURCE_TARGET_TAPS,   // the target's residuals after the layers in Graph.taps, side by side
    SOURCE_LAST_OUTPUT,   // the output rows of the drafter's own last pass, before its last norm
} ValueSource;

// [rows, width] floats.
typedef struct {
    ValueSource source;
    int width;
    AxisId axis; // if a device has only its share of the width
    int buffer;  // which of the graph's buffers holds it; values take turns with them
    int first_node, last_node;
} ValueInfo;

typedef enum {
    STATE_PAGED,     // K and V of every position
    STATE_WINDOWED,  // K and V of the last positions only
    STATE_RECURRENT, // of one size, whatever the length
} StateKind;

// What one layer keeps of a sequence. Its size follows from the op that names it.
typedef struct {
    StateKind kind;
    int layer;
} StateSpec;

typedef enum {
    OPERAND_INPUT,  // a value that the op reads
    OPERAND_OUTPUT, // a value that the op writes or adds to
    OPERAND_WEIGHT,
    OPERAND_STATE,
    OPERAND_JOURNALS,  // of that state
    OPERAND_ROPE,      // the table
    OPERAND_ROTATIONS, // that table's, for the step's rows
    OPERAND_COUNT,     // an int, of which a device has only its share along an axis
} OperandKind;

// A field of an Op that is filled in when the graph is put on a device.
typedef struct {
    OperandKind kind;
    size_t offset; // in the Op
    int id;
} Operand;

enum { MAX_OPERANDS_OF_NODE = 16 };

typedef struct {
    Op op; // with its shapes and options, and no pointers
    int layer;
    Operand operands[MAX_OPERANDS_OF_NODE];
    int operand_count;
} GraphNode;

typedef enum {
    PASS_FORWARD, // from tokens to hidden states; for a drafter, its first pass of a round
    PASS_REDRAFT, // a drafter's later passes, if they differ from its first
    PASS_FOLLOW,  // what a drafter does after each of its target's steps, if not a forward pass
    PASS_KINDS,
} PassKind;

// A run of nodes. In a model, only the result goes from one layer to the next.
typedef struct {
    int first, end;
    int tail;       // the nodes from here on mix no rows, so they need to run for the output rows only
    ValueId result; // the residual, before the last norm
} Pass;

enum { MAX_AXES = 16, MAX_ROPES = 4, MAX_BUFFERS = 16, MAX_TAPS = 32 };

typedef struct {
    GraphNode *nodes;
    Weight *weights;
    ValueInfo *values;
    StateSpec *states;
    int node_count, weight_count, value_count, state_count;
    size_t node_room, weight_room, value_room, state_room;
    SplitAxis axes[MAX_AXES];
    const RopeTable *ropes[MAX_ROPES]; // in the checkpoint
    int axis_count, rope_count, buffer_count;
    Pass passes[PASS_KINDS];
    Arena arena; // where each expert starts in its file

    WeightId embedding;
    WeightId final_norm; // none if the hidden states are the residual itself
    WeightId head;       // the embedding, if they are tied; none in an encoder

    // Of a drafter.
    int taps[MAX_TAPS], tap_count; // the target's layers after which it reads the residual
    int target_layers;             // that it was made for; 0 if the file does not say
    WeightId query_head;           // a second head, whose output goes to Family.rescore
    int candidates;                // how many of a row's best tokens that looks at; 0 for the usual number
} Graph;

void graph_free(Graph *graph);

// Whether any of the graph's ops reads a value from there.
bool graph_reads(const Graph *graph, ValueSource source);

// The id of the node's first operand of that kind, or 0.
int node_operand(const GraphNode *node, OperandKind kind);

// Whether a mix gives the weight a type.
static inline bool weight_is_quantisable(const Weight *weight) {
    return (weight->spec.use == USE_MATRIX || weight->spec.use == USE_HOST_TABLE) && !weight->spec.unquantised;
}

// Whether the weight is a layer's routed experts.
static inline bool weight_is_experts(const Weight *weight) {
    return weight->spec.use == USE_MATRIX && weight->spec.matrices;
}

// Visits each weight that has a tensor of its own.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares its variable
#define EACH_WEIGHT(weight, graph)                                                                           \
    for (Weight *weight = (graph)->weights + 1; weight < (graph)->weights + (graph)->weight_count; weight++) \
        if (!weight->borrowed)
// NOLINTEND(bugprone-macro-parentheses)
