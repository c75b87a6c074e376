// BERT and XLM-RoBERTa, as embedding models. Every row sees its whole input, positions are learned, and a LayerNorm
// follows each residual.
#include <string.h>

#include "model/family.h"

typedef struct {
    int token_types;
    int skipped_positions; // rows at the start of a folder's table that no token uses; a GGUF drops them
} Bert;

static void read_config(Keys *keys, ModelConfig *config, Bert *model) {
    json_object *classes = json_member(keys->root, "architectures");
    if (json_length(classes) && strstr(json_slice(json_object_array_get_idx(classes, 0)).data, "Classification"))
        keys_fail(keys, ERROR_UNSUPPORTED, "rerankers and other classifiers are not supported");
    key_only_string(keys, NULL, "hidden_act", "gelu");
    key_only_string(keys, NULL, "position_embedding_type", "absolute");
    key_only_bool(keys, "attention.causal", "is_decoder", false);
    put_bool(keys, "attention.causal", false);
    config->bidirectional = true;
    read_dimensions(keys, config);
    read_dense_ffn(keys, config);
    read_heads(keys, config, 0);
    config->norm_epsilon = key_number(keys, "attention.layer_norm_epsilon", "layer_norm_eps", 1e-12f, 1e-30f, 1);

    const int positions = key_count(keys, NULL, "max_position_embeddings", REQUIRED, MAX_CONTEXT);
    config->trained_context =
        key_count(keys, "context_length", NULL, MAX(positions - model->skipped_positions, 0), MAX_CONTEXT);
    if (!config->trained_context)
        keys_fail(keys, ERROR_BAD_FILE, "max_position_embeddings is %d, which leaves no position", positions);

    const char *family_prefix = keys_use_prefix(keys, "tokenizer.ggml");
    model->token_types = key_count(keys, "token_type_count", "type_vocab_size", 2, MAX_WIDTH);
    keys_use_prefix(keys, family_prefix);
}

static void read_bert(Keys *keys, ModelConfig *config, void *own) {
    read_config(keys, config, own);
}

// Positions count from after the padding token's.
static void read_xlm_roberta(Keys *keys, ModelConfig *config, void *own) {
    Bert *model = own;
    model->skipped_positions = 1 + key_integer(keys, NULL, "pad_token_id", 1, 0, MAX_CONTEXT);
    read_config(keys, config, model);
}

// Folders from TensorFlow's time say gamma and beta.
#define NORMALISE(b, x, gguf, folder) \
    normalise(b, x, LINEAR(gguf, folder), TENSOR(gguf ".weight", folder ".gamma"), TENSOR(gguf ".bias", folder ".beta"))

static void normalise(Builder *b, Value x, LinearNames names, TensorName gamma, TensorName beta) {
    const WeightId weights = rms_norm_weights(b, either_name(b, names.weight, gamma), x.width);
    layer_norm(b, x, weights, bias_vector(b, either_name(b, names.bias, beta), x.width));
}

// Every token is of the first type, so that type's row is a bias.
static Value embed_input(Builder *b, const Bert *model) {
    const ModelConfig *config = b->config;
    const int width = config->width, context = config->trained_context;
    const TensorName words = TENSOR("token_embd.weight", "embeddings.word_embeddings.weight");
    const TensorName places = TENSOR("position_embd.weight", "embeddings.position_embeddings.weight");
    const TensorName types = TENSOR("token_types.weight", "embeddings.token_type_embeddings.weight");
    const Value x = embed(b, matrix(b, words, config->vocabulary, width), 1);
    const WeightId positions =
        weight(b, (TensorSpec){places, .rows = context, .columns = width, .unquantised = true,
                               .join = {places, model->skipped_positions, model->skipped_positions + context}});
    add_positions(b, x, positions,
                  weight(b, (TensorSpec){types, USE_FLOAT_TABLE, .rows = model->token_types, .columns = width}));
    NORMALISE(b, x, "token_embd_norm", "embeddings.LayerNorm");
    return x;
}

// W_down · gelu(W_up · x + b_up) + b_down.
static Value plain_ffn(Builder *b, Value x) {
    const int inner = b->config->ffn_width;
    const AxisId columns = ffn_axis(b);
    const TensorSpec up = {.rows = inner, .columns = x.width, .split = split_rows(columns, 1)};
    const TensorSpec down = {.rows = x.width, .columns = inner, .split = split_columns(columns, 1)};
    const Value hidden =
        project(b, x, linear(b, LINEAR("ffn_up", "intermediate.dense"), up, true, NO_JOIN), ACTIVATION_GELU_ERF);
    return project(b, hidden, linear(b, LINEAR("ffn_down", "output.dense"), down, true, NO_JOIN), ACTIVATION_NONE);
}

static void build(Builder *b, const void *own) {
    const AttentionNames names = {LINEAR("attn_q", "attention.self.query"), LINEAR("attn_k", "attention.self.key"),
                                  LINEAR("attn_v", "attention.self.value"),
                                  LINEAR("attn_output", "attention.output.dense")};
    const AttentionSpec spec = {b->config->attention, .visibility.sees_span = true, .qkv_bias = true,
                                .output_bias = true, .names = &names};
    const Value x = embed_input(b, own);
    EACH_LAYER (b, layer) {
        add(b, x, attention(b, x, spec));
        NORMALISE(b, x, "attn_output_norm", "attention.output.LayerNorm");
        add(b, x, plain_ffn(b, x));
        NORMALISE(b, x, "layer_output_norm", "output.LayerNorm");
    }
    output(b, x, 0);
}

// The heads that pre-training used, and indices that old exports saved, play no part.
#define FOLDER_NAMES                                                                        \
    .folder_anchor = "embeddings.word_embeddings.weight", .folder_layers = "encoder.layer", \
    .unused_tensors = {"*pooler.dense.*", "cls.predictions.*", "cls.seq_relationship.*", "lm_head.*", "*_ids"}

const Family BERT_FAMILY = {"bert", {"bert"}, sizeof(Bert), read_bert, build, FOLDER_NAMES};
const Family XLM_ROBERTA_FAMILY = {"bert", {"xlm-roberta"}, sizeof(Bert), read_xlm_roberta, build, FOLDER_NAMES};
