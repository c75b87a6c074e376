#include "model/shape.h"

#include <string.h>

#include "base/buffer.h"
#include "base/sizes.h"

#define QWEN3_MIXTURE(experts, used, width) 0, 0, 128, 151936, experts, used, width
#define QWEN35_MIXTURE(experts, used, width) 16, 256, 248320, experts, used, width
#define QWEN3 QWEN3_MIXTURE(0, 0, 0)
#define QWEN35 QWEN35_MIXTURE(0, 0, 0)

static const Dimensions SIZES[] = {
    {"qwen3-0.6b", FAMILY_QWEN3, 28, 1024, 3072, 16, 8, true, QWEN3},
    {"qwen3-1.7b", FAMILY_QWEN3, 28, 2048, 6144, 16, 8, true, QWEN3},
    {"qwen3-4b", FAMILY_QWEN3, 36, 2560, 9728, 32, 8, true, QWEN3},
    {"qwen3-8b", FAMILY_QWEN3, 36, 4096, 12288, 32, 8, false, QWEN3},
    {"qwen3-14b", FAMILY_QWEN3, 40, 5120, 17408, 40, 8, false, QWEN3},
    {"qwen3-32b", FAMILY_QWEN3, 64, 5120, 25600, 64, 8, false, QWEN3},
    {"qwen3-30b-a3b", FAMILY_QWEN3, 48, 2048, 0, 32, 4, false, QWEN3_MIXTURE(128, 8, 768)},
    {"qwen3.5-0.8b", FAMILY_QWEN35, 24, 1024, 3584, 8, 2, true, 16, QWEN35},
    {"qwen3.5-2b", FAMILY_QWEN35, 24, 2048, 6144, 8, 2, true, 16, QWEN35},
    {"qwen3.5-4b", FAMILY_QWEN35, 32, 2560, 9216, 16, 4, true, 32, QWEN35},
    {"qwen3.5-9b", FAMILY_QWEN35, 32, 4096, 12288, 16, 4, false, 32, QWEN35},
    {"qwen3.5-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    {"qwen3.5-35b-a3b", FAMILY_QWEN35, 40, 2048, 512, 16, 2, false, 32, QWEN35_MIXTURE(256, 8, 512)},
    {"qwen3.5-122b-a10b", FAMILY_QWEN35, 48, 3072, 1024, 32, 2, false, 64, QWEN35_MIXTURE(256, 8, 1024)},
    {"qwen3.6-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    {"qwen3.6-35b-a3b", FAMILY_QWEN35, 40, 2048, 512, 16, 2, false, 32, QWEN35_MIXTURE(256, 8, 512)},
    {"qwen3.8-27b", FAMILY_QWEN35, 64, 5120, 17408, 24, 4, false, 48, QWEN35},
    // No releases: for trying the tools.
    {"tiny", FAMILY_QWEN35, 4, 256, 512, 2, 1, false, 2, 1, 256, 1024, 0, 0, 0},
    {"tiny-moe", FAMILY_QWEN35, 4, 256, 256, 2, 1, false, 2, 1, 256, 1024, 6, 2, 256},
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
