// A multi-token prediction head: one more layer of its model's family, stored in the model's files or apart.
#pragma once

#include "model/family.h"

// Makes a builder, whose config is still the whole model's, look for the head's names.
void mtp_aim_builder(Builder *b, char root[MAX_TENSOR_NAME]);

// Whether the files hold the head. A fine-tune may have kept the setting and dropped the tensors.
bool mtp_is_stored(const Builder *b);

void mtp_build(Builder *b, const MtpLayer *layer);
