// DFlash: a few Qwen3 layers that fill in a block of masks at once, attending to keys and values made from the target's
// residual. DFlash2 adds a convolution around each mixer and FFN, and a selector that ties each draft to the last.
#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "model/family.h"

enum { DEFAULT_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 1024, MAX_SELECTOR_RANK = 4096 };

typedef struct {
    int tap_count, taps[MAX_TAPS]; // the target's layers after which its residual is read
    int target_layers;             // 0 if the file does not say
    Visibility visibility[MAX_LAYERS];
    float embedding_scale, logit_scale, logit_cap; // the cap is 0 for none

    // DFlash2's; zeros in DFlash.
    int conv_taps, conv_group;
    int selector_rank, selector_candidates;
} Dflash;

// What a row is projected to for one convolution: a weight for each side, tap and group of channels.
static int convolution_weights(const Dflash *dflash, int width) {
    return dflash->conv_group ? 2 * dflash->conv_taps * (width / dflash->conv_group) : 0;
}

// Its model_type is only "qwen3".
static bool claims_folder(json_object *config) {
    json_object *architectures = json_member(config, "architectures");
    return json_member(config, "dflash_config") ||
           (json_length(architectures) &&
            strcasestr(json_slice(json_object_array_get_idx(architectures, 0)).data, "dflash"));
}

static bool check_tensors(const TensorTable *table, Error *err) {
    static const struct {
        const char *pattern, *design;
    } SIGNS[] = {{"*markov*", "DSpark's design"},
                 {"*lilicorr*", "LiliCorr's design"},
                 {"d2t*", "a reduced vocabulary"},
                 {"*sink*", "attention sinks"},
                 {"*post_ffw_norm*", "a backbone other than Qwen3's"}};
    for (const StoredTensor *stored = table->tensors; stored < table->tensors + table->count; stored++)
        for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
            if (fnmatch(SIGNS[i].pattern, stored->name, 0) == 0)
                return FAIL(err, ERROR_UNSUPPORTED, "tensor %s marks a drafter with %s, which is not supported",
                            stored->name, SIGNS[i].design);
    return true;
}

static void only_one(Keys *keys, const char *gguf, const char *folder) {
    const char *key = keys_in_gguf(keys) ? gguf : folder;
    const float value = key_float(keys, keys_in_gguf(keys) ? key : NULL, key, 1, -1e9f, 1e9f);
    if (value != 1)
        keys_fail(keys, ERROR_UNSUPPORTED, "a drafter with %s = %g is not supported", key, value);
}

static void refuse_look_alikes(Keys *keys) {
    static const char *const OTHER_BACKBONES[] = {"hidden_activation", "attention.scale", "attention.rope_pattern",
                                                  "attention.kv_lora_rank"};
    const Gguf *gguf = keys->settings.gguf;
    if (gguf && (gguf_has_prefix(gguf, "lilicorr.") || gguf_has_prefix(gguf, "dflash.lilicorr")))
        keys_fail(keys, ERROR_UNSUPPORTED, "LiliCorr drafters are not supported");
    for (size_t i = 0; i < COUNT_OF(OTHER_BACKBONES); i++)
        key_forbid(keys, OTHER_BACKBONES[i], OTHER_BACKBONES[i]);
    key_only_string(keys, NULL, "model_type", "qwen3");
    key_only_bool(keys, NULL, "attention_bias", false);
    key_only_bool(keys, "sample_from_anchor", "sample_from_anchor", false);
    key_only_bool(keys, "rope_is_neox_style", "rope_is_neox_style", true);
    only_one(keys, "partial_rotary_factor", "partial_rotary_factor");
    only_one(keys, "attention.value_scale", "attention_value_scale");
}

// A GGUF names a tap by the layer that it is the input of.
static void read_taps(Keys *keys, Dflash *dflash) {
    int64_t listed[MAX_TAPS];
    int inputs[MAX_TAPS];
    const size_t count = key_list(keys, "target_layers", "target_layer_ids", listed, MAX_TAPS);
    const int first = keys_in_gguf(keys);
    bool valid = count > 0 && count <= MAX_TAPS;
    for (size_t i = 0; valid && i < count; i++) {
        valid = listed[i] >= first && listed[i] < MAX_LAYERS + first;
        dflash->taps[dflash->tap_count++] = valid ? (int)listed[i] - first : 0;
        inputs[i] = dflash->taps[i] + 1;
    }
    if (!valid)
        keys_fail(keys, ERROR_BAD_FILE, "%s must list from 1 to %d of the target's layers",
                  keys_in_gguf(keys) ? "dflash.target_layers" : "target_layer_ids", MAX_TAPS);
    put_list(keys, "target_layers", inputs, dflash->tap_count);
}

static int read_sliding_layers(Keys *keys, int layers, bool *slides) {
    if (keys_in_gguf(keys)) {
        key_layer_flags(keys, "attention.sliding_window_pattern", NULL, layers, slides);
        return key_integer(keys, "attention.sliding_window", NULL, 0, 0, MAX_CONTEXT);
    }
    const bool everywhere = key_bool(keys, NULL, "use_swa", false);
    const bool used = key_bool(keys, NULL, "use_sliding_window", false) || everywhere;
    const char *key = key_is_set(keys, NULL, "swa_window_size") ? "swa_window_size" : "sliding_window";
    key_layer_types(keys, "sliding_attention", layers, slides);
    if (everywhere)
        memset(slides, true, MAX_LAYERS);
    return used ? key_integer(keys, NULL, key, 0, 0, MAX_CONTEXT) : 0;
}

// Unless the file says, sliding layers are causal and full ones are not, as in the authors' package. DFlash2's GGUF
// files were made for llama.cpp, where none is. One key says it of all layers, so where they differ none is written.
static void read_visibility(Keys *keys, int layers, Dflash *dflash) {
    bool slides[MAX_LAYERS] = {0};
    const int window = read_sliding_layers(keys, layers, slides);
    const char *gguf_key = keys_in_gguf(keys) ? "attention.causal" : NULL;
    const char *folder_key = key_is_set(keys, NULL, "is_causal") ? "is_causal" : "causal";
    int causal_layers = 0;
    for (int layer = 0; layer < layers; layer++) {
        const bool usual = slides[layer] && !(keys_in_gguf(keys) && dflash->selector_candidates);
        const bool causal = key_bool(keys, gguf_key, folder_key, usual);
        dflash->visibility[layer] = (Visibility){slides[layer] ? window : 0, .sees_span = !causal};
        causal_layers += causal;
    }
    if (causal_layers == 0 || causal_layers == layers)
        put_bool(keys, "attention.causal", causal_layers);
    if (window && memchr(slides, true, (size_t)layers)) {
        put_integer(keys, "attention.sliding_window", window);
        put_layer_flags(keys, "attention.sliding_window_pattern", slides, layers);
    }
}

static void read_selector(Keys *keys, int width, Dflash *dflash) {
    dflash->selector_candidates = key_integer(keys, "selector_top_k", "selector_top_k", 0, 0, MAX_CANDIDATES);
    if (!dflash->selector_candidates)
        return;
    dflash->selector_rank = key_count(keys, "selector_rank", "selector_rank", REQUIRED, MAX_SELECTOR_RANK);
    dflash->conv_taps = key_count(keys, "conv_kernel_size", "conv_kernel_size", REQUIRED, MAX_CONV_TAPS);
    dflash->conv_group = key_count(keys, "conv_group_size", "conv_group_size", REQUIRED, width);
    if (width % dflash->conv_group)
        keys_fail(keys, ERROR_BAD_FILE, "conv_group_size is %d, which does not divide the width of %d",
                  dflash->conv_group, width);
}

static int read_mask_token(Keys *keys, int vocabulary) {
    const char *family_prefix = keys_use_prefix(keys, "tokenizer.ggml");
    const int token = key_integer(keys, "mask_token_id", "mask_token_id", -1, 0, vocabulary - 1);
    keys_use_prefix(keys, family_prefix);
    if (token < 0)
        keys_fail(keys, ERROR_BAD_FILE, "mask_token_id is missing");
    return token;
}

static void read_config(Keys *keys, ModelConfig *config, void *own) {
    Dflash *dflash = own;
    json_object *section = json_member(keys->root, "dflash_config");
    const Settings backbone = keys_look_first_in(keys, section, json_member(keys->root, "rope_parameters"));
    const Settings drafter = keys->settings;
    refuse_look_alikes(keys);
    config->block_size = key_integer(keys, keys_in_gguf(keys) ? "block_size" : NULL, "block_size", DEFAULT_BLOCK_SIZE,
                                     2, MAX_BLOCK_SIZE);
    put_integer(keys, "block_size", config->block_size);

    keys->settings = backbone;
    read_swiglu_decoder(keys, config);
    read_rope(keys, config, (RopeDefaults){0});
    if (keys->target && keys->target->multimodal_rope)
        put_rope_sections(keys, config);

    keys->settings = drafter;
    config->mask_token = read_mask_token(keys, config->vocabulary);
    dflash->target_layers = key_integer(keys, NULL, "num_target_layers", 0, 1, MAX_LAYERS);
    dflash->embedding_scale = key_float(keys, "embedding_scale", "input_embedding_scale", 1, 1e-6f, 1e6f);
    dflash->logit_scale = key_float(keys, "logit_scale", "output_multiplier", 1, 1e-6f, 1e6f);
    dflash->logit_cap = key_float(keys, "final_logit_softcapping", "final_logit_softcapping", 0, 0, 1e6f);
    read_taps(keys, dflash);
    read_selector(keys, config->width, dflash);
    read_visibility(keys, config->layers, dflash);
    if (MAX(dflash->tap_count * config->width, convolution_weights(dflash, config->width)) > MAX_WIDTH)
        keys_fail(keys, ERROR_LIMIT, "the drafter's taps or convolutions are wider than the limit of %d", MAX_WIDTH);
}

// DFlash2 makes x += conv₁(f(conv₀(u))) of a mixer or an FFN f, with u = norm(x). Both take their weights from u.
typedef struct {
    const Dflash *dflash;
    WeightId base; // none in DFlash, where both sides are the identity
    Value weights;
} Convolution;

static Value convolve(Builder *b, const Convolution *conv, Value x, int side) {
    if (!conv->base)
        return x;
    const Value y = new_value(b, x.width, 0);
    GraphNode *node = new_node(b, (Op){OP_CONVOLVE, .convolve = {.width = x.width,
                                                                 .taps = conv->dflash->conv_taps,
                                                                 .group = conv->dflash->conv_group,
                                                                 .side = side}});
    set_operand(node, OPERAND_INPUT, &node->op.convolve.input, x.id);
    set_operand(node, OPERAND_INPUT, &node->op.convolve.weights, conv->weights.id);
    set_operand(node, OPERAND_WEIGHT, &node->op.convolve.base, conv->base);
    set_operand(node, OPERAND_OUTPUT, &node->op.convolve.output, y.id);
    return y;
}

static Value convolve_input(Builder *b, Convolution *conv, Value u, TensorName base, TensorName projection) {
    const Dflash *dflash = conv->dflash;
    if (!dflash->conv_taps)
        return u;
    u = settle(b, u);
    conv->base = weight(b, (TensorSpec){base, USE_FLOAT_TABLE, dflash->conv_taps, u.width, .matrices = 2});
    const WeightId kernel = matrix(b, projection, convolution_weights(dflash, u.width), u.width);
    conv->weights = project(b, u, (Projection){.matrix = kernel}, ACTIVATION_NONE);
    return convolve(b, conv, u, 0);
}

static AttentionSpec attention_spec(const Builder *b, const Dflash *dflash) {
    return (AttentionSpec){b->config->attention, &b->config->rope, dflash->visibility[b->layer],
                           .normalises_heads = true};
}

static void add_layer(Builder *b, const Dflash *dflash, Value x) {
    Convolution conv = {.dflash = dflash};
    Value u =
        convolve_input(b, &conv, rms_norm(b, x, ATTENTION_NORM), TENSOR("attn_conv_base", "attention_conv.base_kernel"),
                       TENSOR("attn_conv_proj.weight", "attention_conv.kernel_projection.weight"));
    add(b, x, convolve(b, &conv, attention(b, u, attention_spec(b, dflash)), 1));
    u = convolve_input(b, &conv, rms_norm(b, x, FFN_NORM), TENSOR("ffn_conv_base", "mlp_conv.base_kernel"),
                       TENSOR("ffn_conv_proj.weight", "mlp_conv.kernel_projection.weight"));
    add(b, x, convolve(b, &conv, feed_forward(b, u, ACTIVATION_SILU), 1));
}

// A vector for each token. Few are needed in a round, so they stay on the host. A folder may name it as PyTorch does.
#define CODEBOOK(b, rank, gguf, folder)                                                                          \
    weight(b, (TensorSpec){either_name(b, TENSOR(gguf, folder), TENSOR(gguf, folder ".weight")), USE_HOST_TABLE, \
                           .rows = (b)->config->vocabulary, .columns = (rank)})

static void add_selector(Builder *b, const Dflash *dflash) {
    const int rank = dflash->selector_rank;
    b->graph->candidates = dflash->selector_candidates;
    b->graph->query_head = matrix(b, TENSOR("selector_hidden.weight", "candidate_selector.hidden_projection.weight"),
                                  rank, b->config->width);
    CODEBOOK(b, rank, "selector_predecessor.weight", "candidate_selector.predecessor_codebook");
    CODEBOOK(b, rank, "selector_successor.weight", "candidate_selector.successor_codebook");
}

// A mask's row predicts the token at its own position.
static void build(Builder *b, const void *own) {
    const Dflash *dflash = own;
    const int width = b->config->width;
    const Value x = embed(b, own_or_borrowed(b, TENSOR("token_embd.weight", "embed_tokens.weight"), BORROWS_EMBEDDING),
                          dflash->embedding_scale);
    EACH_LAYER (b, layer)
        add_layer(b, dflash, x);
    const WeightId head = own_or_borrowed(b, TENSOR("output.weight", "lm_head.weight"), BORROWS_HEAD);
    output(b, rms_norm(b, x, OUTPUT_NORM), head);
    if (dflash->selector_candidates)
        add_selector(b, dflash);

    // After each of the target's steps, every layer stores K and V of norm(W_fuse · taps).
    begin_pass(b, PASS_FOLLOW);
    memcpy(b->graph->taps, dflash->taps, sizeof dflash->taps);
    b->graph->tap_count = dflash->tap_count;
    b->graph->target_layers = dflash->target_layers;
    const Value taps = outside_value(b, SOURCE_TARGET_TAPS, dflash->tap_count * width);
    const Projection fuse = {.matrix = matrix(b, TENSOR("fc.weight", "fc.weight"), width, taps.width)};
    const Value context =
        rms_norm(b, project(b, taps, fuse, ACTIVATION_NONE), TENSOR("enc.output_norm.weight", "hidden_norm.weight"));
    EACH_LAYER (b, layer)
        store_keys_and_values(b, context, attention_spec(b, dflash));
}

static void look_up(const HostTable *codebook, int rank, int32_t token, float *out) {
    const size_t row_bytes = weights_size(codebook->type, (size_t)rank);
    weights_to_floats(codebook->type, codebook->rows + token * row_bytes, (size_t)rank, out);
}

// score = logit + Σ predecessors[previous] × query × successors[token].
static void rescore(const void *own, const HostTable *codebooks, const float *query, int32_t previous,
                    TopLogits *candidates) {
    const Dflash *dflash = own;
    const int rank = dflash->selector_rank;
    float before[MAX_SELECTOR_RANK], after[MAX_SELECTOR_RANK];
    if (rank)
        look_up(&codebooks[0], rank, previous, before);
    for (int i = 0; i < candidates->count; i++) {
        Candidate candidate = candidates->best[i];
        candidate.score *= dflash->logit_scale;
        if (dflash->logit_cap > 0)
            candidate.score = dflash->logit_cap * tanhf(candidate.score / dflash->logit_cap);
        if (rank)
            look_up(&codebooks[1], rank, candidate.token, after);
        for (int j = 0; j < rank; j++)
            candidate.score += before[j] * query[j] * after[j];
        int at = i;
        for (; at > 0 && candidate.score > candidates->best[at - 1].score; at--)
            candidates->best[at] = candidates->best[at - 1];
        candidates->best[at] = candidate;
    }
}

static const DrafterFamily DRAFTER = {claims_folder, check_tensors, rescore};

const Family DFLASH_FAMILY = {"dflash",       .own_size = sizeof(Dflash),   .read = read_config,
                              .build = build, .folder_anchor = "fc.weight", .drafter = &DRAFTER};
