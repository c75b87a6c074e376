// Three bytes of a file's size, then its header. The weights are zeros.
#include "checkpoints.h"

void fuzz_setup(void) {
}

bool fuzz_one(Slice input) {
    uint32_t size = 0;
    take_bytes(&input, &size, 3);
    write_file("model.gguf", input, 0); // as a download sees it
    Error err = {0};
    Gguf *start = gguf_open_start("model.gguf", size, &err);
    accepted(start, &err);
    gguf_close(start);
    write_file("model.gguf", input, size);
    return check_checkpoint("model.gguf");
}
