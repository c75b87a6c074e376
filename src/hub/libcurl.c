#include "hub/libcurl.h"

#include <dlfcn.h>

#include "base/sizes.h"

static void *open_any_flavour(Error *err) {
    static const char *const NAMES[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl-nss.so.4"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        void *library = dlopen(NAMES[i], RTLD_NOW | RTLD_LOCAL);
        if (library)
            return library;
        if (i == 0)
            error_set(err, ERROR_UNSUPPORTED, "downloads need libcurl; install the curl package (%s)", dlerror());
    }
    return NULL;
}

bool libcurl_open(Libcurl *curl, Error *err) {
    void *library = open_any_flavour(err);
    if (!library)
        return false;
    bool complete = true;
#define LOAD(name)                              \
    curl->name = dlsym(library, "curl_" #name); \
    complete = complete && curl->name;
    LIBCURL_FUNCTIONS(LOAD)
#undef LOAD
    if (!complete)
        return FAIL(err, ERROR_UNSUPPORTED, "this machine's libcurl lacks a function that downloads need");
    return curl->global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK || FAIL(err, ERROR_IO, "libcurl cannot start");
}
