#include "image.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char PLACEHOLDER[] = "placeholder for ";

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// What follows the next `text` in a code object, whose section table comes last.
static const char *after(const char *image, const char *from, const char *text) {
    const char *end = image + ((const Elf64_Ehdr *)image)->e_shoff;
    const char *found = memmem(from, end - from, text, strlen(text));
    return found ? found + strlen(text) : NULL;
}

bool image_suits(const char *image, const char *chip) {
    const bool nvidia = starts_with(chip, "sm_");
    if (starts_with(image, PLACEHOLDER))
        return strcmp(image + strlen(PLACEHOLDER), nvidia ? "ptx" : chip) == 0;
    if (starts_with(image, ELFMAG)) {
        const char *target = after(image, image, "amdgcn-amd-amdhsa--");
        return target && starts_with(target, chip);
    }
    const char *target = strstr(image, ".target sm_");
    return nvidia && target && strtol(strchr(target, '_') + 1, NULL, 10) <= strtol(chip + 3, NULL, 10);
}

// A MessagePack integer below 65536.
static unsigned read_integer(const char **at) {
    const uint8_t *bytes = (const uint8_t *)*at;
    *at += bytes[0] == 0xcd ? 3 : bytes[0] == 0xcc ? 2 : 1;
    return bytes[0] == 0xcd ? bytes[1] << 8 | bytes[2] : bytes[0] == 0xcc ? bytes[1] : bytes[0];
}

// The metadata is MessagePack with sorted keys, so each kernel has these three in this order.
static bool object_has_kernel(const char *image, const HostKernel *kernel) {
    const int length = (int)strlen(kernel->name);
    char name[64];
    snprintf(name, sizeof name, "\xa5.name%s%c%s", length < 32 ? "" : "\xd9", length < 32 ? 0xa0 + length : length,
             kernel->name);
    for (const char *at = image; (at = after(image, at, ".kernarg_segment_size"));) {
        const unsigned argument_bytes = read_integer(&at);
        at = after(image, at, ".max_flat_workgroup_size");
        if (!at)
            return false;
        const unsigned threads = read_integer(&at);
        if (starts_with(at, name))
            return threads == kernel->threads && argument_bytes == kernel->argument_bytes;
    }
    return false;
}

bool image_has_kernel(const char *image, const HostKernel *kernel) {
    if (starts_with(image, ELFMAG))
        return object_has_kernel(image, kernel);
    char entry[96];
    snprintf(entry, sizeof entry, ".entry %s(", kernel->name);
    return starts_with(image, PLACEHOLDER) || strstr(image, entry);
}
