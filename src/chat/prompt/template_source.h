// Finds the text of a model's chat template, wherever its kind of file keeps it.
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "format/gguf_writer.h"
#include "model/checkpoint.h"

typedef enum {
    TEMPLATE_DEFAULT,
    TEMPLATE_TOOL_USE, // a few models have a second template, for requests with tools
    TEMPLATE_KINDS,
} TemplateKind;

// Writes the keys of every template that the model has.
bool template_source_put_gguf(const Checkpoint *checkpoint, GgufWriter *writer, Error *err);

// Leaves `out` empty when the model has no such template.
bool template_source_read(const Checkpoint *checkpoint, TemplateKind kind, Buffer *out, Error *err);
