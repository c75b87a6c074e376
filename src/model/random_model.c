// Both forms are one GGUF. The one in memory is a sparse file, with holes where the matrices would be.
#include "model/random_model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/new_file.h"
#include "base/sizes.h"
#include "format/gguf_writer.h"
#include "model/role_table.h"
#include "quant/noise.h"

enum { GDN_HEAD_DIM = 128, CONV_TAPS = 4, ATTENTION_INTERVAL = 4 };
enum { MAX_LAYER_TENSORS = 19, SLICE_BYTES = 4 << 20 }; // a slice holds any F32 tensor, and any row

typedef struct {
    Tensor tensor;        // `random` unless it is F32; the offset is from the end of the header
    float centre, spread; // of an F32 one
    int experts;          // that each have such a matrix; or 0
} Planned;

typedef struct {
    const ModelShape *shape;
    GgufWriter writer;
    Buffer header;
    char prefix[16]; // of the tensors' names
    Planned tensors[3 + MAX_LAYERS * MAX_LAYER_TENSORS];
    int count;
    uint8_t slice[SLICE_BYTES];
} Plan;

static void add_tensor(Plan *plan, const char *name, Planned planned) {
    char full[64];
    Tensor *tensor = &planned.tensor;
    snprintf(full, sizeof full, "%s%s", plan->prefix, name);
    const Dimensions *size = plan->shape->size;
    const Recipe recipe = {plan->shape->mix, size->layers, .tied = size->tied};
    tensor->type = tensor->random ? recipe_type(&recipe, full, tensor->columns) : WEIGHT_F32;
    tensor->offset =
        gguf_put_tensor(&plan->writer, full, tensor->type, MAX(planned.experts, 1), tensor->rows, tensor->columns);
    tensor->rows *= MAX(planned.experts, 1);
    plan->tensors[plan->count++] = planned;
}

static void add_matrix(Plan *plan, const char *name, int rows, int columns) {
    add_tensor(plan, name, (Planned){.tensor = {.rows = rows, .columns = columns, .random = true}});
}

static void add_floats(Plan *plan, const char *name, int rows, int columns, float centre, float spread) {
    add_tensor(plan, name, (Planned){{.rows = rows, .columns = columns}, centre, spread, 0});
}

static void add_norm(Plan *plan, const char *name, int width) {
    add_floats(plan, name, 1, width, 1, 0.2f);
}

static void add_attention(Plan *plan) {
    const Dimensions *size = plan->shape->size;
    const int queries = size->heads * size->head_dim, keys = size->kv_heads * size->head_dim;
    add_matrix(plan, "attn_q.weight", queries * (size->family == FAMILY_QWEN35 ? 2 : 1), size->width);
    add_matrix(plan, "attn_k.weight", keys, size->width);
    add_matrix(plan, "attn_v.weight", keys, size->width);
    add_matrix(plan, "attn_output.weight", size->width, queries);
    add_norm(plan, "attn_q_norm.weight", size->head_dim);
    add_norm(plan, "attn_k_norm.weight", size->head_dim);
}

static void add_gdn(Plan *plan) {
    const Dimensions *size = plan->shape->size;
    const int heads = size->gdn_value_heads, values = heads * GDN_HEAD_DIM;
    const int channels = 2 * size->gdn_key_heads * GDN_HEAD_DIM + values;
    add_matrix(plan, "attn_qkv.weight", channels, size->width);
    add_matrix(plan, "attn_gate.weight", values, size->width);
    add_matrix(plan, "ssm_alpha.weight", heads, size->width);
    add_matrix(plan, "ssm_beta.weight", heads, size->width);
    add_matrix(plan, "ssm_out.weight", size->width, values);
    add_floats(plan, "ssm_conv1d.weight", channels, CONV_TAPS, 0, 0.8f);
    add_floats(plan, "ssm_a", 1, heads, -0.2f, 0.19f); // negative, so that the state decays
    add_floats(plan, "ssm_dt.bias", 1, heads, 0, 0.8f);
    add_norm(plan, "ssm_norm.weight", GDN_HEAD_DIM);
}

// With 0 experts, a plain one.
static void add_ffn(Plan *plan, const char *suffix, int experts, int width) {
    static const char *const PARTS[] = {"gate", "up", "down"};
    const int outer = plan->shape->size->width;
    for (size_t i = 0; width && i < COUNT_OF(PARTS); i++) {
        char name[32];
        snprintf(name, sizeof name, "ffn_%s%s.weight", PARTS[i], suffix);
        const Tensor tensor = {.rows = i < 2 ? width : outer, .columns = i < 2 ? outer : width, .random = true};
        add_tensor(plan, name, (Planned){tensor, .experts = experts});
    }
}

static void add_mixture(Plan *plan) {
    const Dimensions *size = plan->shape->size;
    add_floats(plan, "ffn_gate_inp.weight", size->experts, size->width, 0, 0.04f);
    add_ffn(plan, "_exps", size->experts, size->expert_width);
    if (size->ffn_width)
        add_floats(plan, "ffn_gate_inp_shexp.weight", 1, size->width, 0, 0.04f);
    add_ffn(plan, "_shexp", 0, size->ffn_width);
}

static void add_tensors(Plan *plan) {
    const Dimensions *size = plan->shape->size;
    const bool hybrid = size->family == FAMILY_QWEN35;
    add_matrix(plan, "token_embd.weight", size->vocabulary, size->width);
    if (!size->tied)
        add_matrix(plan, "output.weight", size->vocabulary, size->width);
    add_norm(plan, "output_norm.weight", size->width);
    for (int layer = 0; layer < size->layers; layer++) {
        snprintf(plan->prefix, sizeof plan->prefix, "blk.%d.", layer);
        add_norm(plan, "attn_norm.weight", size->width);
        (hybrid && (layer + 1) % ATTENTION_INTERVAL ? add_gdn : add_attention)(plan);
        add_norm(plan, hybrid ? "post_attention_norm.weight" : "ffn_norm.weight", size->width);
        if (size->experts)
            add_mixture(plan);
        else
            add_ffn(plan, "", 0, size->ffn_width);
    }
}

static void put_settings(GgufWriter *writer, const ModelShape *shape) {
    const Dimensions *size = shape->size;
    const char *family = architecture_name(size->family, size->experts);
    const bool hybrid = size->family == FAMILY_QWEN35;
    char name[64];
    snprintf(name, sizeof name, "%s with random weights", size->name);
    gguf_put_string(writer, "general", "architecture", family);
    gguf_put_string(writer, "general", "name", name);
    gguf_put_integer(writer, "general", "file_type", shape->mix->file_type);
    gguf_put_integer(writer, family, "block_count", size->layers);
    gguf_put_integer(writer, family, "context_length", hybrid ? 262144 : 40960);
    gguf_put_integer(writer, family, "embedding_length", size->width);
    gguf_put_integer(writer, family, "feed_forward_length", size->ffn_width ?: size->expert_width);
    gguf_put_integer(writer, family, "attention.head_count", size->heads);
    gguf_put_integer(writer, family, "attention.head_count_kv", size->kv_heads);
    gguf_put_integer(writer, family, "attention.key_length", size->head_dim);
    gguf_put_integer(writer, family, "attention.value_length", size->head_dim);
    gguf_put_float(writer, family, "attention.layer_norm_rms_epsilon", 1e-6f);
    gguf_put_float(writer, family, "rope.freq_base", hybrid ? 1e7f : 1e6f);
    if (size->experts) {
        gguf_put_integer(writer, family, "expert_count", size->experts);
        gguf_put_integer(writer, family, "expert_used_count", size->experts_used);
        gguf_put_integer(writer, family, "expert_feed_forward_length", size->expert_width);
        gguf_put_integer(writer, family, "expert_shared_feed_forward_length", size->ffn_width);
    }
    if (!hybrid)
        return;
    static const int32_t SECTIONS[] = {11, 11, 10, 0}; // rotated pairs for time, height and width
    gguf_put_array(writer, family, "rope.dimension_sections", GGUF_INT32, COUNT_OF(SECTIONS));
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++)
        gguf_put_integer_item(writer, SECTIONS[i]);
    gguf_put_integer(writer, family, "rope.dimension_count", size->head_dim / 4);
    gguf_put_integer(writer, family, "full_attention_interval", ATTENTION_INTERVAL);
    gguf_put_integer(writer, family, "ssm.conv_kernel", CONV_TAPS);
    gguf_put_integer(writer, family, "ssm.state_size", GDN_HEAD_DIM);
    gguf_put_integer(writer, family, "ssm.group_count", size->gdn_key_heads);
    gguf_put_integer(writer, family, "ssm.time_step_rank", size->gdn_value_heads);
    gguf_put_integer(writer, family, "ssm.inner_size", size->gdn_value_heads * GDN_HEAD_DIM);
}

// The 256 bytes, one merge, the markers of a chat, and numbers to fill up.
static void put_tokenizer(GgufWriter *writer, const Dimensions *size) {
    static const char *const PREFIX = "tokenizer.ggml";
    static const char *const NAMED[] = {"aa", "<|endoftext|>", "<|im_start|>", "<|im_end|>"};
    enum { BYTES = 256, END_OF_TEXT = BYTES + 1, END_OF_TURN = BYTES + 3, NORMAL = 1, CONTROL = 3 };
    gguf_put_string(writer, PREFIX, "model", "gpt2");
    gguf_put_string(writer, PREFIX, "pre", size->family == FAMILY_QWEN35 ? "qwen35" : "qwen2");
    gguf_put_array(writer, PREFIX, "tokens", GGUF_STRING, size->vocabulary);
    for (int token = 0, spare = BYTES; token < size->vocabulary; token++) {
        char text[16] = {0};
        if (token > END_OF_TURN) {
            snprintf(text, sizeof text, "[%d]", token);
        } else if (token >= BYTES) {
            snprintf(text, sizeof text, "%s", NAMED[token - BYTES]);
        } else if (token > ' ' && token < 0x7f) {
            text[0] = (char)token;
        } else { // a byte that Latin-1 does not print takes the next code point after it
            const int point = token > 0xa0 && token != 0xad ? token : spare++;
            text[0] = (char)(0xc0 | point >> 6);
            text[1] = (char)(0x80 | (point & 0x3f));
        }
        gguf_put_text_item(writer, slice_of(text));
    }
    gguf_put_array(writer, PREFIX, "token_type", GGUF_INT32, size->vocabulary);
    for (int token = 0; token < size->vocabulary; token++)
        gguf_put_integer_item(writer, token >= END_OF_TEXT && token <= END_OF_TURN ? CONTROL : NORMAL);
    gguf_put_array(writer, PREFIX, "merges", GGUF_STRING, 1);
    gguf_put_text_item(writer, slice_of("a a"));
    gguf_put_integer(writer, PREFIX, "bos_token_id", END_OF_TEXT);
    gguf_put_integer(writer, PREFIX, "eos_token_id", END_OF_TURN);
}

static bool write_floats(Plan *plan, const Planned *planned, const NewFile *file, Error *err) {
    const size_t count = (size_t)planned->tensor.rows * planned->tensor.columns;
    uint64_t seed = planned->tensor.offset;
    for (size_t i = 0; i < count; i++) {
        const float value = planned->centre + planned->spread * noise_float(&seed);
        memcpy(plan->slice + i * sizeof value, &value, sizeof value);
    }
    return new_file_write_at(file, planned->tensor.offset, plan->slice, count * sizeof(float), err);
}

static bool write_matrix(Plan *plan, const Tensor *tensor, const NewFile *file, Error *err) {
    const size_t row_bytes = weights_size(tensor->type, (size_t)tensor->columns);
    for (int row = 0, count = 0; row < tensor->rows; row += count) {
        count = MIN((int)(SLICE_BYTES / row_bytes), tensor->rows - row);
        if (!tensor_read_rows(tensor, row, count, plan->slice, err) ||
            !new_file_write_at(file, tensor->offset + row * row_bytes, plan->slice, count * row_bytes, err))
            return false;
    }
    return true;
}

static Plan *make_plan(const ModelShape *shape, Error *err) {
    Plan *plan = calloc(1, sizeof *plan);
    if (plan) {
        plan->shape = shape;
        put_settings(&plan->writer, shape);
        put_tokenizer(&plan->writer, shape->size);
        add_tensors(plan);
        if (gguf_writer_finish(&plan->writer, &plan->header))
            return plan;
        buffer_free(&plan->header);
    }
    free(plan);
    error_out_of_memory(err);
    return NULL;
}

static void free_plan(Plan *plan) {
    buffer_free(&plan->header);
    free(plan);
}

static bool write_model(Plan *plan, bool with_matrices, const NewFile *file, Error *err) {
    bool ok = new_file_write_at(file, 0, plan->header.data, plan->header.length, err);
    for (Planned *planned = plan->tensors; ok && planned < plan->tensors + plan->count; planned++) {
        planned->tensor.offset += plan->header.length;
        if (!planned->tensor.random)
            ok = write_floats(plan, planned, file, err);
        else if (with_matrices)
            ok = write_matrix(plan, &planned->tensor, file, err);
    }
    return ok;
}

Checkpoint *random_model_open(const ModelShape *shape, const ConfigOverrides *overrides, Error *err) {
    if (overrides->mix) {
        error_set(err, ERROR_INVALID, "--quant is for a model's files; give a shape its type as SHAPE:TYPE");
        return NULL;
    }
    Plan *plan = make_plan(shape, err);
    if (!plan)
        return NULL;
    const NewFile file = {shape->size->name, .descriptor = memfd_create(shape->size->name, MFD_CLOEXEC)};
    Checkpoint *checkpoint = NULL;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file.descriptor);
    if (file.descriptor < 0 || ftruncate(file.descriptor, (off_t)(plan->header.length + plan->writer.data_bytes)) != 0)
        error_set(err, ERROR_IO, "cannot make %s in memory: %s", shape->size->name, strerror(errno));
    else if (write_model(plan, false, &file, err))
        checkpoint = checkpoint_open_with(path, overrides, err);
    if (file.descriptor >= 0)
        close(file.descriptor);
    free_plan(plan);
    for (RoleWalk walk = {0}; checkpoint && role_walk_next(checkpoint, &walk);)
        walk.tensor->random = walk.tensor->type != WEIGHT_F32;
    return checkpoint;
}

bool random_model_save(const ModelShape *shape, const char *path, Error *err) {
    Plan *plan = make_plan(shape, err);
    if (!plan)
        return false;
    NewFile file;
    bool ok = new_file_create(&file, path, plan->header.length + plan->writer.data_bytes, err);
    if (ok) {
        ok = write_model(plan, true, &file, err) && new_file_publish(&file, err);
        new_file_close(&file);
    }
    free_plan(plan);
    return ok;
}
