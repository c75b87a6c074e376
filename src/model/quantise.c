#include "model/quantise.h"

#include "format/files.h"
#include "model/role_table.h"

Recipe quantise_recipe(const Checkpoint *checkpoint, const TypeMix *mix) {
    const bool has_head = checkpoint->head.file || tensor_table_find(&checkpoint->files->tensors, "output.weight");
    return (Recipe){mix, checkpoint->blocks, .tied = !has_head, .experts = checkpoint->config.experts.count};
}

static HeadTiling tiling_along(const GdnConfig *gdn, Extent extent) {
    if (extent != GDN_CHANNELS && extent != GDN_VALUES && extent != GDN_HEADS)
        return (HeadTiling){0};
    return (HeadTiling){.first = extent == GDN_CHANNELS ? 2 * gdn->key_heads * gdn->key_dim : 0,
                        .head_size = extent == GDN_HEADS ? 1 : gdn->value_dim,
                        .key_heads = gdn->key_heads,
                        .group = gdn->value_heads / gdn->key_heads};
}

static void quantise_tensor(Checkpoint *checkpoint, const Recipe *recipe, const RoleWalk *walk) {
    Tensor *tensor = walk->tensor;
    const uint64_t count = (uint64_t)tensor->rows * (uint64_t)tensor->columns;
    const char *name = checkpoint->gguf ? tensor->name : walk->gguf_name; // the parts of a join share its type
    checkpoint->parameters_by_type[tensor->type] -= count;
    checkpoint->weight_bytes -= weights_size(tensor->type, count);
    if (role_names_matrix(name))
        tensor_convert(tensor, recipe_type(recipe, name, tensor->columns));
    else if (checkpoint->folder)
        tensor_convert(tensor, WEIGHT_F32);
    if (checkpoint->folder) {
        tensor->conversion.rows = tiling_along(&checkpoint->config.gdn, walk->role->rows);
        tensor->conversion.columns = tiling_along(&checkpoint->config.gdn, walk->role->columns);
    }
    checkpoint->parameters_by_type[tensor->type] += count;
    checkpoint->weight_bytes += weights_size(tensor->type, count);
}

void quantise_checkpoint(Checkpoint *checkpoint, const Recipe *recipe) {
    for (RoleWalk walk = {0}; role_walk_next(checkpoint, &walk);)
        quantise_tensor(checkpoint, recipe, &walk);
    if (checkpoint->folder) // only there did the tensors change their order
        checkpoint->config.gdn.tiled_heads = checkpoint->config.gdn.key_heads > 0;
    checkpoint->mix = recipe->mix;
    checkpoint->type_name = recipe->mix->name;
}
