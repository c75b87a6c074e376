#include "model/load/parallel.h"

#include <math.h>

#include "quant/layout.h"

// In whole units and as near to `weights` as that allows, with at least one for each. The last has what is left over.
// The count is 0 if there are too few.
static Share share_out(int total, int unit, const float *weights, int count, int index) {
    const int units = total / unit;
    if (units < count)
        return (Share){0};
    double all = 0, so_far = 0;
    for (int i = 0; i < count; i++)
        all += weights[i];
    int first = 0, end = 0;
    for (int i = 0; i <= index; i++) {
        so_far += weights[i];
        first = end;
        end = i == count - 1
                  ? total
                  : unit * MIN(MAX((int)lround(units * so_far / all), first / unit + 1), units - (count - 1 - i));
    }
    return (Share){first, end - first, total};
}

int placement_layers(const Placement *placement, int layers, int index) {
    const int total = layers - placement->front_layers, idle = MAX(0, placement->count - total);
    if (placement->tensor_parallel)
        return total;
    return index < idle ? 0
                        : share_out(total, 1, placement->shares + idle, placement->count - idle, index - idle).count;
}

static bool gives_partial_sums(const Weight *weight) {
    return weight->spec.use == USE_MATRIX && weight->spec.split.of_columns;
}

// A matrix's columns can be cut only between blocks. This is the widest block of those that the axis cuts.
static int block_columns(const Graph *graph, AxisId axis) {
    int widest = 1;
    EACH_WEIGHT (weight, graph)
        if (weight->spec.split.axis == axis && gives_partial_sums(weight))
            widest = MAX(widest, weight_type_info(weight->tensor.type)->block_weights);
    return widest;
}

// Heads go in runs that fill whole blocks.
static Share share_heads(int heads, int columns_each, int block, const float *weights, int count, int index) {
    int unit = 1;
    while (unit * columns_each % block)
        unit++;
    return heads % unit ? (Share){0} : share_out(heads, unit, weights, count, index);
}

// Fills the shares of the query heads and of the KV heads after them.
static void share_attention(const Placement *placement, const SplitAxis *axes, int block, int index, Share *out) {
    const int heads = axes[0].count, kv_heads = axes[1].count, head_dim = axes[0].unit;
    const int group = heads / kv_heads, sharers = placement->count / kv_heads;
    if (sharers < 2) {
        out[1] = share_heads(kv_heads, group * head_dim, block, placement->shares, placement->count, index);
        out[0] = (Share){out[1].first * group, out[1].count * group, heads};
    } else if (placement->count % kv_heads == 0) {
        const int own = index / sharers;
        const Share queries =
            share_heads(group, head_dim, block, placement->shares + own * sharers, sharers, index % sharers);
        out[1] = (Share){own, 1, kv_heads};
        out[0] = (Share){own * group + queries.first, queries.count, heads};
    }
}

void slice_axes(const Placement *placement, const Graph *graph, int index, Share shares[MAX_AXES]) {
    const int count = placement->count;
    for (AxisId id = 1; placement->tensor_parallel && count > 1 && id < graph->axis_count; id++) {
        const SplitAxis *spec = &graph->axes[id];
        const int block = block_columns(graph, id);
        if (spec->kind == AXIS_OF_QUERY_HEADS)
            share_attention(placement, spec, block, index, &shares[id]);
        if (spec->kind == AXIS_OF_HEADS)
            shares[id] = share_heads(spec->count, spec->unit, block, placement->shares, count, index);
        if (spec->kind == AXIS_OF_COLUMNS) // a GPU would pad each share to whole groups
            shares[id] =
                share_out(spec->count, spec->count >= GROUP_COLUMNS * count ? GROUP_COLUMNS : MAX(block, spec->unit),
                          placement->shares, count, index);
    }
}

bool placement_check(const Placement *placement, const Checkpoint *checkpoint, Error *err) {
    const Graph *graph = &checkpoint->graph;
    Share shares[MAX_AXES] = {0};
    slice_axes(placement, graph, 0, shares);
    for (AxisId id = 1; placement->tensor_parallel && placement->count > 1 && id < graph->axis_count; id++)
        if (!shares[id].count)
            return FAIL(err, ERROR_UNSUPPORTED,
                        "the model's %d %s cannot be divided among %d cards in whole groups and %s blocks; use "
                        "--split-mode layer",
                        graph->axes[id].count, graph->axes[id].name, placement->count, checkpoint->type_name);
    return true;
}

// Exchanges take turns with the two outboxes. A member thus refills one only after it has received from every other
// member something that was sent after they emptied it.
static Move exchange(const DeviceGroup *group, const Member *sender, DeviceBuffer *buffer) {
    const Outbox outbox = sender->outboxes[group->exchanges % 2];
    return (Move){buffer, group->width, .outboxes = {outbox, outbox}};
}

void emit_broadcast(DeviceGroup *group, Program *program, ValueId value) {
    Member *lead = group_lead(group);
    if (group->count > 1)
        emit(&lead->shard, program, DO_SEND, exchange(group, lead, shard_value(&lead->shard, value)));
    for (Member *member = group->members; member < lead; member++)
        emit(&member->shard, program, DO_RECEIVE, exchange(group, lead, shard_value(&member->shard, value)));
    group->exchanges++;
}

static DeviceBuffer *rows_for(DeviceGroup *group, Shard *shard, DeviceBuffer **buffer) {
    if (!*buffer)
        *buffer = shard_rows(shard, shard->loader->limits->rows, group->width);
    return *buffer;
}

static void emit_read_back(Member *member, Program *program, const HostExperts *host, const DeviceBuffer *from,
                           int width, DeviceBuffer *to) {
    emit(&member->shard, program, DO_READ_BACK,
         (Move){(DeviceBuffer *)from, width, .cpu = member->host.account->device, to, host->crossing});
}

// The routed half of an experts op, with the CPU's own copy of the weights that it reads.
static Op routed_experts_on_host(Member *member, const GraphNode *node, const HostExperts *host, Op op) {
    ExpertBank routed = {.scores = host->scores};
    const DeviceMatrix **matrices[] = {&routed.gate, &routed.up, &routed.down};
    const DeviceBuffer *norm = NULL;
    for (int i = 0, found = 0; i < node->operand_count; i++) {
        const WeightId id = node->operands[i].kind == OPERAND_WEIGHT ? node->operands[i].id : 0;
        if (id && weight_is_experts(&member->host.graph->weights[id]))
            *matrices[found++] = shard_weight(&member->host, id);
        else if (id && node->operands[i].offset == offsetof(Op, experts.norm))
            norm = shard_weight(&member->host, id);
    }
    op.experts = (ExpertsOp){
        op.experts.config,   host->rows, .norm = norm, .epsilon = op.experts.epsilon, .banks[BANK_ROUTED] = routed,
        .output = host->rows};
    return op;
}

// The GPU runs the shared expert while the CPU runs the routed ones, and then adds the CPU's sum to its own.
static void emit_experts_with_host(DeviceGroup *group, Member *member, Program *program, const GraphNode *node, Op op) {
    const HostExperts *host = group->host_experts;
    Shard *gpu = &member->shard, *cpu = &member->host;
    ExpertsOp *own = &op.experts;
    emit_read_back(member, program, host, own->input, group->width, host->rows);
    emit_read_back(member, program, host, own->banks[BANK_ROUTED].scores, own->config.count, host->scores);

    own->banks[BANK_ROUTED] = (ExpertBank){0};
    if (own->banks[BANK_SHARED].gate) {
        emit_op(gpu, program, op);
        emit(gpu, program, DO_SUBMIT, (Move){0});
    }
    emit_op(cpu, program, routed_experts_on_host(member, node, host, op));
    Move sum = {host->rows, group->width, .outboxes = {host->outbox, host->outbox}};
    emit(cpu, program, DO_SEND, sum);

    const bool adds = own->banks[BANK_SHARED].gate || own->epilogue == EPILOGUE_ADD;
    sum.buffer = adds ? rows_for(group, gpu, &member->from_host) : own->output;
    emit(gpu, program, DO_RECEIVE, sum);
    if (adds)
        emit_op(gpu, program, (Op){OP_ADD, .add = {{sum.buffer}, 1, group->width, own->output}});
}

static bool has_partial_sums(const Graph *graph, const GraphNode *node) {
    for (int i = 0; i < node->operand_count; i++)
        if (node->operands[i].kind == OPERAND_WEIGHT && gives_partial_sums(&graph->weights[node->operands[i].id]))
            return true;
    return false;
}

static bool adds_to_output(const Op *op) {
    return (op->kind == OP_MATMUL ? op->matmul.epilogue : op->experts.epilogue) == EPILOGUE_ADD;
}

// Where a member keeps the partial sum of the member at `index`. If the op stores, the first is the output's start.
static DeviceBuffer *partial_sum(DeviceGroup *group, Member *member, const GraphNode *node, int index) {
    return index == 0 && !adds_to_output(&node->op) ? shard_value(&member->shard, node_operand(node, OPERAND_OUTPUT))
                                                    : rows_for(group, &member->shard, &member->partials[index]);
}

// Only the first member adds the bias.
static void make_op_partial(Op *op, DeviceBuffer *output, bool is_first) {
    if (op->kind == OP_EXPERTS) {
        op->experts.epilogue = EPILOGUE_STORE;
        op->experts.output = output;
    } else {
        Product *product = op->matmul.products;
        op->matmul.epilogue = EPILOGUE_STORE;
        *product = (Product){product->weights, output, is_first ? product->bias : NULL};
    }
}

static void emit_all_reduce(DeviceGroup *group, Program *program, const GraphNode *node) {
    Member *members = group->members;
    for (int i = 0; i < group->count; i++)
        emit(&members[i].shard, program, DO_SEND,
             exchange(group, &members[i], partial_sum(group, &members[i], node, i)));
    for (Member *member = members; member < members + group->count; member++) {
        AddOp sum = {.width = group->width, .output = shard_value(&member->shard, node_operand(node, OPERAND_OUTPUT))};
        for (int i = 0; i < group->count; i++) {
            DeviceBuffer *partial = partial_sum(group, member, node, i);
            if (&members[i] != member)
                emit(&member->shard, program, DO_RECEIVE, exchange(group, &members[i], partial));
            if (i > 0 || adds_to_output(&node->op))
                sum.inputs[sum.count++] = partial;
        }
        emit_op(&member->shard, program, (Op){OP_ADD, .add = sum});
    }
    group->exchanges++;
}

void emit_node(DeviceGroup *group, Program *program, const GraphNode *node) {
    const bool is_partial = group->count > 1 && has_partial_sums(group->members->shard.graph, node);
    for (int i = 0; i < group->count; i++) {
        Member *member = &group->members[i];
        const bool with_host =
            node->op.kind == OP_EXPERTS && member->host.loader && node->layer < group->host_experts->layers;
        Op op = shard_op(&member->shard, node, !with_host);
        if (is_partial)
            make_op_partial(&op, partial_sum(group, member, node, i), i == 0);
        if (with_host)
            emit_experts_with_host(group, member, program, node, op);
        else
            emit_op(&member->shard, program, op);
    }
    if (is_partial)
        emit_all_reduce(group, program, node);
}
