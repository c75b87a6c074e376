#include "device/gpu/runtimes/hip_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "device/gpu/discovery/topology.h"

#define HIP_PREFIX "libamdhip64.so."
static const char *const HIP_NAMES[] = {HIP_PREFIX "7", HIP_PREFIX "6", NULL}; // ROCm 10 still has version 7
static const char HSA_NAME[] = "libhsa-runtime64.so.1";

static void add_path(Buffer *paths, const char *first, const char *second, const char *name) {
    buffer_printf(paths, "%s%s%s", first, second, name);
    buffer_append(paths, "", 1);
}

static void add_folder(Buffer *paths, const char *folder, const char *below) {
    for (const char *const *name = HIP_NAMES; *name && folder; name++)
        add_path(paths, folder, below, *name);
}

static bool is_loaded(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

// Adds the runtime that this process has started already, by heron's doing or its host program's.
static void add_running(Buffer *paths) {
    for (const char *const *name = HIP_NAMES; *name && is_loaded(HSA_NAME); name++)
        if (is_loaded(*name))
            add_path(paths, "", "", *name);
}

// A bundle has `lib` beside the program, or beside its `bin`.
static void add_bundle(Buffer *paths) {
    char program[PATH_MAX] = {0};
    char *slash = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    if (!slash)
        return;
    *slash = '\0';
    add_folder(paths, program, "/lib/");
    add_folder(paths, program, "/../lib/");
}

static void add_library_path(Buffer *paths) {
    char *list = strdup(getenv("LD_LIBRARY_PATH") ?: ""), *rest;
    for (char *folder = list ? strtok_r(list, ":", &rest) : NULL; folder; folder = strtok_r(NULL, ":", &rest))
        add_folder(paths, folder, "/");
    free(list);
}

// The loader tells where a library is only by loading it, but its cache holds each path as a plain string.
static void add_loader_cache(Buffer *paths) {
    char path[PATH_MAX];
    Buffer cache = {0};
    Error ignored;
    if (path_join(path, system_root(), "etc/ld.so.cache", &ignored) && file_read_all(path, 64 << 20, &cache, &ignored))
        for (const char *text = cache.data; text < cache.data + cache.length; text += strlen(text) + 1)
            for (const char *const *name = HIP_NAMES; *name; name++)
                if (*text == '/' && strcmp(strrchr(text, '/') + 1, *name) == 0)
                    add_path(paths, system_root(), text, "");
    buffer_free(&cache);
}

static void add_matches(Buffer *paths, const char *folder, const char *pattern) {
    char whole[PATH_MAX];
    glob_t found;
    if (!folder || snprintf(whole, sizeof whole, "%s%s", folder, pattern) >= PATH_MAX || glob(whole, 0, NULL, &found))
        return;
    for (size_t i = found.gl_pathc; i-- > 0;)
        add_folder(paths, found.gl_pathv[i], "/");
    globfree(&found);
}

typedef struct {
    const char *path;
    char version[32]; // "7.2.70200"; empty if there is no such file
} Install;

// The name that the loader wants is a link to one with the whole version. Only AMD's Python packages lack that, and
// they came after every ROCm up to 7.2.
static Install install_at(const char *path) {
    Install install = {.path = path};
    char real[PATH_MAX];
    if (realpath(path, real)) {
        const char *version = (strstr(strrchr(real, '/'), HIP_PREFIX) ?: strrchr(path, '/') + 1) + strlen(HIP_PREFIX);
        snprintf(install.version, sizeof install.version, "%.24s%s", version, strchr(version, '.') ? "" : ".9");
    }
    return install;
}

static int newest_first(const void *a, const void *b) {
    const Install *first = a, *second = b;
    return strverscmp(second->version, first->version) ?: (first->path > second->path) - (first->path < second->path);
}

// The newest install is best, since no release has dropped a chip that heron has kernels for.
static void add_installed(Buffer *paths) {
    Buffer found = {0};
    add_loader_cache(&found);
    add_folder(&found, system_root(), "/opt/rocm/lib/");
    add_folder(&found, system_root(), "/opt/rocm/core/lib/");
    add_matches(&found, system_root(), "/opt/rocm/core-*/lib");
    add_matches(&found, system_root(), "/opt/rocm-*/lib");
    add_matches(&found, getenv("VIRTUAL_ENV"), "/lib/python*/site-packages/_rocm_sdk_core/lib");
    Install *installs = NULL;
    size_t count = 0, capacity = 0;
    for (size_t at = 0; at < found.length && ARRAY_RESERVE(installs, capacity, count + 1) && installs;
         at += strlen(found.data + at) + 1)
        installs[count++] = install_at(found.data + at);
    if (installs)
        qsort(installs, count, sizeof *installs, newest_first);
    for (size_t i = 0; installs && i < count; i++)
        add_path(paths, "", "", installs[i].path);
    free(installs);
    buffer_free(&found);
}

void hip_list_places(Buffer *paths) {
    add_running(paths);
    add_bundle(paths);
    add_folder(paths, getenv("ROCM_PATH"), "/lib/");
    add_folder(paths, getenv("HIP_PATH"), "/lib/");
    add_library_path(paths);
    add_installed(paths);
    add_folder(paths, system_root(), loader_folder());
}

static bool find_own_hsa(const char *path, char out[PATH_MAX]) {
    char folder[PATH_MAX];
    Error ignored;
    if (!strchr(path, '/') || !realpath(path, folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return path_join(out, folder, HSA_NAME, &ignored) && path_exists(out);
}

// Left to itself, the loader may bind another ROCm's HSA runtime, from LD_LIBRARY_PATH or its cache. So the one beside
// the library is opened first, and stays only if the library then holds it.
void *hip_open_library(const char *path, Buffer *cause) {
    static atomic_bool stranded; // an HSA runtime stayed without its HIP, and any other HIP would be bound to it
    if (stranded) {
        buffer_append_string(cause, "the HSA runtime of a ROCm that failed is still loaded");
        return NULL;
    }
    char hsa_path[PATH_MAX];
    const bool has_own_hsa = !is_loaded(HSA_NAME) && find_own_hsa(path, hsa_path);
    // NOLINTBEGIN(clang-analyzer-optin.taint.GenericTaint): the user may choose the library
    void *hsa = has_own_hsa ? dlopen(hsa_path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *library = hsa || !has_own_hsa ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    // NOLINTEND(clang-analyzer-optin.taint.GenericTaint)
    if (!library)
        buffer_append_string(cause, dlerror());
    if (hsa)
        dlclose(hsa);
    stranded = hsa && !library && is_loaded(HSA_NAME);
    return library;
}
