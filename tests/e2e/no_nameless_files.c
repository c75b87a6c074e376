// Preloaded, it makes every file system like NFS, which has no O_TMPFILE.
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int open_named_only(const char *path, int flags, int mode) __asm__("open");

int open_named_only(const char *path, int flags, int mode) {
    if ((flags & O_TMPFILE) != O_TMPFILE)
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}
