// Preloaded, it makes every file system like exFAT, which has no symbolic links.
#include <errno.h>

#ifndef REFUSAL
#define REFUSAL EPERM
#endif

int refuse_link(const char *target, const char *path) __asm__("symlink");

int refuse_link(const char *target, const char *path) {
    (void)target, (void)path;
    errno = REFUSAL;
    return -1;
}
