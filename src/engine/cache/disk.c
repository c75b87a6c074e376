#include "engine/cache/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/log.h"

static const char FOLDER[] = "heron-prompts", UNFINISHED[] = "unfinished";
static const char *const EXTENSIONS[BLOCK_KINDS] = {
    [BLOCK_WINDOW_PAGE] = ".window", [BLOCK_PAGE] = ".page", [BLOCK_STATE] = ".state"};
enum { NAME_DIGITS = 32, FILE_SYSTEM_BLOCK = 4096 };

// A file is this header, and then the block. The format needs no version: the keys of one build mean nothing to
// another.
typedef struct {
    BlockKey key;
    double worth;
    uint64_t checksum;
} Header;

typedef struct {
    char text[NAME_DIGITS + 8];
} Name;

struct Disk {
    int folder;   // locked
    DIR *listing; // reads `folder`, and owns that descriptor
    bool warned;
};

static Name name_of(BlockKind kind, const BlockKey *key) {
    const PrefixHash hash = hash_extend(&key->before, key, sizeof *key);
    Name name;
    for (int i = 0; i < NAME_DIGITS / 2; i++)
        snprintf(name.text + 2 * i, 3, "%02x", hash.bytes[i]);
    snprintf(name.text + NAME_DIGITS, sizeof name.text - NAME_DIGITS, "%s", EXTENSIONS[kind]);
    return name;
}

static uint64_t checksum_of(const BlockKey *key, const void *block, size_t size) {
    return XXH3_64bits_withSeed(block, size, XXH3_64bits(key, sizeof *key));
}

static bool claim_folder(int folder, const char *path, Error *err) {
    struct stat status;
    if (fstat(folder, &status) != 0 || status.st_uid != geteuid() || fchmod(folder, S_IRWXU) != 0)
        return FAIL(err, ERROR_IO, "%s must belong to this user, and be writable: it will hold prompts", path);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL(err, ERROR_IO, "%s is in use by another heron; give each its own --cache-dir", path);
    unlinkat(folder, UNFINISHED, 0);
    return true;
}

Disk *disk_open(const char *parent, Error *err) {
    char path[PATH_MAX], inside[PATH_MAX];
    if (!path_join(path, parent, FOLDER, err) || !path_join(inside, path, UNFINISHED, err))
        return NULL;
    const int folder =
        path_make_parents(inside, S_IRWXU) ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (folder < 0) {
        error_set(err, ERROR_IO, "cannot use the folder %s: %s", path, strerror(errno));
        return NULL;
    }
    Disk *disk = calloc(1, sizeof *disk);
    if ((disk || FAIL_MEMORY(err)) && claim_folder(folder, path, err)) {
        *disk = (Disk){.folder = folder, .listing = fdopendir(folder)};
        if (disk->listing || FAIL_MEMORY(err))
            return disk;
    }
    close(folder);
    free(disk);
    return NULL;
}

void disk_close(Disk *disk) {
    if (disk)
        closedir(disk->listing);
    free(disk);
}

uint64_t disk_file_bytes(size_t block_bytes) {
    return ROUND_UP(sizeof(Header) + block_bytes, FILE_SYSTEM_BLOCK);
}

uint64_t disk_free_bytes(const Disk *disk) {
    struct statvfs space;
    const bool known = fstatvfs(disk->folder, &space) == 0 && space.f_blocks;
    return known ? (uint64_t)space.f_bavail * space.f_frsize : UINT64_MAX;
}

static FILE *open_file(const Disk *disk, const char *name, bool writing) {
    const int flags = (writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY) | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    const int descriptor = openat(disk->folder, name, flags, S_IRUSR | S_IWUSR);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, writing ? "w" : "r");
    if (!file && descriptor >= 0)
        close(descriptor);
    return file;
}

// With a size of 0, reads the header alone. The name, which is the key's hash, vouches for the key.
static bool read_file(const Disk *disk, BlockKind kind, const char *name, Header *header, void *block, size_t size) {
    FILE *file = open_file(disk, name, false);
    if (!file)
        return false;
    const bool whole = fread(header, sizeof *header, 1, file) == 1 && (!size || fread(block, size, 1, file) == 1);
    fclose(file);
    return whole && strcmp(name, name_of(kind, &header->key).text) == 0 && header->key.count > 0 &&
           header->key.count <= PAGE_TOKENS && isfinite(header->worth);
}

void disk_list(Disk *disk, BlockKind kind, DiskVisitor *visit, void *user) {
    rewinddir(disk->listing);
    for (const struct dirent *entry; (entry = readdir(disk->listing));) {
        const char *name = entry->d_name;
        if (strspn(name, "0123456789abcdef") != NAME_DIGITS || strcmp(name + NAME_DIGITS, EXTENSIONS[kind]) != 0)
            continue;
        Header header;
        struct stat status;
        if (read_file(disk, kind, name, &header, NULL, 0) && fstatat(disk->folder, name, &status, 0) == 0)
            visit(user, &header.key, header.worth, ROUND_UP((uint64_t)status.st_size, FILE_SYSTEM_BLOCK));
        else
            unlinkat(disk->folder, name, 0);
    }
}

bool disk_write(Disk *disk, BlockKind kind, const BlockKey *key, double worth, const void *block, size_t size) {
    const int folder = disk->folder;
    const Header header = {*key, worth, checksum_of(key, block, size)};
    FILE *file = open_file(disk, UNFINISHED, true);
    bool ok = file && fwrite(&header, sizeof header, 1, file) == 1 && fwrite(block, size, 1, file) == 1;
    ok = file && fclose(file) == 0 && ok && renameat(folder, UNFINISHED, folder, name_of(kind, key).text) == 0;
    if (!ok && !disk->warned)
        log_line(LOG_WARNING, "cannot write to the disk cache: %s", strerror(errno));
    if (!ok)
        unlinkat(folder, UNFINISHED, 0);
    disk->warned |= !ok;
    return ok;
}

bool disk_read(Disk *disk, BlockKind kind, const BlockKey *key, void *block, size_t size) {
    const Name name = name_of(kind, key);
    Header header;
    if (read_file(disk, kind, name.text, &header, block, size) && header.checksum == checksum_of(key, block, size))
        return true;
    log_line(LOG_WARNING, "the disk cache's file %s is missing or damaged, and will be computed again", name.text);
    disk_remove(disk, kind, key);
    return false;
}

void disk_remove(Disk *disk, BlockKind kind, const BlockKey *key) {
    unlinkat(disk->folder, name_of(kind, key).text, 0);
}
