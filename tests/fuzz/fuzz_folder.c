// A part for each file of a model's folder, or an empty one to leave it out.
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"
#include "checkpoints.h"

enum { WEIGHT_BYTES = 1 << 20 };

static const char *const FILES[] = {
    "model/config.json",
    "model/generation_config.json",
    "model/modules.json",
    "model/1_Pooling/config.json",
    "model/model.safetensors.index.json",
    "model/model.safetensors",
    "model/model-00001-of-00003.safetensors",
    "model/model-00002-of-00003.safetensors",
    "model/model-00003-of-00003.safetensors",
};

void fuzz_setup(void) {
    mkdir("model", 0700);
    mkdir("model/1_Pooling", 0700);
}

// A bare header gets its length before it, and zeros for weights.
static void write_safetensors(const char *path, Slice header) {
    Buffer file = {0};
    buffer_append(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    buffer_append(&file, header.data, header.length);
    write_file(path, slice_of_buffer(&file), WEIGHT_BYTES);
    buffer_free(&file);
}

bool fuzz_one(Slice input) {
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        const Slice part = take_part(&input);
        if (!part.length)
            unlink(FILES[i]);
        else if (slice_ends_with(slice_of(FILES[i]), ".safetensors") && *part.data == '{')
            write_safetensors(FILES[i], part);
        else
            write_file(FILES[i], part, 0);
    }
    return check_checkpoint("model");
}
