// Sums over a checkpoint's graph.
#include <string.h>

#include "model/checkpoint.h"

static uint64_t parameters_of(const Weight *weight) {
    return (uint64_t)weight->tensor.rows * (uint64_t)weight->tensor.columns;
}

static uint64_t active_parameters_of(const Checkpoint *checkpoint, const Weight *weight) {
    const ExpertsConfig *experts = &checkpoint->config.experts;
    return weight_is_experts(weight) ? parameters_of(weight) / experts->count * experts->used : parameters_of(weight);
}

void checkpoint_count_weights(Checkpoint *checkpoint) {
    checkpoint->parameters = checkpoint->weight_bytes = 0;
    memset(checkpoint->parameters_by_type, 0, sizeof checkpoint->parameters_by_type);
    EACH_WEIGHT (weight, &checkpoint->graph) {
        checkpoint->parameters += parameters_of(weight);
        checkpoint->parameters_by_type[weight->tensor.type] += parameters_of(weight);
        checkpoint->weight_bytes += weights_size(weight->tensor.type, parameters_of(weight));
    }
}

const Tensor *checkpoint_tensor(const Checkpoint *checkpoint, const char *gguf_name) {
    EACH_WEIGHT (weight, &checkpoint->graph)
        if (strcmp(weight->gguf_name, gguf_name) == 0)
            return &weight->tensor;
    return NULL;
}

uint64_t checkpoint_active_parameters(const Checkpoint *checkpoint) {
    uint64_t sum = 0;
    EACH_WEIGHT (weight, &checkpoint->graph)
        sum += active_parameters_of(checkpoint, weight);
    return sum;
}

uint64_t checkpoint_prefill_parameters(const Checkpoint *checkpoint) {
    const Graph *graph = &checkpoint->graph;
    const Pass *pass = &graph->passes[PASS_FORWARD];
    uint64_t sum = 0;
    for (const GraphNode *node = graph->nodes; node < graph->nodes + (graph->head ? pass->tail : pass->end); node++)
        for (int i = 0; node->op.kind != OP_EMBED && i < node->operand_count; i++)
            if (node->operands[i].kind == OPERAND_WEIGHT && graph->weights[node->operands[i].id].spec.use == USE_MATRIX)
                sum += active_parameters_of(checkpoint, &graph->weights[node->operands[i].id]);
    return sum;
}

int64_t checkpoint_attention_width(const Checkpoint *checkpoint) {
    const Graph *graph = &checkpoint->graph;
    int64_t sum = 0;
    for (const GraphNode *node = graph->nodes; node < graph->nodes + graph->passes[PASS_FORWARD].end; node++)
        if (node->op.kind == OP_ATTENTION && !node->op.attention.visibility.window)
            sum += (int64_t)node->op.attention.config.heads * node->op.attention.config.head_dim;
    return sum;
}
