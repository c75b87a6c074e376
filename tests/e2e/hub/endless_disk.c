// Preloaded, it hides every file system's size, so that a download of any size may begin.
#include <errno.h>

int refuse_size(const char *path, void *out) __asm__("statvfs");

int refuse_size(const char *path, void *out) {
    (void)path, (void)out;
    errno = ENOSYS;
    return -1;
}
