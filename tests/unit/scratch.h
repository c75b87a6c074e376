// Folders for a test's own files.
#pragma once

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "check.h"

static inline void scratch_create(char folder[PATH_MAX]) {
    Error err;
    assert_ok(path_join(folder, getenv("TMPDIR") ?: "/tmp", "heron-XXXXXX", &err), err);
    assert_non_null(mkdtemp(folder));
}

static inline int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                               UNUSED struct FTW *at) {
    return remove(path);
}

// With all that is in it. Links are not followed.
static inline void scratch_remove(const char *folder) {
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}
