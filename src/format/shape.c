#include "format/shape.h"

#include <string.h>

#include "base/buffer.h"
#include "base/sizes.h"

#define QWEN3 0, 0, 128, 151936
#define QWEN35 16, 256, 248320

static const Dimensions SIZES[] = {
    {"qwen3-0.6b", FAMILY_QWEN3, 28, 1024, 3072, 16, 8, true, QWEN3},
    {"qwen3-1.7b", FAMILY_QWEN3, 28, 2048, 6144, 16, 8, true, QWEN3},
    {"qwen3-4b", FAMILY_QWEN3, 36, 2560, 9728, 32, 8, true, QWEN3},
    {"qwen3-8b", FAMILY_QWEN3, 36, 4096, 12288, 32, 8, false, QWEN3},
    {"qwen3-14b", FAMILY_QWEN3, 40, 5120, 17408, 40, 8, false, QWEN3},
    {"qwen3-32b", FAMILY_QWEN3, 64, 5120, 25600, 64, 8, false, QWEN3},
    {"qwen3.5-0.8b", FAMILY_QWEN35, 24, 1024, 3584, 8, 2, true, 16, QWEN35},
    {"qwen3.5-2b", FAMILY_QWEN35, 24, 2048, 6144, 8, 2, true, 16, QWEN35},
    {"qwen3.5-4b", FAMILY_QWEN35, 32, 2560, 9216, 16, 4, true, 32, QWEN35},
    {"qwen3.5-9b", FAMILY_QWEN35, 32, 4096, 12288, 16, 4, false, 32, QWEN35},
    {"qwen3.5-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    {"qwen3.6-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    {"qwen3.8-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    {"tiny", FAMILY_QWEN35, 4, 256, 512, 2, 1, false, 2, 1, 256, 1024}, // no release: for trying the tools
};

bool shape_parse(const char *text, ModelShape *out, Error *err) {
    const size_t length = strcspn(text, ":");
    Buffer sizes = {0};
    *out = (ModelShape){0};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        buffer_printf(&sizes, "%s%s", i ? ", " : "", SIZES[i].name);
        if (strlen(SIZES[i].name) == length && strncasecmp(text, SIZES[i].name, length) == 0)
            out->size = &SIZES[i];
    }
    if (!out->size)
        error_set(err, ERROR_INVALID, "unknown shape '%.*s'; there are %s", (int)length, text, buffer_string(&sizes));
    buffer_free(&sizes);
    return out->size && mix_parse(text[length] ? text + length + 1 : "Q4_K_M", &out->mix, err) &&
           (out->mix->usual != WEIGHT_F32 || FAIL(err, ERROR_INVALID, "a shape's weights cannot be F32"));
}
