// A model of a released size with random weights, which costs the same to run as the real one.
#pragma once

#include "model/checkpoint.h"
#include "model/family.h"

typedef struct {
    const Family *family;
    const ReleasedSize *size;
    const TypeMix *mix;
} ModelShape;

// "qwen3.8-27b:Q4_K_M", in either case. Without a type it is Q4_K_M.
bool shape_parse(const char *text, ModelShape *out, Error *err);

// Its matrices take no memory: they are made up as they are read.
Checkpoint *random_model_open(const ModelShape *shape, const ConfigOverrides *overrides, Error *err);

// Writes the same model as a GGUF. `path` must not exist, and appears only once the file is whole.
bool random_model_save(const ModelShape *shape, const char *path, Error *err);
