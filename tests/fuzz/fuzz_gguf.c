// Three bytes of a file's size, then its header. The weights are zeros.
#include "checkpoints.h"

void fuzz_setup(void) {
}

bool fuzz_one(Slice input) {
    uint32_t size = 0;
    take_bytes(&input, &size, 3);
    write_file("model.gguf", input, size);
    return check_checkpoint("model.gguf");
}
