// From a Hugging Face folder to a GGUF, with no tensors joined, so that older readers load it too.
#include "base/sizes.h"
#include "chat/prompt/template_source.h"
#include "convert/blueprint.h"
#include "model/quantise.h"
#include "text/tokenizer.h"

static bool describe(StoredTensor *out, const char *name, WeightType type, const uint64_t *shape, size_t rank,
                     Error *err) {
    *out = (StoredTensor){.type = type, .gguf_type = type};
    return stored_tensor_set_name(out, slice_of(name), err) && stored_tensor_set_shape(out, shape, rank, err);
}

static bool add_weight(Blueprint *blueprint, const Weight *weight, Error *err) {
    const TensorSpec *spec = &weight->spec;
    const size_t rank = spec->use == USE_VECTOR ? 1 : spec->matrices ? 3 : 2;
    const uint64_t shape[] = {(uint64_t)spec->matrices, (uint64_t)spec->rows, (uint64_t)spec->columns};
    StoredTensor stored;
    return describe(&stored, weight->gguf_name, weight->tensor.type, shape + 3 - rank, rank, err) &&
           blueprint_add(blueprint, &stored, (Piece){weight->tensor, .interleave = spec->interleaved_head}, err);
}

static bool add_weights(Blueprint *blueprint, Checkpoint *checkpoint, Error *err) {
    quantise_checkpoint(checkpoint, &blueprint->recipe);
    EACH_WEIGHT (weight, &checkpoint->graph)
        if (!add_weight(blueprint, weight, err))
            return false;
    return true;
}

// The family reads the folder's configuration once more, and writes each key as it does.
static bool put_settings(GgufWriter *writer, const Checkpoint *input, const Checkpoint *target, Error *err) {
    const OutlineSource source = {.folder = input->folder,
                                  .writer = writer,
                                  .writes_mtp = input->has_mtp,
                                  .target = target ? &target->config : NULL};
    Checkpoint *outline = checkpoint_outline(source, &(ConfigOverrides){0}, err);
    const bool ok = outline;
    checkpoint_close(outline);
    gguf_put_string(writer, "general", "name", input->name);
    return ok;
}

static bool add_rope_divisors(Blueprint *blueprint, const Checkpoint *input, Error *err) {
    const int rotary_dim = input->config.rope.rotary_dim;
    StoredTensor stored;
    rope_llama3_divisors(&input->rope, rotary_dim, blueprint->rope_divisors);
    return describe(&stored, ROPE_DIVISORS, WEIGHT_F32, &(uint64_t){(uint64_t)rotary_dim / 2}, 1, err) &&
           blueprint_add(blueprint, &stored, (Piece){.ready = blueprint->rope_divisors}, err);
}

static bool put_tokenizer(GgufWriter *writer, const Checkpoint *owner, Error *err) {
    Tokenizer *tokenizer = checkpoint_tokenizer(owner, err);
    const bool ok = tokenizer && (tokenizer_put_gguf(tokenizer, writer, err) || FAIL_IN(err, "%s", owner->name));
    tokenizer_free(tokenizer);
    return ok && template_source_put_gguf(owner, writer, err);
}

bool blueprint_from_folder(Blueprint *blueprint, Checkpoint *input, Checkpoint *mtp, const Checkpoint *target,
                           Error *err) {
    return put_settings(&blueprint->writer, input, target, err) &&
           put_tokenizer(&blueprint->writer, target ? target : input, err) &&
           (input->rope.scaling != ROPE_LLAMA3 || add_rope_divisors(blueprint, input, err)) &&
           add_weights(blueprint, input, err) && (!mtp || add_weights(blueprint, mtp, err));
}
