// Matrices with their biases, and the two at a decoder's ends.
#include "model/blocks/blocks.h"

Projection linear(Builder *b, LinearNames names, TensorSpec spec, bool biased, LinearNames join) {
    spec.name = names.weight;
    spec.join.name = join.weight;
    const WeightId weights = weight(b, spec);
    if (!biased)
        return (Projection){.matrix = weights};
    TensorSpec bias = {names.bias, USE_VECTOR, .rows = 1, .columns = spec.rows, .spread = 0.1f};
    bias.join = (Join){join.bias, spec.join.first, spec.join.total};
    if (!spec.split.of_columns)
        bias.split = split_columns(spec.split.axis, spec.split.bands[0].size);
    return (Projection){weights, weight(b, bias)};
}

Value embed_tokens(Builder *b, float scale) {
    const TensorName name = TENSOR("token_embd.weight", "embed_tokens.weight");
    return embed(b, matrix(b, name, b->config->vocabulary, b->config->width), scale);
}

// A head that is present wins over tying, since a fine-tune may have trained it and kept the setting.
void output_logits(Builder *b, Value hidden) {
    const TensorName name = {"output.weight", "lm_head.weight", .unprefixed = true};
    const bool has_head = file_has(b, name) || !(b->config->tied || b->config->pooling);
    output(b, hidden, has_head ? matrix(b, name, b->config->vocabulary, b->config->width) : b->graph->embedding);
}
