// Qwen3.5, 3.6 and 3.8, dense or with experts. Three layers in four are Gated DeltaNet, and the fourth is attention
// with an output gate and RoPE on a quarter of each head.
#include <inttypes.h>

#include "model/family.h"

typedef struct {
    GdnConfig gdn;
    bool recurrent[MAX_LAYERS + 1]; // the last is for an MTP block, which attends
} Qwen35;

// Ollama's converter lists the KV heads of each layer, with 0 for a recurrent one. Returns 0 for any other file.
static int read_listed_kv_heads(Keys *keys, int layers, bool *recurrent) {
    const char *key = "attention.head_count_kv";
    if (!key_is_gguf_list(keys, key) || !key_layer_flags(keys, key, NULL, layers, recurrent))
        return 0;
    int64_t heads[MAX_LAYERS] = {0}, shared = 0;
    key_list(keys, key, NULL, heads, COUNT_OF(heads));
    for (int layer = 0; layer < layers; layer++) {
        shared = shared ?: heads[layer];
        recurrent[layer] = !heads[layer];
        if (heads[layer] && heads[layer] != shared)
            keys_fail(keys, ERROR_UNSUPPORTED, "%s: layers with %" PRId64 " and %" PRId64 " KV heads are not supported",
                      key, shared, heads[layer]);
    }
    if (shared < 1 || shared > MAX_HEADS)
        keys_fail(keys, ERROR_BAD_FILE, "%s: %" PRId64 " KV heads are not from 1 to %d", key, shared, MAX_HEADS);
    return keys->failed ? 1 : (int)shared;
}

// Returns how many layers are recurrent.
static int read_layer_kinds(Keys *keys, int layers, bool *recurrent) {
    const char *interval_key = "full_attention_interval";
    flag_all_but_every(key_count(keys, keys_in_gguf(keys) ? interval_key : NULL, interval_key, 4, MAX_LAYERS), layers,
                       recurrent);
    key_layer_flags(keys, "attention.recurrent_layers", NULL, layers, recurrent);
    key_layer_types(keys, "linear_attention", layers, recurrent);
    put_layer_flags(keys, "attention.recurrent_layers", recurrent, layers + keys->mtp_blocks);
    int interval = 1, count = 0; // the interval is for readers older than that list
    while (recurrent[interval - 1])
        interval++;
    put_integer(keys, interval_key, interval);
    for (int layer = 0; layer < layers; layer++)
        count += recurrent[layer];
    return count;
}

static void read_gdn(Keys *keys, GdnConfig *gdn) {
    gdn->conv_taps = key_count(keys, "ssm.conv_kernel", "linear_conv_kernel_dim", REQUIRED, MAX_CONV_TAPS);
    gdn->key_dim = key_count(keys, "ssm.state_size", "linear_key_head_dim", REQUIRED, MAX_HEAD_DIM);
    gdn->key_heads = key_count(keys, "ssm.group_count", "linear_num_key_heads", REQUIRED, MAX_HEADS);
    gdn->value_heads = key_count(keys, "ssm.time_step_rank", "linear_num_value_heads", REQUIRED, MAX_HEADS);
    const int value_dim = key_count(keys, NULL, "linear_value_head_dim", REQUIRED, MAX_HEAD_DIM);
    const int values =
        key_count(keys, "ssm.inner_size", NULL, gdn->value_heads * value_dim, gdn->value_heads * MAX_HEAD_DIM);
    gdn->value_dim = values / gdn->value_heads;
    // Quantising a folder puts its heads in a GGUF's order. Ollama's files say if theirs are not.
    gdn->tiled_heads = keys_in_gguf(keys) ? key_bool(keys, "ssm.v_head_reordered", NULL, true) : !!keys->overrides->mix;

    const int width = gdn_channels(gdn) + gdn->value_heads * (gdn->value_dim + 2);
    if (values % gdn->value_heads)
        keys_fail(keys, ERROR_BAD_FILE, "ssm.inner_size is %d, which %d value heads cannot share evenly", values,
                  gdn->value_heads);
    if (gdn->value_heads % gdn->key_heads)
        keys_fail(keys, ERROR_BAD_FILE, "%d GDN value heads cannot share %d key heads evenly", gdn->value_heads,
                  gdn->key_heads);
    if (width > MAX_WIDTH)
        keys_fail(keys, ERROR_LIMIT, "the GDN heads are %d wide in all; the limit is %d", width, MAX_WIDTH);
}

static void read_config(Keys *keys, ModelConfig *config, Qwen35 *model, bool has_experts) {
    key_only_string(keys, NULL, "hidden_act", "silu");
    key_only_bool(keys, NULL, "attention_bias", false);
    key_only_bool(keys, NULL, "use_sliding_window", false);
    key_only_string(keys, NULL, "output_gate_type", "swish");
    key_only_bool(keys, NULL, "mtp_use_dedicated_embeddings", false);
    config->attention.gated = true;
    config->experts.renormalizes = has_experts;
    read_decoder(keys, config);
    if (has_experts)
        read_experts(keys, config, true);
    else
        read_dense_ffn(keys, config);
    const int recurrent_layers = read_layer_kinds(keys, config->layers, model->recurrent);
    const int listed_kv_heads = read_listed_kv_heads(keys, config->layers, model->recurrent);
    read_heads(keys, config, listed_kv_heads);
    if (recurrent_layers || listed_kv_heads)
        read_gdn(keys, &model->gdn);
    read_rope(keys, config, (RopeDefaults){.rotary_share = 0.25f});
    put_rope_sections(keys, config);
}

static void read_dense(Keys *keys, ModelConfig *config, void *own) {
    read_config(keys, config, own, false);
}

static void read_mixture(Keys *keys, ModelConfig *config, void *own) {
    read_config(keys, config, own, true);
}

static AttentionSpec attention_spec(const ModelConfig *config) {
    return (AttentionSpec){config->attention, &config->rope, .normalises_heads = true};
}

static void add_feed_forward(Builder *b, Value x) {
    const TensorName norm = TENSOR("post_attention_norm.weight", "post_attention_layernorm.weight");
    add(b, x, feed_forward(b, rms_norm(b, x, norm), ACTIVATION_SILU));
}

static void build(Builder *b, const void *own) {
    const Qwen35 *model = own;
    const Value x = embed_tokens(b, 1);
    EACH_LAYER (b, layer) {
        const Value u = rms_norm(b, x, ATTENTION_NORM);
        add(b, x,
            model->recurrent[layer] ? gated_delta_net(b, u, &model->gdn) : attention(b, u, attention_spec(b->config)));
        add_feed_forward(b, x);
    }
    output_logits(b, rms_norm(b, x, OUTPUT_NORM));
}

static const MtpLayer MTP_LAYER = {attention_spec, add_feed_forward};

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are JSON
#define SIZE(width, heads, kv_heads, value_heads, ...) \
    SHAPE(248320, 16, width, heads, kv_heads, value_heads, __VA_ARGS__)
#define SHAPE(vocabulary, key_heads, width, heads, kv_heads, value_heads, ...) JSON_TEXT({ \
    "hidden_size": width, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 256, \
    "linear_num_key_heads": key_heads, "linear_num_value_heads": value_heads, "linear_key_head_dim": 128, \
    "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "vocab_size": vocabulary, \
    "max_position_embeddings": 262144, "rope_theta": 1e7, "mrope_section": [11, 11, 10], __VA_ARGS__})
#define EXPERTS(count, used, width) "num_experts": count, "num_experts_per_tok": used, \
    "moe_intermediate_size": width, "shared_expert_intermediate_size": width
// NOLINTEND(bugprone-macro-parentheses)

static const ReleasedSize DENSE_SIZES[] = {
    {"qwen3.5-0.8b", 24, true, SIZE(1024, 8, 2, 16, "intermediate_size": 3584)},
    {"qwen3.5-2b", 24, true, SIZE(2048, 8, 2, 16, "intermediate_size": 6144)},
    {"qwen3.5-4b", 32, true, SIZE(2560, 16, 4, 32, "intermediate_size": 9216)},
    {"qwen3.5-9b", 32, false, SIZE(4096, 16, 4, 32, "intermediate_size": 12288)},
    {"qwen3.5-27b", 64, false, SIZE(5120, 24, 4, 48, "intermediate_size": 17408)},
    {"qwen3.6-27b", 64, false, SIZE(5120, 24, 4, 48, "intermediate_size": 17408)},
    {"qwen3.8-27b", 64, false, SIZE(5120, 24, 4, 48, "intermediate_size": 17408)},
    {"tiny", 4, false, SHAPE(1024, 1, 256, 2, 1, 2, "intermediate_size": 512)}, // no release: for trying the tools
    {0},
};

static const ReleasedSize MIXTURE_SIZES[] = {
    {"qwen3.5-35b-a3b", 40, false, SIZE(2048, 16, 2, 32, EXPERTS(256, 8, 512))},
    {"qwen3.5-122b-a10b", 48, false, SIZE(3072, 32, 2, 64, EXPERTS(256, 8, 1024))},
    {"qwen3.6-35b-a3b", 40, false, SIZE(2048, 16, 2, 32, EXPERTS(256, 8, 512))},
    {"tiny-moe", 4, false, SHAPE(1024, 1, 256, 2, 1, 2, EXPERTS(6, 2, 256))}, // no release either
    {0},
};
// clang-format on

const Family QWEN35_FAMILY = {"qwen35", {"qwen3_5", "qwen3_5_text"}, sizeof(Qwen35),    read_dense,
                              build,    .centred_norms = true,       .mtp = &MTP_LAYER, .sizes = DENSE_SIZES};
const Family QWEN35_MOE_FAMILY = {"qwen35moe",
                                  {"qwen3_5_moe", "qwen3_5_moe_text"},
                                  sizeof(Qwen35),
                                  read_mixture,
                                  build,
                                  .centred_norms = true,
                                  .mtp = &MTP_LAYER,
                                  .sizes = MIXTURE_SIZES};
