// Finds how long each of a graph's values lives, and from that which buffer it takes and where each pass's tail starts.
#include "model/graph/builder.h"

static bool is_value(const Operand *operand) {
    return operand->kind == OPERAND_INPUT || operand->kind == OPERAND_OUTPUT;
}

static void find_lifetimes(Graph *graph) {
    for (int index = 0; index < graph->node_count; index++)
        for (int i = 0; i < graph->nodes[index].operand_count; i++) {
            const Operand *operand = &graph->nodes[index].operands[i];
            ValueInfo *value = is_value(operand) ? &graph->values[operand->id] : NULL;
            if (value && value->first_node < 0)
                value->first_node = index;
            if (value)
                value->last_node = index;
        }
}

typedef struct {
    int width, last_node; // the widest value so far, and the last use of the one that it holds
} Occupancy;

// The narrowest free buffer that is wide enough, or else the widest free one, which then grows.
static bool fits_better(const Occupancy *one, const Occupancy *other, int width) {
    return (one->width >= width) != (other->width >= width) ? one->width >= width
           : one->width >= width                            ? one->width < other->width
                                                            : one->width > other->width;
}

// Values are numbered in the order that they are first written. An op's outputs never share with its inputs.
static void assign_buffers(Graph *graph) {
    Occupancy buffers[MAX_BUFFERS] = {0};
    for (ValueInfo *value = graph->values + 1; value < graph->values + graph->value_count; value++) {
        if (value->source != SOURCE_OP || value->first_node < 0)
            continue;
        int best = graph->buffer_count;
        for (int i = 0; i < graph->buffer_count; i++)
            if (buffers[i].last_node < value->first_node &&
                (best == graph->buffer_count || fits_better(&buffers[i], &buffers[best], value->width)))
                best = i;
        ASSUME(best >= 0 && best < MAX_BUFFERS); // how many live at once depends on the family, and not on the file
        graph->buffer_count = MAX(graph->buffer_count, best + 1);
        buffers[best] = (Occupancy){MAX(buffers[best].width, value->width), value->last_node};
        value->buffer = best;
    }
}

static bool treats_rows_apart(const GraphNode *node) {
    return node->op.kind == OP_MATMUL || node->op.kind == OP_NORM || node->op.kind == OP_EXPERTS;
}

// The first place after the last op that mixes rows where no value but the result is still needed.
static int find_tail(const Graph *graph, const Pass *pass) {
    int tail = pass->first;
    for (int index = pass->first; index < pass->end; index++) {
        const GraphNode *node = &graph->nodes[index];
        if (!treats_rows_apart(node))
            tail = MAX(tail, index + 1);
    }
    for (int index = pass->first; index < tail; index++)
        for (int i = 0; i < graph->nodes[index].operand_count; i++) {
            const Operand *operand = &graph->nodes[index].operands[i];
            if (is_value(operand) && operand->id != pass->result)
                tail = MAX(tail, graph->values[operand->id].last_node + 1);
        }
    return tail;
}

static void mark_last_reads(Graph *graph, const Pass *pass) {
    for (int index = pass->first; index < pass->end; index++) {
        GraphNode *node = &graph->nodes[index];
        const ValueId input = node_operand(node, OPERAND_INPUT);
        if (node->op.kind == OP_MATMUL)
            node->op.matmul.consumes_input = input != pass->result && graph->values[input].last_node == index;
    }
}

void builder_finish(Builder *b) {
    Graph *graph = b->graph;
    if (b->failed)
        return;
    find_lifetimes(graph);
    for (Pass *pass = graph->passes; pass < graph->passes + PASS_KINDS; pass++) {
        pass->tail = pass->result ? find_tail(graph, pass) : pass->end;
        if (pass->result)
            graph->values[pass->result].last_node = pass->end - 1;
        mark_last_reads(graph, pass);
    }
    assign_buffers(graph);
}
