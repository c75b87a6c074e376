// Linked into a copy of the program in place of its own images.c, so that a test can run kernels from another compiler
// or with a fault put in. OTHER_KERNELS names a code object, as in "some/folder/gfx1151.hsaco".
#include "device/gpu/images.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

const GpuImage *gpu_images(void) {
    static GpuImage images[2];
    static Buffer bytes;
    static char chip[16];
    if (images[0].target)
        return images;
    const char *path = getenv("OTHER_KERNELS") ?: "";
    Error err;
    if (!file_read_all(path, SIZE_MAX / 2, &bytes, &err)) {
        fprintf(stderr, "OTHER_KERNELS: %s\n", err.message);
        abort();
    }
    snprintf(chip, sizeof chip, "%.*s", (int)strcspn(basename(path), "."), basename(path));
    images[0] = (GpuImage){chip, bytes.data};
    return images;
}
