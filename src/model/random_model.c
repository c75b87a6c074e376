// Both forms are one GGUF. The one in memory is a sparse file, with holes where the matrices would be.
#include "model/random_model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/new_file.h"
#include "quant/noise.h"

enum { SLICE_BYTES = 4 << 20 }; // holds any row

typedef struct {
    Checkpoint *outline; // its tensors get their types, and their offsets from the end of the header
    GgufWriter writer;
    Buffer header;
    uint8_t slice[SLICE_BYTES];
} Plan;

bool shape_parse(const char *text, ModelShape *out, Error *err) {
    const size_t length = strcspn(text, ":");
    Buffer sizes = {0};
    *out = (ModelShape){0};
    for (const Family *const *family = FAMILIES; *family; family++)
        for (const ReleasedSize *size = (*family)->sizes; size && size->name; size++) {
            buffer_printf(&sizes, "%s%s", sizes.length ? ", " : "", size->name);
            if (strlen(size->name) == length && strncasecmp(text, size->name, length) == 0)
                *out = (ModelShape){*family, .size = size};
        }
    if (!out->size)
        error_set(err, ERROR_INVALID, "unknown shape '%.*s'; there are %s", (int)length, text, buffer_string(&sizes));
    buffer_free(&sizes);
    return out->size && mix_parse(text[length] ? text + length + 1 : "Q4_K_M", &out->mix, err) &&
           (out->mix->usual != WEIGHT_F32 || FAIL(err, ERROR_INVALID, "a shape's weights cannot be F32"));
}

// Has the family read the size as a config.json, and write its keys.
static Checkpoint *outline_shape(const ModelShape *shape, GgufWriter *writer, Error *err) {
    const ReleasedSize *size = shape->size;
    json_object *config = NULL;
    const bool ok = json_parse(size->config, strlen(size->config), &config, err) &&
                    ((json_set(&config, "model_type", json_object_new_string(shape->family->model_types[0])) &&
                      json_set(&config, "num_hidden_layers", json_object_new_int(size->layers)) &&
                      json_set(&config, "norm_topk_prob", json_object_new_boolean(true)) &&
                      json_set(&config, "tie_word_embeddings", json_object_new_boolean(size->tied))) ||
                     FAIL_MEMORY(err));
    const OutlineSource source = {.config_json = config, .writer = writer};
    Checkpoint *outline = ok ? checkpoint_outline(source, &(ConfigOverrides){0}, err) : NULL;
    json_object_put(config);
    return outline;
}

// The rest is F32, as in published files, and is written out.
static bool is_made_up(const Weight *weight) {
    return weight_is_quantisable(weight) && !weight->spec.often_f32;
}

static void put_tensors(Plan *plan, const ModelShape *shape) {
    const Recipe recipe = {shape->mix, shape->size->layers, .tied = shape->size->tied};
    EACH_WEIGHT (weight, &plan->outline->graph) {
        const TensorSpec *spec = &weight->spec;
        Tensor *tensor = &weight->tensor;
        tensor->random = is_made_up(weight);
        tensor->type = tensor->random ? recipe_type(&recipe, weight->gguf_name, spec->columns) : WEIGHT_F32;
        tensor->offset = gguf_put_tensor(&plan->writer, weight->gguf_name, tensor->type, MAX(spec->matrices, 1),
                                         spec->rows, spec->columns);
    }
}

// The 256 bytes, one merge, the markers of a chat, and numbers to fill up.
static void put_tokenizer(GgufWriter *writer, int vocabulary) {
    static const char *const PREFIX = "tokenizer.ggml";
    static const char *const NAMED[] = {"aa", "<|endoftext|>", "<|im_start|>", "<|im_end|>"};
    enum { BYTES = 256, END_OF_TEXT = BYTES + 1, END_OF_TURN = BYTES + 3, NORMAL = 1, CONTROL = 3 };
    gguf_put_string(writer, PREFIX, "model", "gpt2");
    gguf_put_string(writer, PREFIX, "pre", "gpt-2");
    gguf_put_array(writer, PREFIX, "tokens", GGUF_STRING, vocabulary);
    for (int token = 0, spare = BYTES; token < vocabulary; token++) {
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
    gguf_put_array(writer, PREFIX, "token_type", GGUF_INT32, vocabulary);
    for (int token = 0; token < vocabulary; token++)
        gguf_put_integer_item(writer, token >= END_OF_TEXT && token <= END_OF_TURN ? CONTROL : NORMAL);
    gguf_put_array(writer, PREFIX, "merges", GGUF_STRING, 1);
    gguf_put_text_item(writer, slice_of("a a"));
    gguf_put_integer(writer, PREFIX, "bos_token_id", END_OF_TEXT);
    gguf_put_integer(writer, PREFIX, "eos_token_id", END_OF_TURN);
}

// Reads `count` rows into the plan's slice.
static bool make_rows(Plan *plan, const Weight *weight, int first, int count, Error *err) {
    const Tensor *tensor = &weight->tensor;
    if (tensor->random)
        return tensor_read_rows(tensor, first, count, plan->slice, err);
    uint64_t seed = tensor->offset + sizeof(float) * first * tensor->columns;
    for (size_t i = 0; i < (size_t)count * tensor->columns; i++) {
        const float value = weight->spec.centre + weight->spec.spread * noise_float(&seed);
        memcpy(plan->slice + i * sizeof value, &value, sizeof value);
    }
    return true;
}

static bool write_tensor(Plan *plan, const Weight *weight, const NewFile *file, Error *err) {
    const Tensor *tensor = &weight->tensor;
    const size_t row_bytes = weights_size(tensor->type, (size_t)tensor->columns);
    for (int row = 0, count = 0; row < tensor->rows; row += count) {
        count = MIN((int)(SLICE_BYTES / row_bytes), tensor->rows - row);
        if (!make_rows(plan, weight, row, count, err) ||
            !new_file_write_at(file, tensor->offset + row * row_bytes, plan->slice, count * row_bytes, err))
            return false;
    }
    return true;
}

static void free_plan(Plan *plan) {
    checkpoint_close(plan->outline);
    buffer_free(&plan->header);
    free(plan);
}

static Plan *make_plan(const ModelShape *shape, Error *err) {
    Plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_out_of_memory(err);
        return NULL;
    }
    plan->outline = outline_shape(shape, &plan->writer, err);
    if (plan->outline) {
        char name[64];
        snprintf(name, sizeof name, "%s with random weights", shape->size->name);
        gguf_put_string(&plan->writer, "general", "name", name);
        gguf_put_integer(&plan->writer, "general", "file_type", shape->mix->file_type);
        put_tokenizer(&plan->writer, plan->outline->config.vocabulary);
        put_tensors(plan, shape);
    }
    const bool finished = gguf_writer_finish(&plan->writer, &plan->header);
    if (plan->outline && (finished || FAIL_MEMORY(err)))
        return plan;
    free_plan(plan);
    return NULL;
}

static bool write_model(Plan *plan, bool with_matrices, const NewFile *file, Error *err) {
    bool ok = new_file_write_at(file, 0, plan->header.data, plan->header.length, err);
    EACH_WEIGHT (weight, &plan->outline->graph) {
        weight->tensor.offset += plan->header.length;
        ok = ok && ((weight->tensor.random && !with_matrices) || write_tensor(plan, weight, file, err));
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
    if (!checkpoint)
        return NULL;
    EACH_WEIGHT (weight, &checkpoint->graph)
        weight->tensor.random = is_made_up(weight);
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
