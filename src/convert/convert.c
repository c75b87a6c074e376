#include "convert/convert.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sizes.h"
#include "convert/blueprint.h"
#include "model/drafter.h"
#include "model/quantise.h"

enum { QUANTIZATION_VERSION = 2 };

typedef struct {
    Checkpoint *input, *mtp, *target;
    Importance importance;
} Sources;

bool blueprint_add(Blueprint *blueprint, const StoredTensor *stored, Piece piece, Error *err) {
    Tensor *source = &piece.source;
    if (!ARRAY_RESERVE(blueprint->pieces, blueprint->capacity, blueprint->count + 1))
        return FAIL_MEMORY(err);
    const int experts = stored->rank == 3 ? (int)stored->shape[0] : 1;
    if (source->conversion.active && !importance_find(blueprint->importance, stored->name, experts, source->columns,
                                                      &source->conversion.importance, err))
        return false;
    if (source->conversion.importance && experts > 1)
        source->conversion.importance_rows = source->rows / experts;
    piece.offset = gguf_put_shaped(&blueprint->writer, stored);
    piece.bytes = stored->bytes;
    blueprint->pieces[blueprint->count++] = piece;
    blueprint->weights += stored->rows * stored->columns;
    blueprint->weighed += source->conversion.importance != NULL;
    return true;
}

static bool open_target(const ConvertRequest *request, Sources *sources, Error *err) {
    const bool needed = sources->input->folder && sources->input->kind == CHECKPOINT_DFLASH;
    if (needed && !request->target)
        return FAIL(err, ERROR_INVALID,
                    "%s is a drafter, and its GGUF holds its model's tokenizer: name that model with --target",
                    request->input);
    if (!needed)
        return !request->target || FAIL(err, ERROR_INVALID, "--target is only for a DFlash drafter's folder");
    sources->target = checkpoint_open(request->target, err);
    return sources->target && drafter_check(sources->target, sources->input, err);
}

static bool open_sources(const ConvertRequest *request, Sources *sources, Error *err) {
    const Checkpoint *input = sources->input = checkpoint_open_to_convert(request->input, err);
    if (!input)
        return false;
    if (input->kind == CHECKPOINT_MODEL && input->has_mtp) {
        sources->mtp = checkpoint_open_mtp(request->input, &(ConfigOverrides){0}, err);
        if (!sources->mtp)
            return false;
    }
    return open_target(request, sources, err) &&
           (!request->importance || importance_read(&sources->importance, request->importance, err));
}

static bool is_quantised(WeightType type) {
    return weight_type_info(type)->block_weights > 1;
}

static bool check_pieces(const Blueprint *blueprint, const ConvertRequest *request, Error *err) {
    bool requantises = false;
    for (size_t i = 0; i < blueprint->count; i++) {
        const Tensor *source = &blueprint->pieces[i].source;
        requantises |= is_quantised(source->conversion.from) && is_quantised(source->type) &&
                       source->conversion.from != source->type;
    }
    if (request->importance && !blueprint->weighed)
        return FAIL(err, ERROR_INVALID, "%s names no matrix of %s", request->importance, request->input);
    if (requantises)
        log_line(LOG_WARNING, "%s is quantised already; its 16-bit original would give a better result",
                 request->input);
    return true;
}

static bool draw_up(Blueprint *blueprint, const ConvertRequest *request, const Sources *sources, Error *err) {
    GgufWriter *writer = &blueprint->writer;
    if (!sources->input->gguf && !type_rules_are_empty(&request->rules))
        return FAIL(err, ERROR_UNSUPPORTED,
                    "single tensors' types can be chosen only for a GGUF; write %s as BF16 first", request->input);
    blueprint->rules = &request->rules;
    blueprint->importance = &sources->importance;
    blueprint->recipe = quantise_recipe(sources->input, request->mix);
    blueprint->recipe.has_importance = request->importance;
    if (!(sources->input->gguf ? blueprint_from_gguf(blueprint, sources->input, sources->mtp, err)
                               : blueprint_from_folder(blueprint, sources->input, sources->mtp, sources->target, err)))
        return false;
    gguf_put_integer(writer, "general", "file_type", request->mix->file_type);
    gguf_put_integer(writer, "general", "quantization_version", QUANTIZATION_VERSION);
    if (request->importance) {
        gguf_put_string(writer, "quantize.imatrix", "file", basename(request->importance));
        gguf_put_integer(writer, "quantize.imatrix", "entries_count", (int)sources->importance.count);
    }
    return check_pieces(blueprint, request, err);
}

bool convert_model(const ConvertRequest *request, ConvertResult *result, Error *err) {
    Sources sources = {0};
    Blueprint blueprint = {0};
    Buffer header = {0};
    const bool drawn = open_sources(request, &sources, err) && draw_up(&blueprint, request, &sources, err);
    const bool finished = gguf_writer_finish(&blueprint.writer, &header);
    const bool ok = drawn && (finished || FAIL_MEMORY(err)) &&
                    (request->dry_run || blueprint_write(&blueprint, &header, request, err));
    *result =
        (ConvertResult){header.length + blueprint.writer.data_bytes, blueprint.writer.data_bytes, blueprint.weights};
    buffer_free(&header);
    free(blueprint.pieces);
    importance_free(&sources.importance);
    checkpoint_close(sources.input);
    checkpoint_close(sources.mtp);
    checkpoint_close(sources.target);
    return ok;
}
