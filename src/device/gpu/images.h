// The kernels that were compiled into this binary.
#pragma once

typedef struct {
    const char *target; // "gfx1151", or "ptx"
    const char *bytes;  // an AMD code object, or text; a NUL follows
} GpuImage;

// Ends with a NULL target.
const GpuImage *gpu_images(void);
