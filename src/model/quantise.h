// Makes a checkpoint read as the GGUF of a mix would. Nothing is converted until rows are read.
#pragma once

#include "model/checkpoint.h"

// For a model and its MTP head alike.
Recipe quantise_recipe(const Checkpoint *checkpoint, const TypeMix *mix);

// A folder's GDN heads also take GGUF's order, since that decides which weights share a block. Call it once.
void quantise_checkpoint(Checkpoint *checkpoint, const Recipe *recipe);
