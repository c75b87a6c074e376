#include "device/gpu/images.h"

#include "image_list.h" // from the build: GPU_IMAGES(X), with X(target, path)

#define EMBED(target, path)                                                                                           \
    __asm__(".pushsection .rodata\n.balign 64\n.globl gpu_image_" #target "\ngpu_image_" #target ":\n.incbin \"" path \
            "\"\n.byte 0\n.popsection");                                                                              \
    extern const char gpu_image_##target[];
GPU_IMAGES(EMBED)

#define LIST(target, path) {#target, gpu_image_##target},

const GpuImage *gpu_images(void) {
    static const GpuImage IMAGES[] = {GPU_IMAGES(LIST){0}};
    return IMAGES;
}
