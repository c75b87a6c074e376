// The host's libcurl, opened at run time: it brings thirty libraries with it, and only downloads need them.
#pragma once

#include <curl/curl.h>

#include "base/error.h"

// clang-format off
#define LIBCURL_FUNCTIONS(X) \
    X(global_init) X(global_cleanup) X(easy_init) X(easy_cleanup) X(easy_reset) X(easy_setopt) X(easy_perform) \
    X(easy_getinfo) X(easy_strerror) X(easy_escape) X(free)
// clang-format on

typedef struct {
#define LIBCURL_MEMBER(name) __typeof__(curl_##name) *name; // NOLINT(bugprone-macro-parentheses): a declarator
    LIBCURL_FUNCTIONS(LIBCURL_MEMBER)
#undef LIBCURL_MEMBER
} Libcurl;

// The library stays loaded. After success, call `global_cleanup` when done.
bool libcurl_open(Libcurl *curl, Error *err);
