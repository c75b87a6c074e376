// Row t pairs token t with the target's hidden state h after token t - 1, taken after the last norm, and predicts token
// t + 1. No row thus depends on a later token, and pages are shared as the target's are.
#include "model/drafters/mtp.h"

#include "model/graph/weights.h"

#define FUSE TENSOR("nextn.eh_proj.weight", "mtp.fc.weight")

// In a GGUF the head is the block after the model's last.
void mtp_aim_builder(Builder *b, char root[MAX_TENSOR_NAME]) {
    *root = '\0';
    find_tensor_prefix(b->tensors, FUSE.folder, root);
    b->folder_root = root;
    b->folder_layers = "mtp.layers";
    b->first_block = b->config->layers;
}

bool mtp_is_stored(const Builder *b) {
    return file_has(b, FUSE);
}

// A GGUF's head may share the model's last norm.
static TensorName final_norm(const Builder *b) {
    return either_name(b, TENSOR("nextn.shared_head_norm.weight", "mtp.norm.weight"),
                       (TensorName){.gguf = OUTPUT_NORM.gguf, .unprefixed = true});
}

// Each row's h: from the row before in `hidden` if that is given, and for a span's first from its state or journal.
static Value hidden_before(Builder *b, Value hidden) {
    const StateId last = layer_state(b, STATE_RECURRENT, NO_LAYER);
    const Value shifted = new_value(b, b->config->width, 0);
    GraphNode *node = new_node(b, (Op){OP_SHIFT, .shift = {.width = shifted.width}});
    set_operand(node, OPERAND_INPUT, &node->op.shift.input, hidden.id);
    set_operand(node, OPERAND_STATE, &node->op.shift.states, last);
    set_operand(node, OPERAND_JOURNALS, &node->op.shift.journals, last);
    set_operand(node, OPERAND_OUTPUT, &node->op.shift.output, shifted.id);
    return shifted;
}

// W_fuse · (norm(embedding) ‖ norm(h)).
static Value fuse(Builder *b, Value h) {
    const WeightId table =
        own_or_borrowed(b, TENSOR("nextn.embed_tokens.weight", "mtp.embed_tokens.weight"), BORROWS_EMBEDDING);
    const Value token =
        rms_norm(b, embed(b, table, 1), TENSOR("nextn.enorm.weight", "mtp.pre_fc_norm_embedding.weight"));
    const Value both =
        concatenate(b, token, rms_norm(b, h, TENSOR("nextn.hnorm.weight", "mtp.pre_fc_norm_hidden.weight")));
    return project(b, both, (Projection){.matrix = matrix(b, FUSE, h.width, both.width)}, ACTIVATION_NONE);
}

static void draft(Builder *b, const MtpLayer *layer, Value h) {
    const Value x = fuse(b, h);
    EACH_LAYER (b, only) {
        add(b, x, attention(b, rms_norm(b, x, ATTENTION_NORM), layer->attention(b->config)));
        layer->add_feed_forward(b, x);
    }
    const WeightId head =
        own_or_borrowed(b, TENSOR("nextn.shared_head_head.weight", "mtp.lm_head.weight"), BORROWS_HEAD);
    output(b, rms_norm(b, x, final_norm(b)), head);
}

void mtp_build(Builder *b, const MtpLayer *layer) {
    const int width = b->config->width;
    draft(b, layer, hidden_before(b, (Value){0}));

    // After the first pass, the head's own normed output stands in for the target's.
    begin_pass(b, PASS_REDRAFT);
    draft(b, layer, settle(b, rms_norm(b, outside_value(b, SOURCE_LAST_OUTPUT, width), final_norm(b))));

    begin_pass(b, PASS_FOLLOW);
    const Value x = fuse(b, hidden_before(b, outside_value(b, SOURCE_TARGET_HIDDEN, width)));
    EACH_LAYER (b, only)
        store_keys_and_values(b, rms_norm(b, x, ATTENTION_NORM), layer->attention(b->config));
}
