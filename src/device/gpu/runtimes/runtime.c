#include "device/gpu/runtimes/runtime.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

const char *runtime_override(void) {
    const char *path = getenv("HERON_GPU_LIBRARY");
    return path && *path ? path : NULL;
}

static bool bind_symbols(void *library, Runtime *runtime, Error *err) {
    const Vendor *vendor = runtime->vendor;
    for (const Symbol *symbol = vendor->symbols; symbol->name; symbol++) {
        void *address = dlsym(library, symbol->name);
        if (!address)
            return FAIL(err, ERROR_UNSUPPORTED, "%s has no %s, so it is too old or not %s", runtime->path, symbol->name,
                        vendor->library);
        memcpy((char *)runtime + symbol->offset, &address, sizeof address);
    }
    return true;
}

// A library that is not there fails with ERROR_IO.
static bool open_library(const char *path, Runtime *runtime, Error *err) {
    Buffer cause = {0};
    runtime->library = runtime->vendor->open_library(path, &cause);
    if (slice_starts_with(slice_of_buffer(&cause), path))
        error_set(err, path_exists(path) ? ERROR_UNSUPPORTED : ERROR_IO, "%s", buffer_string(&cause));
    else if (!runtime->library) // one of its own libraries is the cause
        error_set(err, ERROR_UNSUPPORTED, "%s: %s", path, buffer_string(&cause));
    buffer_free(&cause);
    return runtime->library != NULL;
}

static bool load_from(const char *path, Runtime *runtime, Error *err) {
    if (!open_library(path, runtime, err))
        return false;
    const Vendor *vendor = runtime->vendor;
    void *library = runtime->library;
    const Vendor *other = vendor == &HIP_VENDOR ? &CUDA_VENDOR : &HIP_VENDOR;
    if (!dlsym(library, vendor->symbols[0].name) && dlsym(library, other->symbols[0].name))
        return FAIL(err, ERROR_NONE, "%s is %s", path, other->library);
    struct link_map *map;
    snprintf(runtime->path, sizeof runtime->path, "%s", dlinfo(library, RTLD_DI_LINKMAP, &map) ? path : map->l_name);
    if (!bind_symbols(library, runtime, err))
        return false;
    int version = 0;
    const int code = runtime->get_version(&version);
    if (code == RUNTIME_STUB)
        return FAIL(err, ERROR_IO, "%s is only the toolkit's stub", runtime->path);
    if (!runtime_check(runtime, code, "asking the runtime's version", err))
        return false;
    if (!vendor->accept_version(runtime, version))
        return FAIL(err, ERROR_UNSUPPORTED, "%s is %s, which heron cannot use", runtime->path, runtime->version);
    return true;
}

bool runtime_load(const Vendor *vendor, Runtime *out, Buffer *attempts, Error *err) {
    *out = (Runtime){.vendor = vendor};
    if (vendor->before_loading)
        vendor->before_loading();
    if (runtime_override())
        return load_from(runtime_override(), out, err) || FAIL_IN(err, "cannot use HERON_GPU_LIBRARY");

    Buffer places = {0};
    vendor->list_places(&places);
    Error telling = {.code = ERROR_IO}; // the failure of the library that was opened, or of the first that is there
    bool loaded = false;
    for (size_t at = 0; at < places.length && !out->library; at += strlen(places.data + at) + 1) {
        Error failure;
        loaded = load_from(places.data + at, out, &failure);
        if (!loaded) {
            buffer_printf(attempts, "%s\n", failure.message);
            if (telling.code == ERROR_IO || out->library)
                telling = failure;
        }
    }
    buffer_free(&places);
    if (loaded)
        return true;
    if (telling.code == ERROR_IO)
        return FAIL(err, ERROR_UNSUPPORTED, "%s was not found; %s", vendor->library, vendor->install);
    return FAIL(err, ERROR_UNSUPPORTED, "%s cannot be loaded (%s); %s", vendor->library, telling.message,
                vendor->install);
}

// After these codes, every call fails until the process ends: memory faults, time-outs, bad instructions and resets,
// and an MPS server that has ended its client.
static bool loses_device(int code) {
    return code == 214 || code == 226 || code == 700 || code == 702 || code == 709 || code == 710 ||
           (code >= 714 && code <= 719) || code == 810 || code == 999;
}

static const char *remedy(const Vendor *vendor, int code) {
    switch (code) {
    case RUNTIME_INVALID_IMAGE:
    case RUNTIME_NO_BINARY:
    case RUNTIME_PTX_TOO_NEW:
        return vendor->upgrade;
    case RUNTIME_STUB:
    case RUNTIME_NO_PTX_COMPILER:
        return vendor->install;
    case RUNTIME_UNAVAILABLE:
        return "another process may hold the GPU exclusively; nvidia-smi shows its compute mode";
    case RUNTIME_SYSTEM_NOT_READY:
        return "a service that the driver needs is not running, such as nvidia-fabricmanager";
    case RUNTIME_NO_FORWARD_COMPATIBILITY:
        return "this GPU cannot use the cuda-compat package's library, so take that off the library path";
    case RUNTIME_DRIVER_MISMATCH:
        return "the driver's library and its kernel module differ, so reboot";
    default:
        return loses_device(code) ? "the GPU is lost to this process, so restart heron" : NULL;
    }
}

bool runtime_check(const Runtime *runtime, int code, const char *what, Error *err) {
    if (code == 0)
        return true;
    const Vendor *vendor = runtime->vendor;
    const char *fix = code == RUNTIME_OUT_OF_MEMORY ? "the GPU is out of memory" : remedy(vendor, code);
    return FAIL(err, code == RUNTIME_OUT_OF_MEMORY ? ERROR_MEMORY : ERROR_COMPUTE,
                "%s failed with %s error %d (%s)%s%s", what, vendor->label, code,
                vendor->code_name(runtime, code) ?: "unnamed", fix ? "; " : "", fix ?: "");
}
