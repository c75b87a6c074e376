#include "model/quantise.h"

Recipe quantise_recipe(const Checkpoint *checkpoint, const TypeMix *mix) {
    const bool has_head = checkpoint->kind == CHECKPOINT_MODEL
                              ? checkpoint_has_own_head(checkpoint)
                              : !checkpoint->graph.weights[checkpoint->graph.head].borrowed ||
                                    tensor_table_find(&checkpoint->files->tensors, "output.weight");
    return (Recipe){mix, checkpoint->blocks, .tied = !has_head && checkpoint->graph.head,
                    .experts = checkpoint->config.experts.count};
}

void quantise_checkpoint(Checkpoint *checkpoint, const Recipe *recipe) {
    EACH_WEIGHT (weight, &checkpoint->graph) {
        Tensor *tensor = &weight->tensor;
        const char *name = checkpoint->gguf ? tensor->name : weight->gguf_name; // the parts of a join share its type
        if (weight_is_quantisable(weight))
            tensor_convert(tensor, recipe_type(recipe, name, tensor->columns));
        else if (checkpoint->folder)
            tensor_convert(tensor, WEIGHT_F32);
        if (checkpoint->folder) {
            tensor->conversion.rows = weight->spec.row_tiling;
            tensor->conversion.columns = weight->spec.column_tiling;
        }
    }
    checkpoint_count_weights(checkpoint);
    checkpoint->mix = recipe->mix;
    checkpoint->type_name = recipe->mix->name;
}
