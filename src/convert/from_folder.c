// From a Hugging Face folder to a GGUF, with no tensors joined, so that older readers load it too.
#include "base/sizes.h"
#include "chat/prompt/template_source.h"
#include "convert/blueprint.h"
#include "model/quantise.h"
#include "model/role_table.h"
#include "text/tokenizer.h"

static bool describe(StoredTensor *out, const char *name, WeightType type, const uint64_t *shape, size_t rank,
                     Error *err) {
    *out = (StoredTensor){.type = type, .gguf_type = type};
    return stored_tensor_set_name(out, slice_of(name), err) && stored_tensor_set_shape(out, shape, rank, err);
}

static bool add_role(Blueprint *blueprint, const Checkpoint *checkpoint, const RoleWalk *walk, Error *err) {
    const Tensor *tensor = walk->tensor;
    const int matrices = tensor->stack.rows                     ? checkpoint->config.experts.count
                         : walk->role->rows == CONVOLUTION_TAPS ? 2
                                                                : 0;
    const bool is_vector = walk->role->rows == ONE && walk->role->place != IN_SHARING_MIXTURE;
    const size_t rank = is_vector ? 1 : matrices ? 3 : 2;
    const uint64_t shape[] = {(uint64_t)matrices, (uint64_t)(tensor->rows / MAX(matrices, 1)),
                              (uint64_t)tensor->columns};
    const bool interleaves = walk->role->quirk == ROTATED && checkpoint->config.family == FAMILY_LLAMA;
    const Piece piece = {*tensor, .interleave = interleaves ? checkpoint->config.attention.head_dim : 0};
    StoredTensor stored;
    return describe(&stored, walk->gguf_name, tensor->type, shape + 3 - rank, rank, err) &&
           blueprint_add(blueprint, &stored, piece, err);
}

static bool add_roles(Blueprint *blueprint, Checkpoint *checkpoint, Error *err) {
    quantise_checkpoint(checkpoint, &blueprint->recipe);
    for (RoleWalk walk = {0}; role_walk_next(checkpoint, &walk);)
        if (!add_role(blueprint, checkpoint, &walk, err))
            return false;
    return true;
}

static bool add_rope_divisors(Blueprint *blueprint, const Checkpoint *input, Error *err) {
    const int rotary_dim = input->config.rope.rotary_dim;
    StoredTensor stored;
    rope_llama3_divisors(&input->rope, rotary_dim, blueprint->rope_divisors);
    return describe(&stored, "rope_freqs.weight", WEIGHT_F32, &(uint64_t){(uint64_t)rotary_dim / 2}, 1, err) &&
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
    return blueprint_put_settings(&blueprint->writer, input, target, err) &&
           put_tokenizer(&blueprint->writer, target ? target : input, err) &&
           (input->rope.scaling != ROPE_LLAMA3 || add_rope_divisors(blueprint, input, err)) &&
           add_roles(blueprint, input, err) && (!mtp || add_roles(blueprint, mtp, err));
}
