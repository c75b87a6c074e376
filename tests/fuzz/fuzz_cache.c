// A page's key, worth and bytes, then damage to its file. An offload store must give back those bytes or none, and none
// only if the file is not as it was written.
#include <glob.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "engine/cache/offload.h"
#include "harness.h"

enum { BLOCK_BYTES = 24, ROOM = 1 << 20 };

static Disk *disk;

void fuzz_setup(void) {
    Error err;
    disk = disk_open("cache", &err);
    REQUIRE(disk);
}

// Cuts the only file short, or changes and adds bytes. Returns whether it is still the same.
static bool damage_file(Slice damage) {
    glob_t found;
    REQUIRE(glob("cache/*/*.page", 0, NULL, &found) == 0 && found.gl_pathc == 1);
    Buffer file = {0};
    Error err;
    REQUIRE(file_read_all(found.gl_pathv[0], ROOM, &file, &err));
    const size_t cut = take_choice(&damage, 256);
    bool is_same = !cut && damage.length <= file.length;
    buffer_truncate(&file, file.length - MIN(cut, file.length));
    for (size_t i = 0; i < damage.length; i++) {
        is_same &= !damage.data[i];
        if (i < file.length)
            file.data[i] ^= damage.data[i];
        else
            buffer_append(&file, &damage.data[i], 1);
    }
    write_file(found.gl_pathv[0], slice_of_buffer(&file), 0);
    buffer_free(&file);
    globfree(&found);
    return is_same;
}

static Offload *open_offload(void) {
    static Storage storage = {.bytes = {[BLOCK_PAGE] = BLOCK_BYTES}};
    static const int64_t now = 1;
    Offload *offload = offload_new(&(OffloadOptions){&storage, BLOCK_PAGE, &now, .disk = disk});
    REQUIRE(offload);
    return offload;
}

bool fuzz_one(Slice input) {
    BlockKey key;
    double worth;
    char block[BLOCK_BYTES];
    take_bytes(&input, &key, sizeof key);
    take_bytes(&input, &worth, sizeof worth);
    take_bytes(&input, block, sizeof block);
    REQUIRE(disk_write(disk, BLOCK_PAGE, &key, worth, block, sizeof block));
    const bool is_sound = damage_file(input) && key.count > 0 && key.count <= PAGE_TOKENS && isfinite(worth);

    Offload *offload = open_offload();
    offload_limit_disk(offload, ROOM);
    BlockKey wanted = key;
    wanted.count = PAGE_TOKENS;
    int served;
    const BlockKey *found = offload_find(offload, &wanted, &served);
    const void *read = found ? offload_read(offload, found) : NULL;
    REQUIRE(read ? served == key.count && memcmp(read, block, sizeof block) == 0 : !is_sound);
    offload_limit_disk(offload, 0);
    offload_free(offload);
    return read != NULL;
}
